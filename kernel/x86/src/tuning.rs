//! Fits the machine to the processor that it finds itself on.

use crate::libc::bytes;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use pavo_api::checksum::{self, Method};
use pavo_api::log;
use pavo_api::processor::{Processor, processor};

const HAS_FAST_STRINGS: u32 = 1 << 9;

/// Call before the other cores start.
pub fn start() {
    let place = match processor() {
        Processor::Bare => "on a bare processor",
        Processor::Virtual => "under a hypervisor",
        Processor::Emulated => "under emulation",
    };
    if processor() != Processor::Emulated {
        bytes::use_wide_moves(__cpuid(0).eax >= 7 && __cpuid_count(7, 0).ebx & HAS_FAST_STRINGS != 0);
    }
    let method = match checksum::method() {
        Method::Instruction => "the crc32 instruction",
        Method::Portable => "portable code",
    };
    log!("running {place}; checksums by {method}");
}
