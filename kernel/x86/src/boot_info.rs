//! What the loader hands over, by the PVH protocol or by Multiboot2, copied out before its memory is reused.

use crate::limits::{BOOT_FILE_MAX_BYTES, BOOT_FILE_NAME_MAX_BYTES, BOOT_FILES_MAX};
use crate::limits::{COMMAND_LINE_MAX_BYTES, MEMORY_RANGES_MAX, PHYSICAL_MAX_BYTES, SETTINGS_FILE_MAX_BYTES};
use core::ops::Range;

const PAGE_BYTES: u64 = 4096;
const USABLE: u32 = 1;
/// What the name of a module begins with if it is one of [`BootInfo::files`].
pub const FILES_FOLDER: &str = "/tls/";

/// Whole pages of memory, as ranges that are sorted and do not touch.
#[derive(Clone)]
pub struct MemoryMap {
    ranges: [(u64, u64); MEMORY_RANGES_MAX],
    len: usize,
}

impl MemoryMap {
    pub const EMPTY: Self = Self { ranges: [(0, 0); _], len: 0 };

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges[..self.len].iter().map(|&(start, end)| start..end)
    }

    pub fn bytes(&self) -> u64 {
        self.ranges().map(|range| range.end - range.start).sum()
    }

    fn push(&mut self, start: u64, end: u64) {
        if start < end && self.len < MEMORY_RANGES_MAX {
            self.ranges[self.len] = (start, end);
            self.len += 1;
        }
    }

    /// Adds the whole pages in a range.
    pub fn add(&mut self, range: Range<u64>) {
        let [start, end] = [range.start, range.end].map(|address| address.min(PHYSICAL_MAX_BYTES));
        let (mut start, mut end) = (start.next_multiple_of(PAGE_BYTES), end / PAGE_BYTES * PAGE_BYTES);
        if start >= end {
            return;
        }
        for old in core::mem::replace(self, Self::EMPTY).ranges() {
            if old.end < start || old.start > end {
                self.push(old.start, old.end);
            } else {
                (start, end) = (start.min(old.start), end.max(old.end));
            }
        }
        self.push(start, end);
        self.ranges[..self.len].sort_unstable();
    }

    /// Removes every page that a range touches.
    pub fn remove(&mut self, range: Range<u64>) {
        let start = range.start / PAGE_BYTES * PAGE_BYTES;
        let end = range.end.min(PHYSICAL_MAX_BYTES).next_multiple_of(PAGE_BYTES);
        if start >= end {
            return;
        }
        for old in core::mem::replace(self, Self::EMPTY).ranges() {
            self.push(old.start, old.end.min(start));
            self.push(old.start.max(end), old.end);
        }
    }

    /// From entries of address, length and E820 type. Where they overlap, the one that reserves wins.
    fn from_entries(table: &[u8], entry_bytes: usize) -> Self {
        let mut map = Self::EMPTY;
        let entries = table.chunks_exact(entry_bytes.max(20));
        let range = |entry: &[u8]| u64_at(entry, 0)..u64_at(entry, 0).saturating_add(u64_at(entry, 8));
        entries.clone().filter(|entry| u32_at(entry, 16) == USABLE).for_each(|entry| map.add(range(entry)));
        entries.filter(|entry| u32_at(entry, 16) != USABLE).for_each(|entry| map.remove(range(entry)));
        map
    }
}

/// A copy of text that may have been too long.
pub struct Text<const BYTES: usize> {
    bytes: [u8; BYTES],
    len: usize,
}

impl<const BYTES: usize> Text<BYTES> {
    const EMPTY: Self = Self { bytes: [0; BYTES], len: 0 };

    fn set(&mut self, text: impl Iterator<Item = u8>) {
        self.len = 0;
        for byte in text.take(BYTES + 1) {
            if let Some(place) = self.bytes.get_mut(self.len) {
                *place = byte;
            }
            self.len += 1;
        }
    }

    /// `None` if it did not fit.
    pub fn get(&self) -> Option<&[u8]> {
        self.bytes.get(..self.len)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Display {
    pub address: u64,
    pub pitch_bytes: usize,
    /// In characters in text mode, otherwise in pixels.
    pub width: usize,
    pub height: usize,
    /// `None` in text mode.
    pub pixel_bytes: Option<usize>,
}

pub struct BootFile {
    name: Text<BOOT_FILE_NAME_MAX_BYTES>,
    /// `None` if it is too long to be kept.
    pub(crate) place: Option<Range<u64>>,
}

impl BootFile {
    pub fn name(&self) -> &str {
        self.name.get().and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
    }
}

pub struct BootInfo {
    pub memory: MemoryMap,
    pub command_line: Text<COMMAND_LINE_MAX_BYTES>,
    files: [Option<BootFile>; BOOT_FILES_MAX],
    /// The first module that is not one of those.
    pub settings_file: Text<SETTINGS_FILE_MAX_BYTES>,
    /// The address of ACPI's root table, and whether its entries have 64 bits.
    pub acpi_root: Option<(u64, bool)>,
    pub display: Option<Display>,
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_le_bytes(*word))
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from(u32_at(bytes, at)) | u64::from(u32_at(bytes, at + 4)) << 32
}

/// ACPI 6.5, 5.2.5.3.
fn acpi_root(rsdp: &[u8]) -> Option<(u64, bool)> {
    let wide = rsdp.get(15).is_some_and(|&revision| revision >= 2) && u64_at(rsdp, 24) != 0;
    rsdp.starts_with(b"RSD PTR ").then(|| (if wide { u64_at(rsdp, 24) } else { u32_at(rsdp, 16).into() }, wide))
}

impl BootInfo {
    pub const EMPTY: Self = Self {
        memory: MemoryMap::EMPTY,
        command_line: Text::EMPTY,
        files: [const { None }; _],
        settings_file: Text::EMPTY,
        acpi_root: None,
        display: None,
    };

    pub fn files(&self) -> impl Iterator<Item = &BootFile> {
        self.files.iter().flatten()
    }

    /// GRUB quotes a name that has a space.
    fn add_file(&mut self, place: Range<u64>, name: &[u8]) {
        let mut file = BootFile { name: Text::EMPTY, place: Some(place) };
        file.name.set(name.iter().copied().take_while(|byte| !b"\0\"".contains(byte)));
        file.place.take_if(|place| place.end.saturating_sub(place.start) > BOOT_FILE_MAX_BYTES);
        if let Some(free) = self.files.iter_mut().find(|slot| slot.is_none()) {
            *free = Some(file);
        }
    }

    /// Reads an `hvm_start_info`. `memory` gives the bytes at a physical address.
    pub fn read_pvh<'a>(&mut self, address: u64, memory: impl Fn(u64, usize) -> &'a [u8]) {
        let start = memory(address, 56);
        if let line @ 1.. = u64_at(start, 24) {
            self.command_line.set((line..).map(|at| memory(at, 1)[0]).take_while(|&byte| byte != 0));
        }
        if u32_at(start, 12) > 0 {
            let module = memory(u64_at(start, 16), 16);
            self.settings_file.set(memory(u64_at(module, 0), u64_at(module, 8) as usize).iter().copied());
        }
        if let rsdp @ 1.. = u64_at(start, 32) {
            self.acpi_root = acpi_root(memory(rsdp, 36));
        }
        if u32_at(start, 4) >= 1 {
            self.memory = MemoryMap::from_entries(memory(u64_at(start, 40), u32_at(start, 48) as usize * 24), 24);
        }
    }

    /// Reads the boot information of Multiboot2 (3.6).
    pub fn read_multiboot<'a>(&mut self, address: u64, memory: impl Fn(u64, usize) -> &'a [u8]) {
        let all = memory(address, u32_at(memory(address, 4), 0) as usize);
        let mut at = 8;
        while let Some(tag) = all.get(at + 8..at + u32_at(all, at + 4) as usize) {
            match u32_at(all, at) {
                1 => self.command_line.set(tag.iter().copied().take_while(|&byte| byte != 0)),
                3 => {
                    let (start, end, name) = (u32_at(tag, 0), u32_at(tag, 4), tag.get(8..).unwrap_or_default());
                    if let Some(name) = name.strip_prefix(b"\"").unwrap_or(name).strip_prefix(FILES_FOLDER.as_bytes()) {
                        self.add_file(start.into()..end.into(), name);
                    } else if self.settings_file.len == 0 {
                        let bytes = memory(start.into(), end.saturating_sub(start) as usize);
                        self.settings_file.set(bytes.iter().copied());
                    }
                }
                6 => self.memory = MemoryMap::from_entries(tag.get(8..).unwrap_or(&[]), u32_at(tag, 0) as usize),
                8 => self.display = Display::from_tag(tag),
                14 => self.acpi_root = self.acpi_root.or(acpi_root(tag)),
                15 => self.acpi_root = acpi_root(tag).or(self.acpi_root),
                _ => {}
            }
            at += (8 + tag.len()).next_multiple_of(8);
        }
    }
}

impl Display {
    fn from_tag(tag: &[u8]) -> Option<Self> {
        let pixel_bytes = match *tag.get(20..22)? {
            [_, 2] => None,
            [bits @ (15 | 16 | 24 | 32), 1] => Some(usize::from(bits).div_ceil(8)),
            _ => return None,
        };
        let [pitch_bytes, width, height] = [8, 12, 16].map(|at| u32_at(tag, at) as usize);
        Some(Self { address: u64_at(tag, 0), pitch_bytes, width, height, pixel_bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    #[test]
    fn a_disordered_firmware_map_becomes_whole_usable_pages() {
        let entries: [(u64, u64, u64); 6] = [
            (0x1_0000_0000, 0x8000, 1),
            (0x5800, 0x100, 2),
            (0x4000, 0x4800, 1),
            (0x0800, 0x3800, 1),
            (0x7000, 0, 2),
            (u64::MAX - 5, 100, 1),
        ];
        let table: Vec<u8> = entries.iter().flat_map(|&(a, b, c)| [a, b, c]).flat_map(u64::to_le_bytes).collect();
        let ranges: Vec<_> = MemoryMap::from_entries(&table, 24).ranges().collect();
        assert_eq!(ranges, [0x1000..0x5000, 0x6000..0x8000, 0x1_0000_0000..0x1_0000_8000]);
    }

    #[test]
    fn text_past_its_limit_is_refused_rather_than_cut() {
        let mut text = Text::<4>::EMPTY;
        text.set(b"four".iter().copied());
        assert_eq!(text.get(), Some(&b"four"[..]));
        text.set(b"fives".iter().copied());
        assert_eq!(text.get(), None);
    }
}
