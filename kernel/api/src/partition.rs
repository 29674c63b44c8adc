//! The partition table of a disk that the image has been written to, which is an MBR.
//!
//! ```text
//! sector 0   ... | at 440, signature: u32 | ... | at 446, four entries | 0x55, 0xaa
//! entry      flags: u8 | start in CHS: [u8; 3] | type: u8 | end in CHS: [u8; 3] | first sector: u32 | sectors: u32
//! ```
//!
//! A volume whose count of sectors is all ones goes on to the disk's end, which is then past the reach of such a table.

use crate::block::BLOCK_BYTES;
use core::ops::Range;

/// `genimage.cfg` gives the image this one.
pub const SIGNATURE: u32 = 0x6f76_6170;
/// Where a volume is made. The space before it is for larger images.
pub const VOLUME_FIRST_PAGE: u64 = (64 << 20) / BLOCK_BYTES as u64;

const SECTORS_PER_PAGE: u64 = BLOCK_BYTES as u64 / 512;
const ENTRIES: usize = 446;
const IMAGE_TYPE: u8 = 0x0e;
const IMAGE_FIRST_SECTOR: u64 = 2048;
/// "Data that is no file system".
const VOLUME_TYPE: u8 = 0xda;
const BEYOND_CHS: [u8; 3] = [0xfe, 0xff, 0xff];

type Entry = [u8; 16];

/// A first sector that has been found to be the image's.
pub struct Table<'a>(&'a mut [Entry]);

fn sectors(entry: &Entry) -> Range<u64> {
    let [first, count] = [2, 3].map(|word| u64::from(u32::from_le_bytes(entry.as_chunks().0[word])));
    first..first + count
}

impl<'a> Table<'a> {
    pub fn of(sector: &'a mut [u8; 512]) -> Option<Self> {
        let is_signed = sector[440..444] == SIGNATURE.to_le_bytes() && sector[510..] == [0x55, 0xaa];
        let entries = sector[ENTRIES..510].as_chunks_mut().0;
        (is_signed && entries[0][4] == IMAGE_TYPE && sectors(&entries[0]).start == IMAGE_FIRST_SECTOR)
            .then_some(Self(entries))
    }

    fn volume_entry(&self) -> Option<usize> {
        self.0.iter().position(|it| it[4] == VOLUME_TYPE && sectors(it).start == VOLUME_FIRST_PAGE * SECTORS_PER_PAGE)
    }

    /// From the volume's place up to the next of the other partitions, or the disk's end. It may be empty.
    fn room(&self, disk_pages: u64) -> Range<u64> {
        let others = self.0.iter().enumerate().filter(|&(index, it)| it[4] != 0 && Some(index) != self.volume_entry());
        let later = others.map(|(_, it)| sectors(it)).filter(|other| other.end > VOLUME_FIRST_PAGE * SECTORS_PER_PAGE);
        let end = later.map(|other| other.start / SECTORS_PER_PAGE).fold(disk_pages, u64::min);
        VOLUME_FIRST_PAGE..end.max(VOLUME_FIRST_PAGE)
    }

    /// The volume's pages, as far as the disk has them.
    pub fn volume(&self, disk_pages: u64) -> Option<Range<u64>> {
        let (stated, room) = (sectors(&self.0[self.volume_entry()?]), self.room(disk_pages));
        let is_open_ended = stated.end - stated.start == u64::from(u32::MAX);
        Some(room.start..if is_open_ended { room.end } else { room.end.min(stated.end / SECTORS_PER_PAGE) })
    }

    /// Where a volume could be made, if there is none and the table has an entry for one.
    pub fn free_space(&self, disk_pages: u64) -> Option<Range<u64>> {
        (self.volume_entry().is_none() && self.0.iter().any(|entry| entry[4] == 0)).then(|| self.room(disk_pages))
    }

    /// Enters a volume in the free space, and gives its pages.
    pub fn add_volume(&mut self, disk_pages: u64) -> Option<Range<u64>> {
        let first = (self.free_space(disk_pages)?.start * SECTORS_PER_PAGE) as u32;
        let entry = self.0.iter_mut().find(|entry| entry[4] == 0)?;
        entry[..12]
            .copy_from_slice(&[&[0][..], &BEYOND_CHS, &[VOLUME_TYPE], &BEYOND_CHS, &first.to_le_bytes()].concat());
        self.extend_volume(disk_pages)
    }

    /// Gives the volume all the space that follows it, and gives its pages.
    pub fn extend_volume(&mut self, disk_pages: u64) -> Option<Range<u64>> {
        let room = self.room(disk_pages);
        let count = u32::try_from((room.end - room.start) * SECTORS_PER_PAGE).unwrap_or(u32::MAX);
        self.0[self.volume_entry()?][12..].copy_from_slice(&count.to_le_bytes());
        Some(room)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 256;

    /// The image's table, with other partitions between these MiB.
    fn image(others: &[(u32, u32)]) -> [u8; 512] {
        let mut sector = [0; 512];
        sector[440..444].copy_from_slice(&SIGNATURE.to_le_bytes());
        sector[510..].copy_from_slice(&[0x55, 0xaa]);
        for (index, (start, end)) in [(1, 32)].iter().chain(others).enumerate() {
            let words = [0, if index == 0 { IMAGE_TYPE.into() } else { 0x83 }, start << 11, (end - start) << 11];
            sector[ENTRIES + 16 * index..][..16].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        }
        sector
    }

    #[test]
    fn a_volume_takes_the_free_space_and_grows_only_when_told() {
        let sector = &mut image(&[]);
        let mut table = Table::of(sector).unwrap();
        assert_eq!(table.volume(200 * MIB), None);
        assert_eq!(table.add_volume(200 * MIB), Some(64 * MIB..200 * MIB));
        assert_eq!((table.volume(900 * MIB), table.free_space(900 * MIB)), (Some(64 * MIB..200 * MIB), None));
        for disk_pages in [900 * MIB, 10 << 28] {
            table.extend_volume(disk_pages);
            assert_eq!(table.volume(disk_pages), Some(64 * MIB..disk_pages));
        }
    }

    #[test]
    fn no_other_partition_is_overlapped() {
        let room = |others: &[_]| Table::of(&mut image(others)).unwrap().add_volume(900 * MIB).map(|it| it.end / MIB);
        assert_eq!(room(&[(32, 64), (500, 600)]), Some(500));
        assert_eq!(room(&[(32, 65)]), Some(64));
        assert_eq!(room(&[(300, 400), (400, 500), (500, 600)]), None);
    }

    #[test]
    fn another_table_is_not_the_images() {
        for at in [440, 450, 455, 510] {
            let mut sector = image(&[]);
            sector[at] ^= 1;
            assert!(Table::of(&mut sector).is_none());
        }
    }
}
