//! A place that could hold the volume: what it holds, and making a partition of it. This runs before there is a cache.

use alloc::boxed::Box;
use alloc::string::String;
use core::ops::Range;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::partition::{Table, VOLUME_FIRST_PAGE};
use pavo_api::{DeviceError, PageNo, log};
use pavo_cache::limits::TRANSFER_MAX_PAGES;
use pavo_cache::{Command, Frame, Tag};
use pavo_drivers::disk::{Disk, StartError};
use pavo_drivers::dma::Dma;
use pavo_drivers::partition::Partition;
use pavo_store::Contents;
use pavo_store::limits::VOLUME_MIN_BYTES;

const MIB_PAGES: u64 = (1 << 20) / BLOCK_BYTES as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    WholeDisk,
    Partition,
    /// On the disk that the image booted from.
    FreeSpace,
}

pub struct Candidate {
    pub disk: usize,
    namespace: u32,
    pub name: String,
    pub place: Place,
    pub pages: Range<u64>,
}

/// Runs one command at a time, and holds the core meanwhile.
struct Io<'a> {
    disk: &'a mut dyn Disk,
    buffer: Dma,
}

impl<'a> Io<'a> {
    fn new(disk: &'a mut dyn Disk, namespace: u32) -> Result<Self, StartError> {
        disk.select(namespace)?;
        Ok(Self { disk, buffer: Dma::new(TRANSFER_MAX_PAGES * BLOCK_BYTES)? })
    }

    fn run(&mut self, command: Command<'_>) -> Result<(), DeviceError> {
        self.disk.submit(Tag(0), command).expect("an idle device takes a command");
        self.disk.ring();
        let completion = core::iter::repeat_with(|| self.disk.complete()).flatten().next();
        // The poll that finds nothing is the one that acknowledges.
        self.disk.complete();
        completion.expect("every command completes").result
    }

    fn transfer(&mut self, first: u64, blocks: &mut [u8], is_write: bool) -> Result<(), DeviceError> {
        let frames: [Frame; TRANSFER_MAX_PAGES] =
            core::array::from_fn(|index| Frame((self.buffer.physical(0).0 / BLOCK_BYTES as u64) as u32 + index as u32));
        let most = self.disk.info().transfer_max_pages.min(TRANSFER_MAX_PAGES);
        for (first, part) in (first..).step_by(most).map(PageNo).zip(blocks.chunks_mut(most * BLOCK_BYTES)) {
            let (frames, buffer) = (&frames[..part.len() / BLOCK_BYTES], self.buffer.at::<u8>(0).as_ptr());
            // SAFETY: the part is no longer than the buffer, which the device has only while a command runs.
            unsafe {
                if is_write {
                    buffer.copy_from_nonoverlapping(part.as_ptr(), part.len());
                    self.run(Command::Write { first, frames })?;
                } else {
                    self.run(Command::Read { first, frames })?;
                    buffer.copy_to_nonoverlapping(part.as_mut_ptr(), part.len());
                }
            }
        }
        Ok(())
    }

    fn contents(&mut self, pages: &Range<u64>) -> Result<Contents, DeviceError> {
        pavo_store::probe_device(pages.end - pages.start, &mut |first, blocks| {
            self.transfer(pages.start + first.0, blocks, false)
        })
    }
}

fn table_in(block: &mut [u8; BLOCK_BYTES]) -> Option<Table<'_>> {
    Table::of(block.first_chunk_mut()?)
}

impl Candidate {
    /// `None` if it is the image's disk and has no room. `has_booted_image` says that the image was booted from its own table.
    pub fn find(
        disk: &mut dyn Disk,
        (index, namespace): (usize, u32),
        has_booted_image: bool,
    ) -> Result<Option<Self>, StartError> {
        let (mut io, mut block) = (Io::new(disk, namespace)?, [0; BLOCK_BYTES]);
        let (name, disk_pages) = (io.disk.info().serial, io.disk.pages());
        // A volume may have lost its first block, and still be opened.
        let table =
            (disk_pages > 0 && io.transfer(0, &mut block, false).is_ok()).then(|| table_in(&mut block)).flatten();
        let (place, pages) = match table.map(|table| (table.volume(disk_pages), table.free_space(disk_pages))) {
            Some((Some(pages), _)) => (Place::Partition, pages),
            Some((None, free)) if has_booted_image => (Place::FreeSpace, free.unwrap_or(0..0)),
            _ => (Place::WholeDisk, 0..disk_pages),
        };
        if place == Place::FreeSpace && (pages.end - pages.start) * (BLOCK_BYTES as u64) < VOLUME_MIN_BYTES {
            let least = VOLUME_FIRST_PAGE / MIB_PAGES + (VOLUME_MIN_BYTES >> 20);
            log!(
                "device {name} holds the image and has no room for a volume, which needs a disk of {least} MiB or more"
            );
            return Ok(None);
        }
        Ok(Some(Self { disk: index, namespace, name, place, pages }))
    }

    pub fn mebibytes(&self) -> u64 {
        (self.pages.end - self.pages.start) / MIB_PAGES
    }

    pub fn inspect(&self, disk: &mut dyn Disk) -> Result<Contents, StartError> {
        Ok(Io::new(disk, self.namespace)?.contents(&self.pages)?)
    }

    /// Gives the device that is only this place.
    pub fn open(&self, mut disk: Box<dyn Disk>) -> Result<Box<dyn Disk>, StartError> {
        let mut io = Io::new(&mut *disk, self.namespace)?;
        if self.place == Place::FreeSpace {
            self.make_partition(&mut io)?;
        }
        Ok(if self.place == Place::WholeDisk { disk } else { Box::new(Partition::new(disk, self.pages.clone())?) })
    }

    /// Writing a new image over the disk takes the volume out of the table, so one that is there is kept. Other space
    /// is made blank before the table names it, or a power cut could leave a partition that looks foreign.
    fn make_partition(&self, io: &mut Io<'_>) -> Result<(), StartError> {
        let (Self { name, pages, .. }, mut block) = (self, [0; BLOCK_BYTES]);
        let contents = io.contents(pages)?;
        if contents == Contents::Foreign {
            let zeros = &mut alloc::vec![0; 1 << 20];
            [pages.start, pages.end - MIB_PAGES].into_iter().try_for_each(|first| io.transfer(first, zeros, true))?;
            io.run(Command::Flush)?;
        }
        io.transfer(0, &mut block, false)?;
        let added = table_in(&mut block).and_then(|mut table| table.add_volume(io.disk.pages()));
        added.filter(|added| added == pages).ok_or(StartError::Unsupported("has changed meanwhile"))?;
        io.transfer(0, &mut block, true)?;
        io.run(Command::Flush)?;
        let what = if matches!(contents, Contents::Blank | Contents::Foreign) {
            "for the volume"
        } else {
            "for the volume that was there"
        };
        log!("made a partition of {} MiB {what}, in the free space of the boot disk, {name}", self.mebibytes());
        Ok(())
    }
}
