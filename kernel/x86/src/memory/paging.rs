//! The page tables.
//!
//! - No page is both writable and executable, and page zero is never mapped.
//! - Each part of the address space has its own entries in the top table, and one owner. It serialises the making
//!   and freeing of tables, and the changes of each entry.
//! - An entry that points to a table counts that table's entries in bits that the CPU ignores.

use super::{PAGE_BYTES, frames, tlb};
use crate::boot_info::MemoryMap;
use crate::cpu::symbol;
use crate::limits::INVALIDATIONS_MAX;
use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use pavo_api::runtime::OutOfMemory;
use pavo_api::sync::SpinLock;
use x86_64::registers::model_specific::Msr;

const PRESENT: usize = 1;
const WRITABLE: usize = 1 << 1;
const WRITE_THROUGH: usize = 1 << 3;
const NO_CACHE: usize = 1 << 4;
const ACCESSED: usize = 1 << 5;
const DIRTY: usize = 1 << 6;
const HUGE: usize = 1 << 7;
const NO_EXECUTE: usize = 1 << 63;
const ADDRESS: usize = 0x000f_ffff_ffff_f000;
const COUNT_ONE: usize = 1 << 52;
const COUNT: usize = 0x3ff * COUNT_ONE;
const HUGE_BYTES: usize = 2 << 20;

/// The power-on page attributes, except that write-through becomes write-combining.
const PAT: (u32, u64) = (0x277, 0x0007_0406_0007_0106);

/// Setting the accessed and dirty bits beforehand saves the CPU doing it.
#[derive(Clone, Copy)]
#[repr(usize)]
#[expect(clippy::enum_clike_unportable_variant)]
pub enum Access {
    Code = PRESENT | ACCESSED,
    ReadOnly = PRESENT | NO_EXECUTE,
    Data = PRESENT | NO_EXECUTE | WRITABLE | ACCESSED | DIRTY,
    Registers = Self::Data as usize | NO_CACHE | WRITE_THROUGH,
    Video = Self::Data as usize | WRITE_THROUGH,
}

#[repr(align(4096))]
pub struct PageTable([AtomicUsize; 512]);

pub static TOP: PageTable = PageTable([const { AtomicUsize::new(0) }; _]);

/// Level 0 maps pages, and level 3 is the top.
#[inline(always)]
fn entry_in(table: usize, address: usize, level: usize) -> &'static AtomicUsize {
    &entries(table)[address >> (12 + 9 * level) & 511]
}

#[inline(always)]
fn entries(table: usize) -> &'static [AtomicUsize; 512] {
    // SAFETY: a table is mapped at its physical address, and is freed only by the owner of its entries.
    unsafe { &(*((table & ADDRESS) as *const PageTable)).0 }
}

#[inline(always)]
fn top() -> usize {
    &raw const TOP as usize
}

/// The entry that maps an address or is the first to be absent, and its level.
#[inline]
fn walk(address: usize) -> (&'static AtomicUsize, usize) {
    let mut table = top();
    for level in [3, 2, 1] {
        let entry = entry_in(table, address, level);
        table = entry.load(Relaxed);
        if table & (PRESENT | HUGE) != PRESENT {
            return (entry, level);
        }
    }
    (entry_in(table, address, 0), 0)
}

pub fn translate(address: usize) -> Option<usize> {
    let (entry, level) = walk(address);
    let entry = entry.load(Relaxed);
    (entry & PRESENT != 0).then(|| (entry & ADDRESS) + address % (PAGE_BYTES << (9 * level)))
}

pub fn page_bytes(address: usize) -> usize {
    PAGE_BYTES << (9 * walk(address).1)
}

/// The entry that points to a mapped 4 KiB page's table.
#[inline(always)]
fn parent_of_mapped(address: usize) -> &'static AtomicUsize {
    [2, 1].into_iter().fold(entry_in(top(), address, 3), |entry, level| entry_in(entry.load(Relaxed), address, level))
}

/// For a 4 KiB page that is mapped. Were it not, the walk would fault on page zero.
#[inline(always)]
pub fn take_accessed(address: usize) -> bool {
    let entry = entry_in(parent_of_mapped(address).load(Relaxed), address, 0);
    let is_accessed = entry.load(Relaxed) & ACCESSED != 0;
    if is_accessed {
        entry.fetch_and(!ACCESSED, Relaxed);
    }
    is_accessed
}

/// Makes the tables down to `level`, all or none, leaving that many frames in the pool. Gives the entry there, the
/// entry that counts it, and how many tables were made.
#[inline(never)]
fn reach(
    address: usize,
    level: usize,
    leaving: u32,
) -> Result<(&'static AtomicUsize, &'static AtomicUsize, usize), OutOfMemory> {
    let (mut parent, mut entry) = (None::<&AtomicUsize>, entry_in(top(), address, 3));
    let (mut fresh, mut made) = ([0; 3], 0);
    for at in (level..3).rev() {
        if entry.load(Relaxed) & PRESENT == 0 {
            if made == 0 {
                made = at + 1 - level;
                take_tables(&mut fresh[level..=at], leaving)?;
            }
            entry.store(fresh[at] | PRESENT | WRITABLE | ACCESSED, Release);
            parent.inspect(|parent| _ = parent.fetch_add(COUNT_ONE, Relaxed));
        }
        (parent, entry) = (Some(entry), entry_in(entry.load(Relaxed), address, at));
    }
    Ok((entry, parent.expect("the top table maps no pages"), made))
}

#[inline(never)]
fn take_tables(tables: &mut [usize], leaving: u32) -> Result<(), OutOfMemory> {
    for index in 0..tables.len() {
        let Some(frame) = frames::take(leaving) else {
            tables[..index].iter().for_each(|&table| frames::give(table));
            return Err(OutOfMemory);
        };
        // SAFETY: the frame was just taken.
        unsafe { (frame as *mut u8).write_bytes(0, PAGE_BYTES) };
        tables[index] = frame;
    }
    Ok(())
}

/// Maps a page that is not mapped, and says how many tables that took.
#[inline(never)]
pub fn map(address: usize, frame: usize, access: Access, leaving: u32) -> Result<usize, OutOfMemory> {
    Ok(map_if_vacant(address, frame, access, || leaving)?.unwrap_or_else(|| panic!("{address:#x} is mapped twice")))
}

#[inline(always)]
pub fn map_if_vacant(address: usize, frame: usize, access: Access, leaving: impl FnOnce() -> u32) -> Result<Option<usize>, OutOfMemory> {
    let below = |parent: &'static AtomicUsize, level| {
        let table = parent.load(Relaxed);
        (table & PRESENT != 0).then(|| entry_in(table, address, level))
    };
    let existing = || {
        let parent = below(below(entry_in(top(), address, 3), 2)?, 1)?;
        Some((below(parent, 0)?, parent, 0))
    };
    let (entry, parent, made) = match existing() {
        Some(found) => found,
        None => reach(address, 0, leaving())?,
    };
    Ok((entry.load(Relaxed) & PRESENT == 0).then(|| {
        entry.store(frame | access as usize, Release);
        parent.fetch_add(COUNT_ONE, Relaxed);
        made
    }))
}

/// How many pages are mapped in an address's lowest table. Tables may be freed meanwhile: if `is_settled` does not
/// rule that out, this follows no further entry and gives 0.
#[inline]
pub fn neighbours(address: usize, is_settled: impl Fn() -> bool) -> usize {
    let mut entry = top();
    for level in [3, 2, 1] {
        entry = entry_in(entry, address, level).load(Acquire);
        if entry & PRESENT == 0 || !is_settled() {
            return 0;
        }
    }
    (entry & COUNT) / COUNT_ONE
}

/// A lowest table, by the entry that points to it.
pub struct LowestTable {
    entry: &'static AtomicUsize,
    /// The end of the addresses that it maps.
    pub end: usize,
}

impl LowestTable {
    /// The first in a range that starts where a table would, and has no huge pages. No table there may be made or freed
    /// while the result is in use.
    #[inline(never)]
    pub fn first_in(Range { start: mut address, end }: Range<usize>) -> Option<Self> {
        let (mut table, mut level) = (top(), 3);
        while address < end {
            let shift = 12 + 9 * level;
            let rest = &entries(table)[address >> shift & 511..];
            let absent = rest.iter().take_while(|entry| entry.load(Relaxed) & PRESENT == 0).count();
            if absent > 0 {
                address = ((address >> shift) + absent).checked_mul(1 << shift).filter(|&next| next < end)?;
            }
            (table, level) = match rest.get(absent) {
                Some(entry) if level == 1 => return Some(Self { entry, end: address + HUGE_BYTES }),
                Some(entry) => (entry.load(Relaxed), level - 1),
                None => (top(), 3),
            };
        }
        None
    }

    /// Whether it was made, or a core walked through it, since this was last asked.
    pub fn take_accessed(&self) -> bool {
        self.entry.fetch_and(!ACCESSED, Relaxed) & ACCESSED != 0
    }

    /// The frames that it maps. Those that come or go meanwhile may be missed, or make it miss others.
    pub fn frames(&self) -> impl Iterator<Item = usize> {
        let table = self.entry.load(Relaxed);
        let present = entries(table).iter().map(|entry| entry.load(Relaxed)).filter(|entry| entry & PRESENT != 0);
        present.take((table & COUNT) / COUNT_ONE).map(|entry| entry & ADDRESS)
    }
}

/// Makes the tables for a page and keeps them for good, so that mapping it will need no frame and no lock.
pub fn pin_tables(address: usize, leaving: u32) -> Result<(), OutOfMemory> {
    let (_, parent, made) = reach(address, 0, leaving)?;
    if made > 0 {
        parent.fetch_add(COUNT_ONE, Relaxed);
    }
    Ok(())
}

/// Unmapped pages that a TLB may still hold, and the frames that wait for every core to drop them.
pub struct Shootdown {
    addresses: [usize; INVALIDATIONS_MAX],
    len: usize,
    /// A list through each frame's first word, which as an entry is not present.
    frames: usize,
    tables: usize,
}

impl Shootdown {
    pub const EMPTY: Self = Self { addresses: [0; _], len: 0, frames: 0, tables: 0 };

    /// Unmaps a mapped page and unlinks the tables that this empties. Gives the page's frame.
    #[inline(always)]
    pub fn unmap(&mut self, address: usize) -> usize {
        let parent = parent_of_mapped(address);
        let page = entry_in(parent.load(Relaxed), address, 0).swap(0, Relaxed);
        assert!(page & PRESENT != 0, "a page is unmapped twice");
        if parent.fetch_sub(COUNT_ONE, Relaxed) & COUNT == COUNT_ONE {
            self.unlink_tables(address);
        }
        if let Some(place) = self.addresses.get_mut(self.len) {
            *place = address;
        }
        self.len += 1;
        page & ADDRESS
    }

    /// For an address whose lowest table is empty.
    #[cold]
    fn unlink_tables(&mut self, address: usize) {
        let highest = entry_in(top(), address, 3);
        let path = [parent_of_mapped(address), entry_in(highest.load(Relaxed), address, 2), highest];
        for (level, entry) in path.into_iter().enumerate() {
            if level > 0 && entry.fetch_sub(COUNT_ONE, Relaxed) & COUNT != COUNT_ONE {
                break;
            }
            self.free_later(entry.swap(0, Release) & ADDRESS);
            self.tables += 1;
        }
    }

    /// As [`Self::unmap`], and frees the frame as well.
    pub fn release(&mut self, address: usize) {
        let frame = self.unmap(address);
        self.free_later(frame);
    }

    fn free_later(&mut self, frame: usize) {
        // SAFETY: the frame's owner has given it up.
        unsafe { (frame as *mut usize).write(self.frames) };
        self.frames = frame;
    }

    /// Drops the translations, then frees the frames. Says how many of those were tables.
    pub fn finish(&mut self) -> usize {
        if let len @ 1.. = core::mem::take(&mut self.len) {
            tlb::shoot_down(|| match self.addresses.get(..len) {
                // SAFETY: dropping a translation is always safe.
                Some(few) => few.iter().for_each(|&at| unsafe { asm!("invlpg [{}]", in(reg) at, options(nostack)) }),
                None => load_tables(),
            });
        }
        while self.frames != 0 {
            // SAFETY: `free_later` left the next frame's address there.
            let next = unsafe { (self.frames as *const usize).read() };
            frames::give(core::mem::replace(&mut self.frames, next));
        }
        core::mem::take(&mut self.tables)
    }
}

/// This also drops all of the calling core's translations.
pub fn load_tables() {
    // SAFETY: these tables map the running code.
    unsafe { asm!("mov cr3, {}", in(reg) top(), options(nostack, preserves_flags)) }
}

/// Maps the pages that a range touches at their physical addresses. Those already mapped stay as they are.
pub fn map_physical(range: Range<u64>, access: Access) -> Result<(), OutOfMemory> {
    static LOWER_HALF: SpinLock<()> = SpinLock::new(());
    let (mut address, end) = (range.start as usize & !(PAGE_BYTES - 1), range.end as usize);
    if address == 0 || end > 1 << 47 {
        return Err(OutOfMemory);
    }
    let _lower_half = LOWER_HALF.lock();
    while address < end {
        let (entry, level) = walk(address);
        if entry.load(Relaxed) & PRESENT != 0 {
            address = (address + 1).next_multiple_of(PAGE_BYTES << (9 * level));
        } else if level > 0 && address.is_multiple_of(HUGE_BYTES) && end - address >= HUGE_BYTES {
            let (entry, parent, _) = reach(address, 1, 0)?;
            entry.store(address | access as usize | HUGE, Release);
            parent.fetch_add(COUNT_ONE, Relaxed);
            address += HUGE_BYTES;
        } else {
            map(address, address, access, 0)?;
            address += PAGE_BYTES;
        }
    }
    Ok(())
}

/// The tables come from the lowest frames, which the entry code's tables reach.
pub fn start(free: &MemoryMap) {
    let map = |range, access| map_physical(range, access).expect("there is memory for the page tables");
    let guards = [
        symbol!(pavo_scheduler_stack_guard),
        symbol!(pavo_exception_stack_guard),
        symbol!(pavo_interrupt_stack_guard),
        symbol!(pavo_emergency_stack_guard),
    ];
    let (rodata, data) = (symbol!(pavo_rodata_start), symbol!(pavo_data_start));
    map(symbol!(pavo_text_start) as u64..rodata as u64, Access::Code);
    map(rodata as u64..data as u64, Access::ReadOnly);
    for page in (data..symbol!(pavo_image_end)).step_by(PAGE_BYTES).filter(|page| !guards.contains(page)) {
        map(page as u64..(page + PAGE_BYTES) as u64, Access::Data);
    }
    free.ranges().for_each(|range| map(range, Access::Data));
    set_attributes();
}

/// Each core calls this once.
pub fn set_attributes() {
    // SAFETY: this core has used no page with the attribute that this changes.
    unsafe { Msr::new(PAT.0).write(PAT.1) };
    load_tables();
}
