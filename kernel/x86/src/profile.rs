//! A sampling profiler. The PIT raises a non-maskable interrupt, which counts the address that it interrupted.

use crate::cpu::symbol;
use crate::memory::paging::{self, Access};
use crate::ring::Line;
use crate::{apic, log};
use alloc::boxed::Box;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use spin::Once;
use x86_64::instructions::port::Port;

/// Gives 997 samples a second, which keeps step with no timer.
const PIT_DIVISOR: u16 = 1197;
const BUCKET_BYTES: usize = 4;
const IO_APIC: u64 = 0xfec0_0000;
const PIT_REDIRECTION: u32 = 0x10 + 2 * 2;
const DELIVER_NMI: u32 = 4 << 8;

static COUNTS: Once<Box<[AtomicU32]>> = Once::new();

pub fn start() {
    let buckets = (symbol!(pavo_rodata_start) - symbol!(pavo_text_start)) / BUCKET_BYTES;
    COUNTS.call_once(|| (0..buckets).map(|_| AtomicU32::new(0)).collect());
    paging::map_physical(IO_APIC..IO_APIC + 4096, Access::Registers).expect("there is memory to map the I/O APIC");
    // SAFETY: a PC has its first I/O APIC there, with the PIT on its third pin.
    unsafe {
        for (register, value) in [(PIT_REDIRECTION + 1, apic::id() << 24), (PIT_REDIRECTION, DELIVER_NMI)] {
            (IO_APIC as *mut u32).write_volatile(register);
            ((IO_APIC + 0x10) as *mut u32).write_volatile(value);
        }
        Port::new(0x43).write(0x34u8);
        PIT_DIVISOR.to_le_bytes().into_iter().for_each(|byte| Port::new(0x40).write(byte));
    }
}

pub(crate) fn sample(address: usize) {
    let bucket = address.wrapping_sub(symbol!(pavo_text_start)) / BUCKET_BYTES;
    if let Some(count) = COUNTS.get().and_then(|counts| counts.get(bucket)) {
        count.fetch_add(1, Relaxed);
    }
}

/// Writes the samples since the last report to the serial port, as `profile: ADDRESS COUNT` lines.
pub fn report() {
    let Some(counts) = COUNTS.get() else { return };
    let samples: alloc::vec::Vec<_> =
        counts.iter().map(|count| count.swap(0, Relaxed)).enumerate().filter(|sample| sample.1 > 0).collect();
    for (bucket, count) in samples {
        let address = symbol!(pavo_text_start) + (bucket + 1) * BUCKET_BYTES - 1;
        log::to_serial(Line::new(format_args!("profile: {address:#x} {count}")).as_str());
    }
    log::to_serial("profile: end");
    counts.iter().for_each(|count| count.store(0, Relaxed));
}
