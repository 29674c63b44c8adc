//! KVM's clock, which gives the TSC's rate and the host's date (Linux's Documentation/virt/kvm/x86/msr.rst).

#[cfg(pavo_kernel)]
pub(crate) use machine::{start, unix_micros};

/// `pvclock_vcpu_time_info`, after its version.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reading {
    pub cycles: u64,
    pub nanos: u64,
    pub multiplier: u32,
    pub shift: i8,
}

impl Reading {
    /// With 32 bits after the point.
    pub fn nanos_per_cycle(&self) -> u64 {
        (u128::from(self.multiplier) << (32 + i32::from(self.shift)).clamp(0, 63) >> 32) as u64
    }

    /// The clock's time when the TSC has this value.
    pub fn nanos_at(&self, cycles: u64) -> u64 {
        let since = u128::from(cycles.saturating_sub(self.cycles)) * u128::from(self.multiplier);
        self.nanos + (since >> (32 - i32::from(self.shift)).clamp(0, 63)) as u64
    }
}

#[cfg(pavo_kernel)]
mod machine {
    use super::Reading;
    use core::arch::x86_64::{__cpuid, _rdtsc};
    use core::cell::UnsafeCell;
    use core::sync::atomic::Ordering::{Acquire, Relaxed};
    use core::sync::atomic::{AtomicBool, AtomicU32, fence};
    use pavo_api::processor::{Processor, processor};
    use x86_64::registers::model_specific::Msr;

    const WALL_CLOCK: u32 = 0x4b56_4d00;
    const SYSTEM_TIME: u32 = 0x4b56_4d01;
    const HAS_CLOCKSOURCE2: u32 = 1 << 3;

    /// The host makes the version odd while it writes. The image is mapped at its physical address.
    #[repr(C, align(64))]
    struct Shared<T>(AtomicU32, UnsafeCell<T>);

    // SAFETY: only the host writes, and a read that it may have torn is repeated.
    unsafe impl<T> Sync for Shared<T> {}

    impl<T: Copy> Shared<T> {
        fn read(&self) -> T {
            loop {
                let version = self.0.load(Acquire);
                // SAFETY: any bytes are a valid value.
                let value = unsafe { self.1.get().read_volatile() };
                fence(Acquire);
                if version.is_multiple_of(2) && self.0.load(Relaxed) == version {
                    return value;
                }
            }
        }
    }

    static TIME: Shared<Reading> =
        Shared(AtomicU32::new(0), UnsafeCell::new(Reading { cycles: 0, nanos: 0, multiplier: 0, shift: 0 }));
    /// The date at which the clock was zero, in seconds and nanoseconds.
    static EPOCH: Shared<[u32; 2]> = Shared(AtomicU32::new(0), UnsafeCell::new([0; 2]));
    static IS_ON: AtomicBool = AtomicBool::new(false);

    /// KVM moves its leaves up when it also poses as Hyper-V.
    fn is_offered() -> bool {
        let is_kvm = |&leaf: &u32| {
            let found = __cpuid(leaf);
            [found.ebx, found.ecx, found.edx].map(u32::to_le_bytes).as_flattened() == b"KVMKVMKVM\0\0\0"
        };
        processor() == Processor::Virtual
            && [0x4000_0000, 0x4000_0100]
                .into_iter()
                .find(is_kvm)
                .is_some_and(|leaf| __cpuid(leaf + 1).eax & HAS_CLOCKSOURCE2 != 0)
    }

    /// Call on the first core. Gives the first reading, if there is such a clock.
    pub fn start() -> Option<Reading> {
        // SAFETY: the hypervisor has the register, and then writes only to that static.
        is_offered().then(|| unsafe { Msr::new(SYSTEM_TIME).write(&raw const TIME as u64 | 1) })?;
        Some(TIME.read()).filter(|reading| reading.multiplier != 0).inspect(|_| IS_ON.store(true, Relaxed))
    }

    /// The host's date. It works out the epoch anew at each write of the register.
    pub fn unix_micros() -> Option<u64> {
        // SAFETY: as in `start`, and every x86-64 CPU has the TSC.
        let cycles = IS_ON.load(Relaxed).then(|| unsafe {
            Msr::new(WALL_CLOCK).write(&raw const EPOCH as u64);
            _rdtsc()
        })?;
        let [seconds, nanos] = EPOCH.read().map(u64::from);
        (seconds != 0).then(|| seconds * 1_000_000 + (nanos + TIME.read().nanos_at(cycles)) / 1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shift_goes_either_way() {
        // What KVM states for 3 GHz and for 800 MHz.
        for (multiplier, shift, hz) in [(0xaaaa_aaaa, -1, 3_000_000_000_u64), (0xa000_0000, 1, 800_000_000)] {
            let reading = Reading { cycles: 500, nanos: 7, multiplier, shift };
            assert!(reading.nanos_at(500 + 100 * hz).abs_diff(100_000_000_007) < 100);
            assert!(((reading.nanos_per_cycle() * hz) >> 32).abs_diff(1_000_000_000) < 2);
        }
    }
}
