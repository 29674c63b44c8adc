//! The fiber that hands log blocks to the volume and makes them durable.
//!
//! One flush is in flight at a time. Batches that arrive meanwhile share the next: that is the group commit.

use crate::address::Lsn;
use crate::class;
use crate::error::{Error, Result};
use crate::store::Store;
use core::sync::atomic::Ordering;
use pavo_api::DeviceError;

/// With nobody waiting, blocks go to the volume in groups of this many.
const EAGER_BLOCKS: usize = 32;

#[derive(Default)]
pub(crate) struct Flushes {
    /// The highest LSN that somebody waits for.
    wanted: Lsn,
    /// How many flushes have begun, and the last batch that the newest covers.
    begun: usize,
    covered: Lsn,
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
    pub(crate) fn nudge_flusher(&self, staged_blocks: usize) {
        if staged_blocks >= EAGER_BLOCKS {
            self.log_work.wake_all();
        }
    }

    pub(crate) fn run_flusher(&self) {
        let next_round = || {
            let mut state = self.state.lock();
            if state.ended.is_some() {
                return Some(None);
            }
            let flush = (state.flushes.wanted > state.tail.mark).then(|| {
                state.tail.cut();
                (state.flushes.begun, state.flushes.covered) = (state.flushes.begun + 1, state.last_lsn);
                Flush { number: state.flushes.begun, covered: state.last_lsn }
            });
            let blocks = state.tail.staged.len();
            (flush.is_some() || blocks >= EAGER_BLOCKS).then_some(Some((blocks, flush)))
        };
        while let Some((blocks, flush)) = self.log_work.wait(next_round) {
            if let Err(error) = self.write_out(blocks, flush) {
                self.end(Error::ReadOnly(error));
            }
        }
    }

    fn write_out(&self, blocks: usize, flush: Option<Flush>) -> Result<(), DeviceError> {
        for _ in 0..blocks {
            let block = self.state.lock().tail.staged[0].clone();
            let payload = block.payload.first_chunk().expect("a staged block is padded");
            self.mapping.put(block.link.page(), class::LOG, payload)?;
            if let Some(claim) = block.claim {
                self.mapping.claim(block.link.page(), claim);
            }
            self.unwritten.pass(block.link);
            self.state.lock().tail.staged.pop_front();
        }
        self.room.wake_all();
        if let Some(Flush { number, covered }) = flush {
            self.mapping.sync()?;
            let mut state = self.state.lock();
            // Once the store has failed, L0 is wound back to the mark, which must then stay where it is.
            if state.ended.is_none() {
                state.tail.mark = covered;
                self.durable.store(covered.0, Ordering::Release);
            }
            drop(state);
            self.flushed[number % 2].wake_all();
        }
        Ok(())
    }
}
