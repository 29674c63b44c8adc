//! The fiber that hands log blocks to the volume and makes them durable.
//!
//! One flush is in flight at a time. Batches that arrive meanwhile share the next: that is the group commit.
//! Each flush is followed by a write of the witness, which nobody waits for but the next flush.
//!
//! - Blocks reach the volume in the log's order, and each stays queued until it has.
//! - The durable mark only rises, and never past the last batch. Once the store has ended, it stays where it is.

use crate::address::Lsn;
use crate::class;
use crate::error::{Error, Result};
use crate::limits::WITNESS_FLUSH_AFTER_MS;
use crate::log::Witness;
use crate::store::{State, Store};
use core::sync::atomic::Ordering;
use core::time::Duration;
use pavo_api::{DeviceError, runtime};

/// With nobody waiting, blocks go to the volume in groups of this many.
const EAGER_BLOCKS: usize = 32;

#[derive(Default)]
pub(crate) struct Flushes {
    /// The highest LSN that somebody waits for.
    wanted: Lsn,
    /// How many flushes have begun, and the last batch that the newest covers.
    begun: usize,
    covered: Lsn,
    /// How many of the witness's blocks are to be written.
    witnesses_owed: u8,
    /// The flusher has been woken for the queued blocks since it last looked at them.
    is_nudged: bool,
}

/// What the flusher does at once.
struct Round {
    blocks: usize,
    witnesses: u8,
    flush: Option<Flush>,
}

/// A flush that has begun.
#[derive(Clone, Copy)]
struct Flush {
    number: usize,
    covered: Lsn,
}

impl Store {
    /// Returns once the batch `lsn`, and so every earlier one, would survive a power cut.
    #[inline]
    pub fn wait_durable(&self, lsn: Lsn) -> Result<()> {
        if self.durable_lsn() >= lsn { Ok(()) } else { self.wait_for_flush(lsn) }
    }

    fn wait_for_flush(&self, lsn: Lsn) -> Result<()> {
        let mut state = self.state.lock();
        let lsn = lsn.min(state.last_lsn);
        let is_flusher_told = state.flushes.wanted > state.tail.mark;
        let flushes = &mut state.flushes;
        flushes.wanted = flushes.wanted.max(lsn);
        let number = flushes.begun + usize::from(lsn > flushes.covered);
        drop(state);
        if !is_flusher_told {
            self.log_work.wake_all();
        }
        let is_over = || self.durable_lsn() >= lsn || self.has_ended.load(Ordering::Acquire);
        self.flushed[number % 2].wait(|| is_over().then_some(()));
        if self.durable_lsn() >= lsn { Ok(()) } else { self.state.lock().ended.clone().map_or(Ok(()), Err) }
    }

    #[inline]
    pub(crate) fn nudge_flusher(&self, state: &mut State) {
        if state.tail.queued.len() >= EAGER_BLOCKS && !state.flushes.is_nudged {
            state.flushes.is_nudged = true;
            self.log_work.wake_all();
        }
    }

    /// Has both of the witness's blocks written again.
    pub(crate) fn renew_witness(&self) {
        self.state.lock().flushes.witnesses_owed = 2;
        self.log_work.wake_all();
    }

    pub(crate) fn run_flusher(&self, mut witness: Witness) {
        let next_round = || {
            let mut state = self.state.lock();
            if state.ended.is_some() {
                return Some(None);
            }
            state.flushes.is_nudged = false;
            let flush = (state.flushes.wanted > state.tail.mark).then(|| {
                state.tail.cut();
                (state.flushes.begun, state.flushes.covered) = (state.flushes.begun + 1, state.last_lsn);
                Flush { number: state.flushes.begun, covered: state.last_lsn }
            });
            let (blocks, witnesses) = (state.tail.queued.len(), core::mem::take(&mut state.flushes.witnesses_owed));
            (flush.is_some() || blocks >= EAGER_BLOCKS || witnesses > 0).then_some(Some(Round {
                blocks,
                witnesses,
                flush,
            }))
        };
        let mut flush_witness_at = None;
        loop {
            let result = match self.log_work.wait_until(flush_witness_at, next_round) {
                Some(None) => return,
                Some(Some(round)) => {
                    if round.witnesses > 0 || round.flush.is_some() {
                        let later = || runtime().now() + Duration::from_millis(WITNESS_FLUSH_AFTER_MS);
                        flush_witness_at = round.flush.is_none().then(later);
                    }
                    self.write_out(round, &mut witness)
                }
                None => {
                    flush_witness_at = None;
                    witness.flush(&self.mapping)
                }
            };
            if let Err(error) = result {
                self.end(Error::ReadOnly(error));
            }
        }
    }

    fn write_out(&self, Round { blocks, witnesses, flush }: Round, witness: &mut Witness) -> Result<(), DeviceError> {
        for _ in 0..blocks {
            let block = self.state.lock().tail.queued[0].clone();
            let payload = block.payload.first_chunk().expect("a queued block is padded");
            self.mapping.put(block.link.page(), class::LOG, payload)?;
            if let Some(advice) = block.advice {
                self.mapping.advise(block.link.page(), advice);
            }
            self.unwritten.pass(block.link);
            let written = self.state.lock().tail.queued.pop_front();
            assert!(written.is_some_and(|it| it.link == block.link), "only the flusher takes queued blocks");
        }
        self.room.wake_all();
        (0..witnesses).try_for_each(|_| witness.write(&self.mapping, self.durable_lsn()))?;
        if let Some(Flush { number, covered }) = flush {
            self.mapping.sync()?;
            let mut state = self.state.lock();
            // Once the store has failed, L0 is wound back to the mark, which must then stay where it is.
            if state.ended.is_none() {
                assert!(
                    state.tail.mark < covered && covered <= state.last_lsn,
                    "a flush covers {covered:?} out of turn"
                );
                state.tail.mark = covered;
                state.flushes.witnesses_owed = state.flushes.witnesses_owed.max(1);
                self.durable.store(covered.0, Ordering::Release);
            }
            drop(state);
            self.flushed[number % 2].wake_all();
        }
        Ok(())
    }
}
