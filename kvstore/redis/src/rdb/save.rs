//! Writing a key's value, in the plain encodings. Redis packs a small one again as it loads it.

use super::format::{HASH, LIST, SET, STREAM_2, STRING, ZSET_2};
use super::listpack::Form;
use super::stream;
use crate::collections::{Collection, List, SortedSet, Table, Walk, grow, open_entry};
use crate::prelude::*;

const FLUSH_BYTES: usize = 64 << 10;

type Sink<'s> = &'s mut dyn FnMut(&[u8]) -> Result;

/// A buffer that is charged to the client. With a sink it stays small.
#[derive(Default)]
pub struct Writer<'s> {
    pub bytes: Vec<u8>,
    /// The form that the reader is believed to take.
    pub listpack_form: Form,
    sink: Option<Sink<'s>>,
}

impl<'s> Writer<'s> {
    pub fn to(sink: Sink<'s>) -> Self {
        Self { bytes: Vec::with_capacity(2 * FLUSH_BYTES), sink: Some(sink), ..Self::default() }
    }

    pub fn flush(&mut self) -> Result {
        self.sink.as_mut().map_or(Ok(()), |sink| sink(&self.bytes).map(|()| self.bytes.clear()))
    }

    fn flush_if_full(&mut self) -> Result {
        if self.bytes.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn raw(&mut self, c: &mut Call, parts: &[&[u8]]) -> Result {
        for piece in parts.iter().flat_map(|part| part.chunks(FLUSH_BYTES)) {
            grow(c, &mut self.bytes, piece.len())?;
            self.bytes.extend_from_slice(piece);
            self.flush_if_full()?;
        }
        Ok(())
    }

    pub fn lengths<const N: usize>(&mut self, c: &mut Call, lengths: [u64; N]) -> Result {
        lengths.into_iter().try_for_each(|length| match length {
            ..0x40 => self.raw(c, &[&[length as u8]]),
            0x40..0x4000 => self.raw(c, &[&(0x4000 | length as u16).to_be_bytes()]),
            0x4000..=0xffff_ffff => self.raw(c, &[&[0x80], &(length as u32).to_be_bytes()]),
            _ => self.raw(c, &[&[0x81], &length.to_be_bytes()]),
        })
    }

    /// Writes the parts as one string.
    pub fn string(&mut self, c: &mut Call, parts: &[&[u8]]) -> Result {
        self.lengths(c, [parts.iter().map(|part| part.len() as u64).sum()])?;
        self.raw(c, parts)
    }

    fn table<const IS_SET: bool>(&mut self, c: &mut Call, entry: &Entry) -> Result {
        let table: Table<IS_SET> = open_entry(c, entry)?;
        self.lengths(c, [table.len()])?;
        let mut names = table.names(c, !IS_SET)?;
        while let Some((name, value)) = names.next(c, &table)? {
            self.string(c, &[name])?;
            if !IS_SET {
                self.string(c, &[value])?;
            }
        }
        Ok(())
    }

    /// Writes what follows the byte that [`format_of`] gives.
    pub fn value(&mut self, c: &mut Call, entry: &Entry) -> Result {
        match entry.kind {
            Kind::String => {
                let len = blob::len(entry);
                self.lengths(c, [len as u64])?;
                let step = if self.sink.is_some() { FLUSH_BYTES } else { len.max(1) };
                for start in (0..len).step_by(step) {
                    // The spare bytes are for a payload's version and checksum.
                    grow(c, &mut self.bytes, step.min(len) + if self.sink.is_some() { 0 } else { 16 })?;
                    blob::read(c, entry, start..len.min(start + step), &mut self.bytes)?;
                    self.flush_if_full()?;
                }
            }
            Kind::List => {
                let mut list: List = open_entry(c, entry)?;
                self.lengths(c, [list.len()])?;
                let mut walk = Walk::new(0..list.len(), false);
                while let Some((element, _)) = walk.next(c, &mut list)? {
                    self.string(c, &[element])?;
                }
            }
            Kind::SortedSet => {
                let mut set: SortedSet = open_entry(c, entry)?;
                self.lengths(c, [set.len()])?;
                let mut walk = Walk::new(0..set.len(), false);
                while let Some((member, score)) = walk.next_member(c, &mut set)? {
                    self.string(c, &[member])?;
                    self.raw(c, &[&score.to_le_bytes()])?;
                }
            }
            Kind::Set => self.table::<true>(c, entry)?,
            Kind::Hash => self.table::<false>(c, entry)?,
            Kind::Stream => open_entry(c, entry).and_then(|mut it| stream::write(c, &mut it, self))?,
        }
        Ok(())
    }
}

pub fn format_of(kind: Kind) -> u8 {
    match kind {
        Kind::String => STRING,
        Kind::List => LIST,
        Kind::Set => SET,
        Kind::SortedSet => ZSET_2,
        Kind::Hash => HASH,
        Kind::Stream => STREAM_2,
    }
}
