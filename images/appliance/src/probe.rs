//! Self-tests, chosen with `probe=`. Each ends the machine, and says `probe NAME passed` first if it did.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::hint::black_box;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::time::Duration;
use pavo_api::block::{BLOCK_BYTES, PAYLOAD_BYTES};
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{Class, DeviceError, Mapping, PageNo, log, runtime};
use pavo_x86::memory;

const MIB_PAGES: u64 = 256;
const READERS: u64 = 50;
/// These take more than the cache of a 128 MiB machine.
const SCATTERED_PAGES: u64 = 32_768;
const SIZE_POLLS: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Faults,
    FaultRate,
    Memory,
    SizePoll,
    Crash(Crash),
}

/// Bugs that the kernel must stop at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Crash {
    ReadNull,
    WriteCode,
    RunData,
    OverflowStack,
    FaultUnderLock,
}

impl Probe {
    pub const NAMES: &str =
        "faults, fault-rate, memory, size-poll, read-null, write-code, run-data, overflow-stack or fault-under-lock";

    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "faults" => Self::Faults,
            "fault-rate" => Self::FaultRate,
            "memory" => Self::Memory,
            "size-poll" => Self::SizePoll,
            "read-null" => Self::Crash(Crash::ReadNull),
            "write-code" => Self::Crash(Crash::WriteCode),
            "run-data" => Self::Crash(Crash::RunData),
            "overflow-stack" => Self::Crash(Crash::OverflowStack),
            "fault-under-lock" => Self::Crash(Crash::FaultUnderLock),
            _ => return None,
        })
    }
}

/// Runs `work` on that many fibers, spread evenly over the cores, and waits for them all.
pub fn in_parallel(fibers: u64, work: impl Fn(u64) + Send + Sync + 'static) {
    let shared = Arc::new((work, AtomicU64::new(0), WaitQueue::new()));
    for index in 0..fibers {
        let shared = shared.clone();
        let body = move || {
            shared.0(index);
            shared.1.fetch_add(1, Release);
            shared.2.wake_all();
        };
        let core = index as usize % runtime().cores();
        assert!(runtime().spawn_on(core, "probe", Box::new(body)).is_ok(), "no memory for fiber {index} of {fibers}");
    }
    shared.2.wait(|| (shared.1.load(Acquire) == fibers).then_some(()));
}

/// Blocks spread evenly between the first and the last MiB of a blank device, which therefore stays blank.
#[derive(Clone)]
pub struct Scattered {
    pub volume: Arc<Mapping>,
    pub count: u64,
    stride: u64,
}

impl Scattered {
    /// Chooses the places of at most `count_max` blocks.
    pub fn place(volume: Arc<Mapping>, count_max: u64) -> Result<Self, String> {
        let span =
            volume.pages().checked_sub(2 * MIB_PAGES).filter(|&span| span > 0).ok_or("the device is too small")?;
        let mut edge = vec![0; MIB_PAGES as usize * BLOCK_BYTES];
        for first in [0, MIB_PAGES + span] {
            volume.read_raw(PageNo(first), &mut edge).map_err(|error| format!("{error}"))?;
            if edge.iter().any(|&byte| byte != 0) {
                return Err("this probe writes to the device, so it needs a blank one".into());
            }
        }
        let count = span.min(count_max);
        Ok(Self { volume, count, stride: span / count })
    }

    fn write(volume: Arc<Mapping>) -> Result<Self, String> {
        let blocks = Self::place(volume, SCATTERED_PAGES)?;
        blocks.put(0..blocks.count).map_err(|error| format!("{error}"))?;
        Ok(blocks)
    }

    /// Fills each of these blocks with its own number.
    pub fn put(&self, indices: Range<u64>) -> Result<(), DeviceError> {
        let mut payload = Box::new([0; PAYLOAD_BYTES]);
        indices.map(|index| self.page(index)).try_for_each(|page| {
            payload.as_chunks_mut().0.fill(page.0.to_le_bytes());
            self.volume.put(page, Class(0), &payload)
        })
    }

    pub fn page(&self, index: u64) -> PageNo {
        PageNo(MIB_PAGES + index * self.stride)
    }

    /// Reads every block through the mapping, out of order, and says how long that took.
    fn verify(&self) -> Duration {
        let (blocks, start) = (self.clone(), runtime().now());
        in_parallel(READERS, move |reader| {
            for index in (reader..blocks.count).step_by(READERS as usize) {
                let page = blocks.page(index * 1_000_003 % blocks.count);
                let right = |payload: &[u8; _]| {
                    payload.as_chunks().0.iter().step_by(85).all(|word| *word == page.0.to_le_bytes())
                };
                assert_eq!(blocks.volume.read(page, right), Ok(true), "block {page}");
            }
        });
        runtime().now().since(start)
    }

    /// Evicts all that can go, in the middle of a read. Losing that read's page would be a fault where none may be.
    fn read_through_eviction(&self) {
        let page = self.page(0);
        self.volume.sync().expect("the blocks were written");
        let look = |payload: &[u8; _]| {
            self.volume.release(page);
            self.volume.set_cache_size(1);
            black_box(payload).starts_with(&page.0.to_le_bytes())
        };
        assert_eq!(self.volume.read(page, look), Ok(true));
        self.volume.set_cache_size(0);
    }

    fn discard(self) -> Result<(), String> {
        self.volume.discard(self.page(0), self.count * self.stride).map_err(|error| format!("{error}"))
    }
}

pub fn faults(volume: Arc<Mapping>) -> Result<(), String> {
    let blocks = Scattered::write(volume.clone())?;
    let (count, elapsed) = (blocks.count, blocks.verify());
    let busy = volume.stats();
    blocks.read_through_eviction();
    blocks.discard()?;
    assert_eq!(volume.stats().page_table_bytes, 0, "empty page tables are freed");
    log!(
        "probe faults passed: blocks={count} volume_pages={} faults={} evicted={} queue_depth_peak={} ms={}",
        volume.pages(),
        busy.faults_major,
        busy.pages_evicted,
        busy.queue_depth_peak,
        elapsed.as_millis(),
    );
    Ok(())
}

/// Asks the device for its size again and again, and counts the reads that begin and end within one such question.
pub fn size_poll(volume: Arc<Mapping>) -> Result<(), String> {
    // The first is the number of the question that is being asked.
    let counts = Arc::new((AtomicU64::new(0), AtomicU64::new(0)));
    let (shared, reader) = (counts.clone(), volume.clone());
    let read = move || {
        let mut block = vec![0; BLOCK_BYTES];
        while let question @ 0..SIZE_POLLS = shared.0.load(Acquire) {
            reader.read_raw(PageNo(0), &mut block).expect("the device can be read");
            shared.1.fetch_add((shared.0.load(Acquire) == question).into(), Release);
        }
        shared.0.fetch_add(1, Release);
    };
    runtime().spawn("probe", Box::new(read)).map_err(|error| format!("{error}"))?;
    for _ in 0..SIZE_POLLS {
        volume.refresh_size();
        counts.0.fetch_add(1, Release);
    }
    while counts.0.load(Acquire) == SIZE_POLLS {
        runtime().sleep(Duration::from_millis(1));
    }
    log!("probe size-poll passed: reads_meanwhile={}", counts.1.load(Acquire));
    Ok(())
}

/// Uses about that many KiB of stack, and parks at the deepest point.
fn descend(kibibytes: u64) -> u64 {
    let frame = black_box([kibibytes; 120]);
    if kibibytes == 0 {
        runtime().sleep(Duration::from_millis(20));
        return 0;
    }
    black_box(descend(kibibytes - 1)) + frame.iter().min().expect("the frame is not empty")
}

/// The heap gets 2 MiB pages from a full cache, which loses no more pages for that than the heap takes frames.
fn take_large_pages(blocks: &Scattered) {
    let before = blocks.volume.stats();
    let long: Vec<_> = (1..=6).map(|mebibytes| vec![mebibytes as u8; mebibytes << 20]).collect();
    let short: Vec<_> = (0..64).map(|_| vec![0u8; 64 << 10]).collect();
    let (after, all) = (blocks.volume.stats(), || long.iter().chain(&short));
    let taken: usize = all().map(Vec::len).sum();
    let pages = all().flat_map(|block| block.chunks(BLOCK_BYTES));
    let in_large = pages.filter(|page| memory::page_bytes(page.as_ptr()) == 2 << 20).count() * BLOCK_BYTES;
    assert!(in_large > taken * 3 / 4, "{in_large} bytes of {taken} are in large pages");
    let lost = (after.pages_evicted - before.pages_evicted) as usize * BLOCK_BYTES;
    assert!((taken / 2..taken + (2 << 20)).contains(&lost), "the cache lost {lost} bytes for {taken}");
    blocks.verify();
    assert!((1..).zip(&long).all(|(fill, block): (u8, _)| block.iter().step_by(512).all(|&it| it == fill)));
}

/// Takes the heap's memory from a full cache until none is left, and checks that the machine goes on and recovers.
pub fn memory(volume: Arc<Mapping>) -> Result<(), String> {
    let blocks = Scattered::write(volume)?;
    blocks.verify();
    take_large_pages(&blocks);
    let before = runtime().stats();
    in_parallel(2000, |_| assert_eq!(descend(8), 36));
    in_parallel(8, |_| assert_eq!(descend(800), 800 * 801 / 2));

    let mut held: Vec<Vec<u8>> = Vec::with_capacity((before.memory_bytes >> 18) as usize);
    while runtime().stats().heap_available_bytes >= 1 << 19 {
        held.push(vec![held.len() as u8; 1 << 18]);
    }
    // With nothing left, a block that is short enough comes from the cache's floor, and a longer one is refused.
    assert!(vec![7u8; 1 << 20].iter().all(|&byte| byte == 7));
    assert!(Vec::<u8>::new().try_reserve_exact(8 << 20).is_err());
    let taken = (held.len() as u64) << 18;
    assert!(taken > before.heap_available_bytes * 9 / 10, "{taken} bytes of {}", before.heap_available_bytes);
    assert!((0..).zip(&held).all(|(index, block): (usize, _)| block.iter().step_by(512).all(|&it| it == index as u8)));

    // Short blocks wait for memory, and a fiber that frees some lets them go on. The fibers themselves need a little.
    held.truncate(held.len() - 16);
    blocks.verify();
    let held = SpinLock::new(held);
    in_parallel(2, move |index| match index {
        0 => assert_eq!((0..4096).map(|_| vec![1u8; 4000]).collect::<Vec<_>>().concat().len(), 4096 * 4000),
        _ => {
            runtime().sleep(Duration::from_millis(100));
            drop(core::mem::take(&mut *held.lock()));
        }
    });

    let mut growing = Vec::new();
    (0..2 << 20).for_each(|word: u64| growing.push(black_box(word)));
    assert!(growing.into_iter().eq(0..2 << 20));
    blocks.verify();
    runtime().sleep(Duration::from_millis(1200));
    let after = runtime().stats();
    assert!(after.heap_used_bytes < before.heap_used_bytes + (1 << 20), "{before:?} became {after:?}");
    blocks.discard()?;
    log!("probe memory passed: heap_taken_bytes={taken} memory_bytes={}", before.memory_bytes);
    Ok(())
}

pub fn crash(crash: Crash, volume: &Mapping) -> Result<(), String> {
    let code = black_box(descend as *const () as *mut u8);
    let data = black_box(Box::new(0xc3u8));
    // SAFETY: none of these is safe. Each must fault before it has any effect.
    unsafe {
        match crash {
            Crash::ReadNull => _ = black_box(core::ptr::without_provenance::<u8>(8)).read_volatile(),
            Crash::WriteCode => code.write_volatile(code.read()),
            Crash::RunData => core::mem::transmute::<*const u8, extern "C" fn()>(&raw const *data)(),
            Crash::OverflowStack => _ = descend(1 << 20),
            Crash::FaultUnderLock => {
                let lock = SpinLock::new(());
                let _held = lock.lock();
                let _ = volume.read(PageNo(0), |payload| payload[0]);
            }
        }
    }
    Err("the kernel did not stop the probe".into())
}
