//! Persistent memory as the volume's device. A command is a copy, done when it is submitted.
//!
//! Pages are still copied into the cache, so that each is verified once and no reader sees one that is
//! unchecked. A write flushes its cache lines and waits for them. A flush drains the memory controller's queues.

use crate::disk::{Disk, StartError, frame_address};
use crate::mmio::Registers;
use crate::platform::{PAGE_BYTES, PhysAddr};
use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering};
use pavo_api::runtime::OutOfMemory;
use pavo_api::{DeviceError, PageNo, cores};
use pavo_cache::limits::{TAGS_MAX, TRANSFER_MAX_PAGES};
use pavo_cache::{Command, Completion, Device, DeviceInfo, QueueFull, Tag};

const CACHE_LINE_BYTES: usize = 64;
/// The copies hold the core, so past this many pages the queue is full until the next poll.
const BATCH_MAX_PAGES: usize = 128;

// The NFIT's structures (ACPI 6.5, 5.2.26).
const FIRST_STRUCTURE: usize = 40;
const ADDRESS_RANGE: u64 = 0;
const REGION_MAPPING: u64 = 1;
const CONTROL_REGION: u64 = 4;
const FLUSH_HINTS: u64 = 6;
const PERSISTENT_MEMORY: [u8; 16] = 0xdb8c_b718_330d_43ac_4074_b4f3_66f0_d379_u128.to_le_bytes();
const NOT_ARMED: u64 = 1 << 3;

/// A range of persistent memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub range: Range<u64>,
    /// That of its first module.
    pub serial: u32,
    /// A write to each drains one module's queue.
    pub flush_hints: Vec<u64>,
    /// Whether its modules can keep what is written to them.
    pub armed: bool,
}

/// A little-endian field, or 0 past the end.
fn number(structure: &[u8], at: usize, bytes: usize) -> u64 {
    structure.get(at..at + bytes).map_or(0, |field| field.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// The regions that an NVDIMM Firmware Interface Table describes.
pub fn regions(nfit: &[u8]) -> Vec<Region> {
    let of_type = |kind: u64| {
        let mut rest = nfit.get(FIRST_STRUCTURE..).unwrap_or_default();
        let next = move || rest.split_off(..number(rest, 2, 2) as usize).filter(|structure| !structure.is_empty());
        core::iter::from_fn(next).filter(move |structure| number(structure, 0, 2) == kind)
    };
    let region = |range: &[u8]| {
        let modules = || of_type(REGION_MAPPING).filter(|module| number(module, 12, 2) == number(range, 4, 2));
        let control = |module| of_type(CONTROL_REGION).find(|control| number(control, 4, 2) == number(module, 14, 2));
        let hints = |module| of_type(FLUSH_HINTS).find(|hints| number(hints, 4, 4) == number(module, 4, 4));
        Region {
            range: number(range, 32, 8)..number(range, 32, 8).saturating_add(number(range, 40, 8)),
            serial: modules().find_map(control).map_or(0, |control| number(control, 24, 4) as u32),
            flush_hints: modules().filter_map(hints).map(|hints| number(hints, 16, 8)).filter(|&at| at != 0).collect(),
            armed: modules().all(|module| number(module, 44, 2) & NOT_ARMED == 0),
        }
    };
    of_type(ADDRESS_RANGE).filter(|range| range.get(16..32) == Some(&PERSISTENT_MEMORY)).map(region).collect()
}

pub struct Nvdimm {
    start: NonNull<u8>,
    pages: u64,
    serial: u32,
    flush_hints: Vec<Registers>,
    has_clflushopt: bool,
    stopped: Arc<AtomicBool>,
    done: Vec<Completion>,
    batch_pages: usize,
}

// SAFETY: the mapping is permanent and the same on every core.
unsafe impl Send for Nvdimm {}

impl Nvdimm {
    /// # Safety
    /// The region must come from the firmware and be mapped at `start`. Frames must be mapped at their addresses.
    pub unsafe fn new(region: &Region, start: NonNull<u8>) -> Result<Self, StartError> {
        if !region.armed {
            return Err(StartError::Unsupported("is not armed, so it would lose writes"));
        }
        // SAFETY: the firmware says that these are the modules' registers.
        let hints = region.flush_hints.iter().map(|&hint| unsafe { Registers::map(PhysAddr(hint), 8) });
        Ok(Self {
            start,
            pages: (region.range.end - region.range.start) / PAGE_BYTES as u64,
            serial: region.serial,
            flush_hints: hints.collect::<Option<_>>().ok_or(OutOfMemory)?,
            has_clflushopt: __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ebx >> 23 & 1 != 0,
            stopped: Arc::default(),
            done: Vec::with_capacity(TAGS_MAX),
            batch_pages: 0,
        })
    }

    fn page(&self, page: PageNo) -> *mut u8 {
        assert!(page.0 < self.pages);
        self.start.as_ptr().wrapping_add(page.byte_offset() as usize)
    }

    fn flush_lines(&self, page: *mut u8) {
        for line in (0..PAGE_BYTES).step_by(CACHE_LINE_BYTES).map(|offset| page.wrapping_add(offset)) {
            // SAFETY: the line is mapped, and the CPU has the instruction.
            unsafe {
                if self.has_clflushopt {
                    asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags));
                } else {
                    asm!("clflush [{}]", in(reg) line, options(nostack, preserves_flags));
                }
            }
        }
    }

    fn run(&self, command: Command<'_>) {
        // SAFETY: the pages are in the region, and the frames are the device's and mapped at their addresses.
        unsafe {
            match command {
                Command::Read { first, frames } => {
                    for (index, &frame) in (0..).zip(frames) {
                        self.page(first.plus(index)).copy_to(frame_address(frame).0 as *mut u8, PAGE_BYTES);
                    }
                }
                Command::Write { first, frames } => {
                    for (index, &frame) in (0..).zip(frames) {
                        self.page(first.plus(index)).copy_from(frame_address(frame).0 as *const u8, PAGE_BYTES);
                        self.flush_lines(self.page(first.plus(index)));
                    }
                    asm!("mfence", options(nostack, preserves_flags));
                }
                Command::Flush => {
                    self.flush_hints.iter().for_each(|hint| hint.write(0, 0u64));
                    asm!("mfence", options(nostack, preserves_flags));
                }
                Command::Deallocate { .. } => {}
            }
        }
    }
}

impl Device for Nvdimm {
    fn info(&self) -> DeviceInfo {
        DeviceInfo {
            driver: "nvdimm",
            serial: format!("nvdimm-{:08x}", self.serial),
            transfer_max_pages: TRANSFER_MAX_PAGES,
            deallocate_max_pages: 0,
        }
    }

    fn pages(&mut self) -> u64 {
        self.pages
    }

    fn submit(&mut self, tag: Tag, command: Command<'_>) -> Result<(), QueueFull> {
        if self.batch_pages >= BATCH_MAX_PAGES {
            return Err(QueueFull);
        }
        if let Command::Read { frames, .. } | Command::Write { frames, .. } = command {
            self.batch_pages += frames.len();
        }
        let result = (!self.stopped.load(Ordering::Acquire)).then(|| self.run(command)).ok_or(DeviceError::Timeout);
        self.done.push(Completion { tag, result });
        Ok(())
    }

    fn ring(&mut self) {
        self.batch_pages = 0;
    }

    fn complete(&mut self) -> Option<Completion> {
        self.done.pop()
    }
}

impl Disk for Nvdimm {
    fn namespaces(&mut self) -> Result<Vec<u32>, StartError> {
        Ok(vec![1])
    }

    fn select(&mut self, _: u32) -> Result<(), StartError> {
        Ok(())
    }

    fn queues(&self) -> Vec<Box<dyn Disk>> {
        let queue = |_| {
            let (flush_hints, stopped) = (self.flush_hints.clone(), self.stopped.clone());
            Box::new(Self { flush_hints, stopped, done: Vec::with_capacity(TAGS_MAX), ..*self }) as _
        };
        (0..cores::count()).map(queue).collect()
    }

    fn shut_down(&mut self) {
        self.stopped.store(true, Ordering::Release);
        self.run(Command::Flush);
    }
}
