//! A key too long for a node, whole, in consecutive blocks.
//!
//! ```text
//! each block:  stamp u16 | its run's label u8 | the key's length u32 in the first block, 0 in the others | part of the key
//! ```
//!
//! The leaf's cell owns the blocks. Index cells for the same key borrow them, and are rewritten whenever it is.

use crate::address::Link;
use crate::class;
use crate::codec::Reader;
use crate::error::{Error, Result};
use crate::limits::KEY_MAX_BYTES;
use crate::raw::read_linked;
use alloc::vec::Vec;
use core::cmp::Ordering;
use pavo_api::Mapping;
use pavo_api::block::{PAYLOAD_BYTES, Payload};

const HEADER_BYTES: usize = 7;
const PART_BYTES: usize = PAYLOAD_BYTES - HEADER_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LongKey {
    pub link: Link,
    pub len: u32,
}

pub(crate) fn pages_for(key_bytes: usize) -> u32 {
    key_bytes.div_ceil(PART_BYTES) as u32
}

impl LongKey {
    pub const ENCODED_BYTES: usize = 12;

    pub fn encode(self) -> [u8; Self::ENCODED_BYTES] {
        let mut bytes = [0; Self::ENCODED_BYTES];
        bytes[..8].copy_from_slice(&self.link.0.to_le_bytes());
        bytes[8..].copy_from_slice(&self.len.to_le_bytes());
        bytes
    }

    pub fn decode(from: &mut Reader<'_>) -> Option<Self> {
        Some(Self { link: Link(from.u64()?), len: from.u32()? }).filter(|key| key.len as usize <= KEY_MAX_BYTES)
    }

    /// The key that starts in this block, if one does, and its run's label.
    pub fn starting_at(link: Link, payload: &Payload) -> Option<(Self, u8)> {
        let len = Reader(&payload[3..]).u32()?;
        (1..=KEY_MAX_BYTES).contains(&(len as usize)).then_some((Self { link, len }, payload[2]))
    }

    pub fn pages(self) -> u32 {
        pages_for(self.len as usize)
    }

    pub fn write(mapping: &Mapping, link: Link, label: u8, key: &[u8]) -> Result<Self> {
        for (index, part) in key.chunks(PART_BYTES).enumerate() {
            let mut payload = [0; PAYLOAD_BYTES];
            payload[..2].copy_from_slice(&link.stamp().to_le_bytes());
            payload[2] = label;
            payload[3..HEADER_BYTES].copy_from_slice(&if index == 0 { key.len() as u32 } else { 0 }.to_le_bytes());
            payload[HEADER_BYTES..][..part.len()].copy_from_slice(part);
            mapping.put(link.page().plus(index as u64), class::LONG_KEY, &payload).map_err(Error::ReadOnly)?;
        }
        Ok(Self { link, len: key.len() as u32 })
    }

    /// Each block's link, and the offset and length of its part.
    fn parts(self) -> impl Iterator<Item = (Link, usize, usize)> {
        let len = self.len as usize;
        (0..len)
            .step_by(PART_BYTES)
            .map(move |at| (self.link.plus((at / PART_BYTES) as u64), at, PART_BYTES.min(len - at)))
    }

    /// The part in a block, if its header fits. That catches most blocks from an earlier use whose stamp is the same.
    fn part_in(self, payload: &Payload, at: usize, len: usize) -> Option<&[u8]> {
        (Reader(&payload[3..]).u32()? == if at == 0 { self.len } else { 0 }).then(|| &payload[HEADER_BYTES..][..len])
    }

    pub fn load(self, mapping: &Mapping, key: &mut Vec<u8>) -> Result<()> {
        mapping.prefetch(self.link.page(), self.pages().into());
        for (link, at, len) in self.parts() {
            link.read(mapping, |payload| {
                key.truncate(at);
                self.part_in(payload, at, len).map(|part| key.extend_from_slice(part))
            })?;
        }
        Ok(())
    }

    /// As [`Self::load`], but past the cache, for a key that may be dead and its blocks reused.
    pub fn load_raw(self, mapping: &Mapping, key: &mut Vec<u8>) -> Result<()> {
        key.clear();
        for (link, _, len) in self.parts() {
            key.extend_from_slice(&read_linked(mapping, link, class::LONG_KEY)?[HEADER_BYTES..][..len]);
        }
        Ok(())
    }

    /// How this key compares with `other`.
    pub fn compare(self, mapping: &Mapping, other: &[u8]) -> Result<Ordering> {
        for (link, at, len) in self.parts() {
            if at == PART_BYTES {
                mapping.prefetch(link.page(), u64::from(self.pages()) - 1);
            }
            let theirs = &other[at.min(other.len())..(at + len).min(other.len())];
            let order = link.read(mapping, |payload| Some(self.part_in(payload, at, len)?.cmp(theirs)))?;
            if order.is_ne() {
                return Ok(order);
            }
        }
        Ok((self.len as usize).cmp(&other.len()))
    }
}
