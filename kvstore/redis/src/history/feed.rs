//! What a batch adds to the stream. It is collected while the batch runs, and joins the history as the batch commits.

use super::{PART_MAX_BYTES, Part, Replication, append};
use crate::prelude::*;
use alloc::boxed::Box;
use alloc::sync::Arc;
use pavo_data::codec::OFFSET_COUNTER;
use pavo_data::types::string;
use pavo_store::{Held, Lsn, Txn};

const SELECT_FIRST: &[u8] = b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n";

#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Bytes(&'a [u8]),
    Number(i64),
    /// The whole of a string, which stays on the volume if it is large.
    Value(&'a Entry),
    /// Of an argument that is on the volume, and stays there.
    Chunks(&'a [Arc<Held>]),
}

#[derive(Default)]
pub struct Feed {
    parts: Vec<Part>,
    bytes: u64,
    commands: usize,
    db: usize,
    /// It repeats what this replica's primary sent, byte for byte.
    is_relayed: bool,
}

/// How far a feed had got.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    bytes: u64,
    commands: usize,
    db: usize,
}

impl Feed {
    pub fn relayed(parts: Vec<Part>) -> Box<Self> {
        let bytes = parts.iter().map(|part| part.len() as u64).sum();
        Box::new(Self { parts, bytes, is_relayed: true, ..Self::default() })
    }

    pub fn mark(&self) -> Mark {
        Mark { bytes: self.bytes, commands: self.commands, db: self.db }
    }

    pub fn rewind(&mut self, mark: Mark) {
        (self.commands, self.db) = (mark.commands, mark.db);
        while self.bytes > mark.bytes {
            let excess = (self.bytes - mark.bytes) as usize;
            match self.parts.last_mut() {
                Some(Part::Bytes(last)) if last.len() > excess => {
                    last.truncate(last.len() - excess);
                    self.bytes = mark.bytes;
                }
                _ => self.bytes -= self.parts.pop().map_or(self.bytes, |part| part.len() as u64),
            }
        }
    }

    fn raw(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        append(&mut self.parts, bytes);
    }

    fn header(&mut self, kind: &[u8], len: usize) {
        [kind, &Digits::new(len as i64), b"\r\n"].iter().for_each(|part| self.raw(part));
    }

    fn bulk(&mut self, bytes: &[u8]) {
        self.header(b"$", bytes.len());
        self.raw(bytes);
        self.raw(b"\r\n");
    }

    fn plain<'w>(&mut self, words: impl ExactSizeIterator<Item = &'w [u8]>) {
        self.header(b"*", words.len());
        words.for_each(|word| self.bulk(word));
    }

    fn select(&mut self, db: usize) {
        if core::mem::replace(&mut self.db, db) != db {
            self.plain([b"SELECT", &*Digits::new(db as i64)].into_iter());
        }
    }

    fn prepend(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.parts.insert(0, Part::Bytes(bytes.to_vec()));
    }

    pub fn add(&mut self, db: &mut Db, words: &[Argument]) -> Result {
        let in_memory = |word: &Argument| match word {
            Argument::Bytes(bytes) => bytes.len() + 16,
            Argument::Number(_) => 32,
            Argument::Chunks(chunks) => 2 * size_of::<Part>() * chunks.len(),
            Argument::Value(entry) => entry.record.body_len() + string::len(entry) / 64,
        };
        db.charge(words.iter().map(in_memory).sum())?;
        self.select(db.selected());
        self.commands += 1;
        self.header(b"*", words.len());
        for word in words {
            match *word {
                Argument::Bytes(bytes) => self.bulk(bytes),
                Argument::Number(number) => self.bulk(&Digits::new(number)),
                Argument::Chunks(chunks) => {
                    let len = chunks.iter().map(|chunk| chunk.len()).sum();
                    self.header(b"$", len);
                    self.bytes += len as u64;
                    self.parts.extend(chunks.iter().map(|chunk| Part::Stored(Some(chunk.clone()), 0..chunk.len())));
                    self.raw(b"\r\n");
                }
                Argument::Value(entry) if entry.id.is_none() => self.bulk(&db.body(&entry.record)?),
                Argument::Value(entry) => {
                    self.header(b"$", string::len(entry));
                    for piece in string::pieces(db, entry, 0..string::len(entry))? {
                        let body = piece.body.map(Arc::new);
                        for start in piece.part.clone().step_by(PART_MAX_BYTES) {
                            let part = start..piece.part.end.min(start + PART_MAX_BYTES);
                            self.bytes += part.len() as u64;
                            self.parts.push(Part::Stored(body.clone(), part));
                        }
                    }
                    self.raw(b"\r\n");
                }
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Commits the batch, and adds this to the history in the order of the commits. Also gives the offset after it.
    pub fn commit(mut self, replication: &Replication, txn: &mut Txn) -> Result<(Lsn, u64)> {
        if !self.is_relayed {
            self.select(0);
            if self.commands > 1 {
                self.prepend(b"*1\r\n$5\r\nMULTI\r\n");
                self.raw(b"*1\r\n$4\r\nEXEC\r\n");
            }
            let state = replication.state.lock();
            let unsaved = state.identity.as_ref().filter(|_| state.is_unsaved).cloned();
            drop(state);
            if let Some(identity) = unsaved {
                // A former primary may have left another database selected.
                self.prepend(SELECT_FIRST);
                identity.save(txn)?;
            }
        }
        txn.add(OFFSET_COUNTER, self.bytes as i64);
        let mut offset = 0;
        let lsn = txn.commit_then(&mut |lsn| {
            let mut state = replication.state.lock();
            self.parts.drain(..).for_each(|part| state.history.push(part));
            (state.history.lsn, state.is_unsaved, offset) = (lsn, false, state.history.end());
            state.replicas.iter().for_each(|replica| replica.peer.wake());
        })?;
        Ok((lsn, offset))
    }
}
