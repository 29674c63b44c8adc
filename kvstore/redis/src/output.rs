//! What must happen to a client's replies before they are sent: a wait for durability, and large strings filled in.

use crate::error::Error;
use crate::peer::{Charge, Peer};
use crate::server::Shared;
use alloc::vec::Vec;
use core::ops::Range;
use pavo_resp::Reply;
use pavo_store::{Held, Lsn};

/// Part of a record's body, or as many zeros.
pub struct Piece {
    pub body: Option<Held>,
    pub part: Range<usize>,
}

/// Bytes that belong at offset `at` of the replies, and stay on the volume until they are sent.
pub struct Splice {
    pub at: usize,
    pub pieces: Vec<Piece>,
    pub _memory: Charge,
}

/// Output that may be sent only once `lsn` is durable.
struct Promise {
    bytes: Range<usize>,
    lsn: Lsn,
    /// A reply is replaced by an error if that never happens. A message is dropped.
    is_reply: bool,
}

#[derive(Default)]
pub struct Backlog {
    pub splices: Vec<Splice>,
    promises: Vec<Promise>,
    /// Known to be durable.
    durable: Lsn,
    /// The highest LSN of any promise.
    pub needed: Lsn,
}

impl Backlog {
    #[inline]
    pub fn promise(&mut self, bytes: Range<usize>, lsn: Lsn, is_reply: bool) {
        if lsn > self.durable && !bytes.is_empty() {
            self.needed = self.needed.max(lsn);
            self.promises.push(Promise { bytes, lsn, is_reply });
        }
    }

    /// Takes back the current command's output from offset `len` on.
    pub fn cut(&mut self, out: &mut Reply, len: usize) {
        out.truncate(len);
        self.splices.retain(|splice| splice.at < len);
        while self.promises.pop_if(|promise| promise.bytes.start >= len).is_some() {}
    }

    /// Moves the client's messages to its output.
    #[cold]
    pub fn collect_mail(&mut self, peer: &Peer, out: &mut Reply) {
        let (mail, start) = (peer.take_mail(), out.bytes().len());
        out.raw(&mail.bytes);
        if out.overflowed() {
            peer.kill();
        }
        self.promise(start..out.bytes().len(), mail.lsn, false);
    }

    /// Waits, once, until all of `out` may be sent.
    #[inline]
    pub fn keep_promises(&mut self, server: &Shared, out: &mut Reply) {
        if self.promises.is_empty() {
            return;
        }
        if server.syncs_always() {
            match server.store.wait_durable(self.needed) {
                Ok(()) => self.durable = self.needed,
                Err(error) => self.break_promises(out, server.store.durable_lsn(), &error.into()),
            }
        }
        self.promises.clear();
        self.needed = Lsn(0);
    }

    #[cold]
    fn break_promises(&mut self, out: &mut Reply, durable: Lsn, error: &Error) {
        for promise in self.promises.iter().rev().filter(|promise| promise.lsn > durable) {
            let Range { start, end } = promise.bytes;
            out.remove(start..end);
            let added = if promise.is_reply { out.insert(start, |out| out.error(&*error.message())) } else { 0 };
            self.splices.retain(|splice| !(start..end).contains(&splice.at));
            for splice in self.splices.iter_mut().filter(|splice| splice.at >= end) {
                splice.at = splice.at + added - (end - start);
            }
        }
    }

    pub fn shrink(&mut self) {
        self.promises.shrink_to_fit();
        self.splices.shrink_to_fit();
    }
}
