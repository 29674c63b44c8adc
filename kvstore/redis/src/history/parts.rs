//! The recent part of the stream, shared by all replicas.
//!
//! The last `repl-backlog-size` bytes are kept for partial syncs. What is older is kept only for a replica that has yet
//! to take it, and is moved to the volume, so memory is bounded however long a full sync takes.

use crate::prelude::*;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::ops::Range;
use pavo_api::turn;
use pavo_store::{Held, Lsn};

pub const PART_MAX_BYTES: usize = 64 << 10;
/// Parts go to the volume this many at a time, so that they lie together.
pub const OFFLOADED_TOGETHER: usize = 16;

#[derive(Clone)]
pub enum Part {
    Bytes(Vec<u8>),
    /// Some of a body on the volume, or as many zeros.
    Stored(Option<Arc<Held>>, Range<usize>),
}

impl Part {
    pub fn held(body: Held) -> Self {
        let len = body.len();
        Self::Stored(Some(Arc::new(body)), 0..len)
    }

    pub fn in_memory(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Stored(_, range) => range.len(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<(u64, Self)>() + self.in_memory().map_or(0, <[u8]>::len)
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Bytes(own) => bytes = own,
            Self::Stored(Some(held), range) => held.read(range, &mut bytes)?,
            Self::Stored(None, range) => bytes.resize(range.len(), 0),
        }
        Ok(bytes)
    }
}

pub fn append(parts: &mut Vec<Part>, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        turn::spend(bytes.len().min(PART_MAX_BYTES) + 16);
        match parts.last_mut() {
            Some(Part::Bytes(last)) if last.len() < PART_MAX_BYTES => {
                let (now, later) = bytes.split_at(bytes.len().min(PART_MAX_BYTES - last.len()));
                last.extend_from_slice(now);
                bytes = later;
            }
            _ => parts.push(Part::Bytes(Vec::with_capacity((bytes.len() + 240).min(PART_MAX_BYTES)))),
        }
    }
}

#[derive(Default)]
pub struct History {
    /// Each with the offset of its first byte.
    pub parts: VecDeque<(u64, Part)>,
    pub end: u64,
    pub memory_bytes: usize,
    /// No part before this is still in memory.
    pub offloaded_end: u64,
    /// The batch that added the last part.
    pub lsn: Lsn,
}

impl History {
    pub fn starting_at(offset: u64) -> Self {
        Self { end: offset, ..Self::default() }
    }

    pub fn start(&self) -> u64 {
        self.parts.front().map_or(self.end, |(offset, _)| *offset)
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn push(&mut self, part: Part) {
        let offset = self.end;
        self.end += part.len() as u64;
        match (self.parts.back_mut(), &part) {
            (Some((_, Part::Bytes(last))), Part::Bytes(bytes)) if last.len() + bytes.len() <= PART_MAX_BYTES => {
                last.extend_from_slice(bytes);
                self.memory_bytes += bytes.len();
            }
            _ => {
                self.memory_bytes += part.memory_bytes();
                self.parts.push_back((offset, part));
            }
        }
    }

    /// Gives up a part that ends by `offset`. Dropping it takes the store's lock, which comes before ours.
    pub fn pop_before(&mut self, offset: u64) -> Option<Part> {
        let (_, part) = self.parts.pop_front_if(|(start, part)| *start + part.len() as u64 <= offset)?;
        self.memory_bytes -= part.memory_bytes();
        Some(part)
    }

    pub fn index_of(&self, offset: u64) -> usize {
        self.parts.partition_point(|(start, part)| start + part.len() as u64 <= offset)
    }

    /// The bytes from `offset` to the end of their part, if they are still here and there are any.
    pub fn part_at(&self, offset: u64) -> Option<Part> {
        let (start, part) = self.parts.get(self.index_of(offset))?;
        let skipped = offset.checked_sub(*start)? as usize;
        Some(match part {
            Part::Bytes(bytes) => Part::Bytes(bytes[skipped..].to_vec()),
            Part::Stored(held, range) => Part::Stored(held.clone(), range.start + skipped..range.end),
        })
    }

    /// Whether more than the backlog and a little is in memory.
    pub fn is_heavy(&self, backlog_bytes: usize) -> bool {
        self.memory_bytes > backlog_bytes + OFFLOADED_TOGETHER * PART_MAX_BYTES
    }
}
