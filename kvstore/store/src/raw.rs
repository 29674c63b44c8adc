//! Reads a segment from the device, past the cache.
//!
//! Recovery and the collector pass over blocks that are dead or were never written. Those must neither push live
//! pages out of the cache nor count as damage.

use crate::address::{Geometry, Link, SegmentId, stamp_of};
use crate::class;
use crate::error::Error;
use crate::insist::insist;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::block::{self, BLOCK_BYTES, Block, Payload};
use pavo_api::{Class, Mapping, PageNo, ReadError};

const CHUNK_PAGES: u32 = 128;
const ATTEMPTS: usize = 3;

pub(crate) struct RawReader<'a> {
    mapping: &'a Mapping,
    geometry: Geometry,
    ahead_pages: u32,
    first: PageNo,
    buffer: Vec<u8>,
}

impl<'a> RawReader<'a> {
    pub fn new(mapping: &'a Mapping, geometry: Geometry) -> Self {
        Self { mapping, geometry, ahead_pages: CHUNK_PAGES, first: PageNo(0), buffer: Vec::new() }
    }

    pub fn limit_read_ahead(&mut self, pages: u32) {
        self.ahead_pages = pages.min(CHUNK_PAGES);
    }

    /// The block, or `None` if it does not verify or is unreadable for good. Reads ahead within the segment.
    pub fn block(&mut self, segment: SegmentId, index: u32) -> Result<Option<(Class, &Payload)>, Error> {
        let page = self.geometry.page(segment, index);
        if page.0 >= self.mapping.pages() {
            return Err(ReadError::OutOfRange(page).into());
        }
        if !(self.first..self.first.plus((self.buffer.len() / BLOCK_BYTES) as u64)).contains(&page) {
            self.fill(page, self.ahead_pages.min(self.geometry.segment_pages() - index))?;
        }
        let at = (page.0 - self.first.0) as usize * BLOCK_BYTES;
        let block: &Block = self.buffer[at..].first_chunk().expect("the buffer holds the page");
        Ok(block::verify(block, page).map(|class| (class, block::payload(block))))
    }

    fn fill(&mut self, page: PageNo, pages: u32) -> Result<(), Error> {
        self.first = page;
        self.buffer.resize(pages as usize * BLOCK_BYTES, 0);
        if self.mapping.read_raw(page, &mut self.buffer).is_ok() {
            return Ok(());
        }
        // The failure may belong to another block of the chunk.
        self.buffer.truncate(BLOCK_BYTES);
        let mapping = self.mapping;
        let read = || mapping.read_raw(page, &mut self.buffer).map_err(|error| ReadError::Device(page, error).into());
        if insist(mapping, read).inspect_err(|_| self.buffer.clear())?.is_err() {
            self.buffer.fill(0);
        }
        Ok(())
    }
}

/// [`pavo_api::Volume::read_raw`], tried a few times.
pub(crate) fn read_patiently(mapping: &Mapping, page: PageNo, blocks: &mut [u8]) -> Result<(), pavo_api::DeviceError> {
    (1..ATTEMPTS).fold(mapping.read_raw(page, blocks), |result, _| result.or_else(|_| mapping.read_raw(page, blocks)))
}

/// One block, which must be the one that `link` means.
pub(crate) fn read_linked(mapping: &Mapping, link: Link, class: Class) -> Result<Vec<u8>, Error> {
    read_linked_run(mapping, link, 1, class)
}

/// The same for that block and those that follow.
pub(crate) fn read_linked_run(mapping: &Mapping, first: Link, count: u64, class: Class) -> Result<Vec<u8>, Error> {
    if first.page().0 + count > mapping.pages() {
        return Err(ReadError::OutOfRange(first.page().plus(count - 1)).into());
    }
    let mut bytes = vec![0; count as usize * BLOCK_BYTES];
    let is_read = count > 1 && mapping.read_raw(first.page(), &mut bytes).is_ok();
    for (block, link) in bytes.as_chunks_mut().0.iter_mut().zip((0..).map(|index| first.plus(index))) {
        let page = link.page();
        if !is_read {
            read_patiently(mapping, page, block).map_err(|error| ReadError::Device(page, error))?;
        }
        let found = block::verify(block, page).ok_or(ReadError::Checksum(page))?;
        if !class::are_alike(found, class) || stamp_of(block::payload(block)) != link.stamp() {
            return Err(link.damaged("it is not the block that was written there"));
        }
    }
    Ok(bytes)
}
