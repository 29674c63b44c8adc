//! Time: the TSC, calibrated at boot, and the date, which follows another clock. Only the date ever goes back.

use crate::{apic, calendar, firmware, kvmclock};
use core::arch::x86_64::_rdtsc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::{Instant, log};
use pavo_api::sync::SpinLock;
use x86_64::instructions::port::Port;

const CALIBRATION_MS: u64 = 10;
const PM_TIMER_HZ: u64 = 3_579_545;
const PIT_HZ: u64 = 1_193_182;

/// The real-time clock shows only whole seconds.
const REAL_TIME_STEP: Duration = Duration::from_secs(1);
/// A correction of more than this is logged.
const NOTABLE_MICROS: u64 = 2_000_000;

static TSC_AT_BOOT: AtomicU64 = AtomicU64::new(0);
/// Both rates have 32 bits after the point.
static NANOS_PER_CYCLE: AtomicU64 = AtomicU64::new(0);
static TIMER_TICKS_PER_NANO: AtomicU64 = AtomicU64::new(0);
static UNIX_MICROS_AT_BOOT: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn cycles() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { _rdtsc() }
}

#[inline]
fn scale(value: u64, rate: &AtomicU64) -> u64 {
    ((u128::from(value) * u128::from(rate.load(Relaxed))) >> 32) as u64
}

#[inline]
pub fn now() -> Instant {
    Instant(scale(cycles().wrapping_sub(TSC_AT_BOOT.load(Relaxed)), &NANOS_PER_CYCLE))
}

#[inline]
pub fn unix_micros() -> u64 {
    UNIX_MICROS_AT_BOOT.load(Relaxed).wrapping_add(now().0 / 1000)
}

/// `None` until some source has told it.
pub(crate) fn date() -> Option<calendar::Utc> {
    (UNIX_MICROS_AT_BOOT.load(Relaxed) != 0).then(|| calendar::Utc(unix_micros() / 1000))
}

/// Ends a halt after `span`, and not before.
pub(crate) fn set_alarm(span: Duration) {
    let ticks = scale(span.as_nanos() as u64, &TIMER_TICKS_PER_NANO);
    apic::set_timer((ticks + ticks / 256 + 1).min(u32::MAX.into()) as u32);
}

/// A counter's value and the TSC at that moment. Of several tries the quickest is the least disturbed.
fn pinpoint(read: impl Fn() -> u32) -> (u32, u64) {
    let tries = (0..8).map(|_| (cycles(), read(), cycles()));
    let (before, value, after) = tries.min_by_key(|&(before, _, after)| after - before).expect("there are tries");
    (value, before.midpoint(after))
}

/// The TSC's frequency, from a counter that counts up and wraps at `mask`.
fn measure(read: impl Fn() -> u32, mask: u32, hz: u64) -> u64 {
    let (first, start) = pinpoint(&read);
    let since = |value: u32| u64::from(value.wrapping_sub(first) & mask);
    while since(read()) < hz * CALIBRATION_MS / 1000 {
        assert!(cycles() - start < 1 << 35, "the platform's timer does not count");
    }
    let (last, end) = pinpoint(&read);
    (end - start) * hz / since(last).max(1)
}

fn tsc_hz() -> u64 {
    if let Some(port) = firmware::get().pm_timer_port {
        // SAFETY: the firmware says that this port is the power management timer.
        return measure(|| unsafe { Port::new(port).read() }, 0xff_ffff, PM_TIMER_HZ);
    }
    let (mut command, mut counter) = (Port::<u8>::new(0x43), Port::<u8>::new(0x40));
    // SAFETY: this sets the PIT's first counter, whose interrupt is masked, to count down from 65536 for ever.
    unsafe {
        command.write(0x34);
        counter.write(0);
        counter.write(0);
    }
    // SAFETY: this latches that counter and reads it.
    let read = || unsafe {
        command.clone().write(0);
        !u32::from(u16::from_le_bytes([counter.clone().read(), counter.clone().read()]))
    };
    // The counter wraps in 55 ms, which a host can keep a guest waiting for.
    let mut tries = [(); 3].map(|()| measure(read, 0xffff, PIT_HZ));
    tries.sort_unstable();
    tries[1]
}

pub(crate) fn start() {
    TSC_AT_BOOT.store(cycles(), Relaxed);
    apic::set_timer(u32::MAX);
    let (first, start) = pinpoint(apic::timer_ticks_left);
    let measured = (1_000_000_000 << 32) / tsc_hz();
    NANOS_PER_CYCLE.store(kvmclock::start().map_or(measured, |reading| reading.nanos_per_cycle()), Relaxed);
    let (last, end) = pinpoint(apic::timer_ticks_left);
    TIMER_TICKS_PER_NANO.store((u64::from(first - last) << 32) / scale(end - start, &NANOS_PER_CYCLE), Relaxed);
    follow_machine();
}

/// The real-time clock's date, taken as UTC in this century.
fn real_time_micros() -> Option<u64> {
    static CMOS: SpinLock<()> = SpinLock::new(());
    let _cmos = CMOS.lock();
    // SAFETY: these ports select and read one of the clock's registers.
    let register = |index: u8| unsafe {
        Port::new(0x70).write(index);
        Port::<u8>::new(0x71).read()
    };
    let read = || (register(0x0a) & 0x80 == 0).then(|| [9, 8, 7, 4, 2, 0].map(register));
    let mut fields = (0..5000).find_map(|_| read().filter(|&fields| read() == Some(fields)))?;
    let format = register(0x0b);
    let (binary, has_24_hours, afternoon) = (format & 4 != 0, format & 2 != 0, fields[3] & 0x80 != 0);
    fields[3] &= 0x7f;
    let [year, month, day, hour, minute, second] =
        fields.map(|field| u64::from(if binary { field } else { field / 16 * 10 + field % 16 }));
    let hour = if has_24_hours { hour } else { hour % 12 + 12 * u64::from(afternoon) };
    Some(calendar::unix_seconds(2000 + year, month, day, hour, minute, second)? * 1_000_000)
}

/// Moves the date as little as it takes to lie between `earliest` and `doubt` later.
pub fn follow(earliest: u64, doubt: Duration) {
    let ours = unix_micros();
    let right = ours.clamp(earliest, earliest.saturating_add(doubt.as_micros() as u64));
    let was_set = UNIX_MICROS_AT_BOOT.fetch_add(right.wrapping_sub(ours), Relaxed) != 0;
    if was_set && right.abs_diff(ours) > NOTABLE_MICROS {
        log!("the date was set {} by {} s", if right < ours { "back" } else { "forward" }, right.abs_diff(ours) / 1_000_000);
    }
}

/// Follows KVM's clock, or else the real-time clock. Call it every few seconds, so that the TSC's error does not add up.
pub fn follow_machine() {
    match kvmclock::unix_micros() {
        Some(micros) => follow(micros, Duration::ZERO),
        None => real_time_micros().into_iter().for_each(|micros| follow(micros, REAL_TIME_STEP)),
    }
}
