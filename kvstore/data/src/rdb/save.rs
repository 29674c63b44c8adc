//! Writing a key's value, in the plain encodings. Redis packs a small one again as it loads it.

use super::{Dialect, format, stream};
use crate::prelude::*;
use crate::types::collection::{Collection, Walk, grow, open_entry};
use crate::types::dictionary::{Field, Hash, Set};
use crate::types::list::List;
use crate::types::sorted_set::SortedSet;
use crate::types::string;

const FLUSH_BYTES: usize = 64 << 10;

type Sink<'s> = &'s mut dyn FnMut(&[u8]) -> Result;

/// A buffer that asks before it grows. With a sink it stays small.
#[derive(Default)]
pub struct Writer<'s> {
    pub bytes: Vec<u8>,
    pub dialect: Dialect,
    sink: Option<Sink<'s>>,
}

impl<'s> Writer<'s> {
    pub fn to(sink: Sink<'s>) -> Self {
        Self { bytes: Vec::with_capacity(2 * FLUSH_BYTES), sink: Some(sink), ..Self::default() }
    }

    #[must_use]
    pub fn speaking(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    pub fn flush(&mut self) -> Result {
        self.sink.as_mut().map_or(Ok(()), |sink| sink(&self.bytes).map(|()| self.bytes.clear()))
    }

    fn flush_if_full(&mut self) -> Result {
        if self.bytes.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn raw(&mut self, db: &mut Db, parts: &[&[u8]]) -> Result {
        for piece in parts.iter().flat_map(|part| part.chunks(FLUSH_BYTES)) {
            grow(db, &mut self.bytes, piece.len())?;
            self.bytes.extend_from_slice(piece);
            self.flush_if_full()?;
        }
        Ok(())
    }

    pub fn lengths<const N: usize>(&mut self, db: &mut Db, lengths: [u64; N]) -> Result {
        lengths.into_iter().try_for_each(|length| match length {
            ..0x40 => self.raw(db, &[&[length as u8]]),
            0x40..0x4000 => self.raw(db, &[&(0x4000 | length as u16).to_be_bytes()]),
            0x4000..=0xffff_ffff => self.raw(db, &[&[0x80], &(length as u32).to_be_bytes()]),
            _ => self.raw(db, &[&[0x81], &length.to_be_bytes()]),
        })
    }

    /// Writes the parts as one string.
    pub fn string(&mut self, db: &mut Db, parts: &[&[u8]]) -> Result {
        self.lengths(db, [parts.iter().map(|part| part.len() as u64).sum()])?;
        self.raw(db, parts)
    }

    /// With the fields that have expired, which the reader removes.
    fn hash(&mut self, db: &mut Db, entry: &Entry) -> Result {
        let (hash, format): (Hash, _) = (open_entry(db, entry)?, self.dialect.format_of(entry));
        let base = entry.head().due().unwrap_or(0);
        if format == format::HASH_METADATA {
            self.raw(db, &[&base.to_le_bytes()])?;
        }
        self.lengths(db, [hash.len()])?;
        let mut fields = hash.names(db, true)?.with_expired();
        while let Some(Field { name, value, deadline }) = fields.next_field(db, &hash)? {
            if format == format::HASH_METADATA {
                self.lengths(db, [deadline.map_or(0, |deadline| (deadline - base + 1) as u64)])?;
            }
            self.string(db, &[name])?;
            self.string(db, &[value])?;
            if format == format::HASH_METADATA_PRE_GA {
                self.raw(db, &[&deadline.unwrap_or(-1).to_le_bytes()])?;
            }
        }
        Ok(())
    }

    /// Writes what follows the byte that [`Dialect::format_of`] gives.
    pub fn value(&mut self, db: &mut Db, entry: &Entry) -> Result {
        match entry.kind {
            Kind::String => {
                let len = string::len(entry);
                self.lengths(db, [len as u64])?;
                let step = if self.sink.is_some() { FLUSH_BYTES } else { len.max(1) };
                for start in (0..len).step_by(step) {
                    // The spare bytes are for a payload's version and checksum.
                    grow(db, &mut self.bytes, step.min(len) + if self.sink.is_some() { 0 } else { 16 })?;
                    string::read(db, entry, start..len.min(start + step), &mut self.bytes)?;
                    self.flush_if_full()?;
                }
            }
            Kind::List => {
                let mut list: List = open_entry(db, entry)?;
                self.lengths(db, [list.len()])?;
                let mut walk = Walk::new(0..list.len(), false);
                while let Some((element, _)) = walk.next(db, &mut list)? {
                    self.string(db, &[element])?;
                }
            }
            Kind::SortedSet => {
                let mut set: SortedSet = open_entry(db, entry)?;
                self.lengths(db, [set.len()])?;
                let mut walk = Walk::new(0..set.len(), false);
                while let Some((member, score)) = walk.next_member(db, &mut set)? {
                    self.string(db, &[member])?;
                    self.raw(db, &[&score.to_le_bytes()])?;
                }
            }
            Kind::Set => {
                let set: Set = open_entry(db, entry)?;
                self.lengths(db, [set.len()])?;
                let mut members = set.names(db, false)?;
                while let Some((member, _)) = members.next(db, &set)? {
                    self.string(db, &[member])?;
                }
            }
            Kind::Hash => self.hash(db, entry)?,
            Kind::Stream => {
                let (mut stream, format) = (open_entry(db, entry)?, self.dialect.format_of(entry));
                stream::write(db, &mut stream, format, self)?;
            }
        }
        Ok(())
    }
}
