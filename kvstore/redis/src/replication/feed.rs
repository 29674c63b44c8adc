//! What a batch adds to the stream. It is collected while the batch runs, and joins the history as the batch commits.

use super::history::{self, PART_MAX_BYTES, Part};
use super::identity::NOT_WHOLE;
use super::{OFFSET_COUNTER, on_own_behalf, rewrite};
use crate::client::Client;
use crate::locks::Mode;
use crate::prelude::*;
use crate::server::Shared;
use crate::table::Row;
use alloc::boxed::Box;
use alloc::sync::Arc;
use pavo_store::{Lsn, Txn};

pub const READ_ONLY: Error = Error::text("READONLY You can't write against a read only replica.");
const SELECT_FIRST: &[u8] = b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n";

/// One word of a command.
#[derive(Clone, Copy)]
pub enum Word<'a> {
    Bytes(&'a [u8]),
    Number(i64),
    /// The whole of a string, which stays on the volume if it is large.
    Value(&'a Entry),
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
        history::append(&mut self.parts, bytes);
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

    /// Commits the batch, and adds this to the history in the order of the commits.
    pub fn commit(mut self, server: &Shared, client: &mut Client, mut txn: Txn) -> Result<Lsn> {
        if self.bytes == 0 {
            return Ok(txn.commit()?);
        }
        if !self.is_relayed {
            self.select(0);
            if self.commands > 1 {
                self.prepend(b"*1\r\n$5\r\nMULTI\r\n");
                self.raw(b"*1\r\n$4\r\nEXEC\r\n");
            }
            let state = server.replication.state.lock();
            let unsaved = state.identity.as_ref().filter(|_| state.is_unsaved).cloned();
            drop(state);
            if let Some(identity) = unsaved {
                // A former primary may have left another database selected.
                self.prepend(SELECT_FIRST);
                identity.save(&mut txn)?;
            }
        }
        txn.add(OFFSET_COUNTER, self.bytes as i64);
        let lsn = txn.commit_then(&mut |lsn| {
            let mut state = server.replication.state.lock();
            self.parts.drain(..).for_each(|part| state.history.push(part));
            (state.history.lsn, state.is_unsaved, client.offset) = (lsn, false, state.history.end());
            state.replicas.iter().for_each(|replica| replica.peer.wake());
        })?;
        history::trim(server);
        Ok(lsn)
    }
}

impl Call<'_> {
    /// Whether this batch's writes are to be put into words for replicas.
    pub(crate) fn feeds(&self) -> bool {
        self.server.replication.is_involved() && !self.server.replication.is_replica() && !self.client.is_loading
    }

    pub(crate) fn feed(&mut self, words: &[Word]) -> Result {
        let mut feed = self.client.feed.take().unwrap_or_default();
        let result = self.add_to(&mut feed, words);
        self.client.feed = Some(feed);
        result
    }

    fn add_to(&mut self, feed: &mut Feed, words: &[Word]) -> Result {
        let in_memory = |word: &Word| match word {
            Word::Bytes(bytes) => bytes.len() + 16,
            Word::Number(_) => 32,
            Word::Value(entry) => entry.record.body_len() + blob::len(entry) / 64,
        };
        self.charge(words.iter().map(in_memory).sum())?;
        feed.select(self.client.db);
        feed.commands += 1;
        feed.header(b"*", words.len());
        for word in words {
            match *word {
                Word::Bytes(bytes) => feed.bulk(bytes),
                Word::Number(number) => feed.bulk(&Digits::new(number)),
                Word::Value(entry) if entry.id.is_none() => feed.bulk(&self.body(&entry.record)?),
                Word::Value(entry) => {
                    feed.header(b"$", blob::len(entry));
                    for piece in blob::pieces(self, entry, 0..blob::len(entry))? {
                        let body = piece.body.map(Arc::new);
                        for start in piece.part.clone().step_by(PART_MAX_BYTES) {
                            let part = start..piece.part.end.min(start + PART_MAX_BYTES);
                            feed.bytes += part.len() as u64;
                            feed.parts.push(Part::Stored(body.clone(), part));
                        }
                    }
                    feed.raw(b"\r\n");
                }
            }
        }
        Ok(())
    }

    /// A replica goes by its primary's word, not by the clock. So when a write finds a key expired, it hears of that first.
    #[cold]
    pub(crate) fn feed_expiry(&mut self, key: &[u8]) -> Result {
        if self.is_writing && self.feeds() { self.feed(&[Word::Bytes(b"DEL"), Word::Bytes(key)]) } else { Ok(()) }
    }
}

/// Runs a command that reads or may write, on a replica or while there is a stream.
#[inline(never)]
pub fn run(c: &mut Call, row: &Row, a: Args) -> Result {
    if c.server.replication.is_replica() && row.has(WRITE) && !c.client.follows_primary {
        return Err(READ_ONLY);
    }
    if c.server.replication.lacks_data() && row.has(READ | WRITE) && c.client.snapshot.is_none() {
        return Err(NOT_WHOLE);
    }
    if !row.has(WRITE | MAY_WRITE) || row.has(SCRIPT) || !c.feeds() || c.client.snapshot.is_some() {
        return row.run_handler(c, a);
    }
    let (writes, reply_start) = (c.txn.writes_made(), c.out.bytes().len());
    let has_uploads = !c.client.uploads.is_empty();
    row.run_handler(c, a)?;
    let is_outside_batch = row.name.starts_with("function|") || row.name.ends_with("publish");
    if c.txn.writes_made() == writes && !is_outside_batch || c.out.overflowed() {
        return Ok(());
    }
    rewrite::feed(c, row, a, reply_start, has_uploads)
}

/// Adds a command that changes no data to the stream. If the volume takes no writes, it is left out.
pub fn announce(server: &Arc<Shared>, words: &[&[u8]]) {
    let words: Vec<_> = words.iter().map(|word| Word::Bytes(word)).collect();
    let _ = on_own_behalf(server, Mode::Shared, |c| if c.feeds() { c.feed(&words) } else { Ok(()) });
}
