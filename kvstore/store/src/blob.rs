//! A byte string of the store's own, such as the manifest, written twice so that one damaged block costs nothing.
//!
//! ```text
//! block:      stamp u16 | part of the string
//! reference:  length | extents | extents * (link u64, pages)
//! ```
//!
//! The extents hold all the blocks of the first copy, then all those of the second.

use crate::address::{Link, STAMP_BYTES};
use crate::class;
use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};
use crate::raw::read_linked;
use alloc::vec::Vec;
use pavo_api::block::PAYLOAD_BYTES;
use pavo_api::{Mapping, PageNo};

const PART_BYTES: usize = PAYLOAD_BYTES - STAMP_BYTES;

#[derive(Clone, Debug, Default)]
pub(crate) struct Blob {
    len: usize,
    extents: Vec<(Link, u32)>,
}

impl Blob {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.length(self.len);
        out.length(self.extents.len());
        for &(link, pages) in &self.extents {
            out.u64(link.0);
            out.varint(pages.into());
        }
    }

    pub fn decode(from: &mut Reader<'_>) -> Option<Self> {
        let (len, count) = (from.length()?, from.length()?);
        let extents = (0..count).map(|_| Some((Link(from.u64()?), from.varint()? as u32))).collect::<Option<_>>()?;
        Some(Self { len, extents }).filter(|blob| blob.pages() == 2 * len.div_ceil(PART_BYTES) as u64)
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn pages(&self) -> u64 {
        self.extents.iter().map(|&(_, pages)| u64::from(pages)).sum()
    }

    pub fn links(&self) -> impl Iterator<Item = Link> {
        self.extents.iter().flat_map(|&(link, pages)| (0..pages).map(move |page| link.plus(page.into())))
    }

    /// `fresh_page` is told which copy the page is for, 0 or 1.
    pub fn write(mapping: &Mapping, bytes: &[u8], mut fresh_page: impl FnMut(usize) -> Result<Link>) -> Result<Self> {
        let mut blob = Self { len: bytes.len(), extents: Vec::new() };
        for (copy, part) in (0..2).flat_map(|copy| bytes.chunks(PART_BYTES).map(move |part| (copy, part))) {
            let link = fresh_page(copy)?;
            let mut payload = [0; PAYLOAD_BYTES];
            payload[..STAMP_BYTES].copy_from_slice(&link.stamp().to_le_bytes());
            payload[STAMP_BYTES..][..part.len()].copy_from_slice(part);
            mapping.put(link.page(), class::META, &payload).map_err(Error::ReadOnly)?;
            mapping.release(link.page());
            match blob.extents.last_mut() {
                Some((first, pages)) if first.plus((*pages).into()) == link => *pages += 1,
                _ => blob.extents.push((link, 1)),
            }
        }
        Ok(blob)
    }

    /// Reads each block from whichever copy has it whole.
    pub fn read(&self, mapping: &Mapping) -> Result<Vec<u8>> {
        let links: Vec<Link> = self.links().collect();
        let (first, second) = links.split_at(links.len() / 2);
        let mut bytes = Vec::with_capacity(self.len);
        for (&first, &second) in first.iter().zip(second) {
            let block =
                read_linked(mapping, first, class::META).or_else(|_| read_linked(mapping, second, class::META))?;
            bytes.extend_from_slice(&block[STAMP_BYTES..][..PART_BYTES.min(self.len - bytes.len())]);
        }
        Ok(bytes)
    }

    fn first_copy(&self) -> impl Iterator<Item = Link> {
        self.links().take(self.len.div_ceil(PART_BYTES))
    }

    pub fn prefetch(&self, mapping: &Mapping) {
        self.first_copy().for_each(|link| mapping.prefetch(link.page(), 1));
    }

    /// As [`Self::read`], after [`Self::prefetch`].
    pub fn read_prefetched(&self, mapping: &Mapping) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.len + PART_BYTES);
        for link in self.first_copy() {
            let Ok(part) = link.read(mapping, |payload| Some(payload[STAMP_BYTES..].to_vec())) else {
                return self.read(mapping);
            };
            bytes.extend(part);
            mapping.release(link.page());
        }
        bytes.truncate(self.len);
        Ok(bytes)
    }

    /// What is wrong with each bad block of either copy.
    pub fn faults(&self, mapping: &Mapping) -> impl Iterator<Item = Error> {
        self.links().filter_map(|link| read_linked(mapping, link, class::META).err())
    }

    pub fn malformed(&self) -> Error {
        let page = self.extents.first().map_or(PageNo(0), |(link, _)| link.page());
        Error::Damaged { page, what: "the metadata that starts there is malformed" }
    }
}
