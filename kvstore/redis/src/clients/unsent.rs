//! What must happen to a client's replies before they are sent: a wait for durability, and large strings filled in.

use super::{Charge, Peer};
use alloc::vec::Vec;
use core::ops::Range;
use pavo_data::Error;
use pavo_data::types::string::Piece;
use pavo_resp::Reply;
use pavo_store::{Lsn, Store};

/// Bytes that belong at offset `at` of the replies, and stay on the volume until they are sent.
pub struct Splice {
    pub at: usize,
    pub pieces: Vec<Piece>,
    pub _memory: Charge,
}

/// Output that may be sent only once `lsn` is durable.
struct Hold {
    bytes: Range<usize>,
    lsn: Lsn,
    /// A reply is replaced by an error if that never happens. A message is dropped.
    is_reply: bool,
}

#[derive(Default)]
pub struct Unsent {
    pub splices: Vec<Splice>,
    holds: Vec<Hold>,
    /// Known to be durable.
    durable: Lsn,
    /// The highest LSN of any hold.
    pub needed: Lsn,
    /// If replicas must confirm that too: the term in which the first of the commands ran.
    pub term: Option<u64>,
}

impl Unsent {
    #[inline]
    pub fn hold(&mut self, bytes: Range<usize>, lsn: Lsn, is_reply: bool) {
        if (lsn > self.durable || self.term.is_some() && lsn > Lsn(0)) && !bytes.is_empty() {
            self.needed = self.needed.max(lsn);
            self.holds.push(Hold { bytes, lsn, is_reply });
        }
    }

    /// Takes back the current command's output from offset `len` on.
    pub fn cut(&mut self, out: &mut Reply, len: usize) {
        out.truncate(len);
        self.splices.retain(|splice| splice.at < len);
        while self.holds.pop_if(|hold| hold.bytes.start >= len).is_some() {}
    }

    /// Moves the client's messages to its output.
    #[cold]
    pub fn collect_mail(&mut self, peer: &Peer, out: &mut Reply) {
        let (mail, start) = (peer.take_mail(), out.bytes().len());
        out.raw(&mail.bytes);
        if out.overflowed() {
            peer.kill();
        }
        self.hold(start..out.bytes().len(), mail.lsn, false);
    }

    /// Waits, once, until all of `out` may be sent. `confirm` waits for the replicas, or says how far they have got.
    #[inline]
    pub fn release(
        &mut self,
        (store, syncs_always): (&Store, bool),
        out: &mut Reply,
        confirm: impl FnOnce(Lsn, u64) -> Result<(), (Lsn, Error)>,
    ) {
        let term = self.term.take();
        if self.holds.is_empty() {
            return;
        }
        if syncs_always {
            let flushed = store.wait_durable(self.needed).map_err(|error| (store.durable_lsn(), error.into()));
            let confirmed = term.map_or(Ok(()), |term| confirm(self.needed, term));
            match (flushed, confirmed) {
                (Ok(()), Ok(())) => self.durable = self.needed,
                (_, Err((safe, error))) | (Err((safe, error)), _) => self.withdraw(out, safe, &error),
            }
        }
        self.holds.clear();
        self.needed = Lsn(0);
    }

    #[cold]
    fn withdraw(&mut self, out: &mut Reply, durable: Lsn, error: &Error) {
        for hold in self.holds.iter().rev().filter(|hold| hold.lsn > durable) {
            let Range { start, end } = hold.bytes;
            out.remove(start..end);
            let added = if hold.is_reply { out.insert(start, |out| out.error(&*error.message())) } else { 0 };
            self.splices.retain(|splice| !(start..end).contains(&splice.at));
            for splice in self.splices.iter_mut().filter(|splice| splice.at >= end) {
                splice.at = splice.at + added - (end - start);
            }
        }
    }

    pub fn shrink(&mut self) {
        self.holds.shrink_to_fit();
        self.splices.shrink_to_fit();
    }
}
