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

impl Store {
    /// Returns once the batch `lsn`, and so every earlier one, would survive a power cut.
    #[inline]
    pub fn wait_durable(&self, lsn: Lsn) -> Result<()> {
        if self.durable_lsn() >= lsn { Ok(()) } else { self.wait_for_flush(lsn) }
    }

    fn wait_for_flush(&self, lsn: Lsn) -> Result<()> {
        let mut state = self.state.lock();
        let lsn = lsn.min(state.last_lsn);
        state.wanted_lsn = state.wanted_lsn.max(lsn);
        drop(state);
        self.log_work.wake_all();
        self.flushed.wait(|| {
            let state = self.state.lock();
            if state.tail.mark >= lsn { Some(Ok(())) } else { state.ended.clone().map(Err) }
        })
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
            let target = (state.wanted_lsn > state.tail.mark).then_some(state.last_lsn);
            if target.is_some() {
                state.tail.cut();
            }
            let blocks = state.tail.staged.len();
            (target.is_some() || blocks >= EAGER_BLOCKS).then_some(Some((blocks, target)))
        };
        while let Some((blocks, target)) = self.log_work.wait(next_round) {
            if let Err(error) = self.write_out(blocks, target) {
                self.end(Error::ReadOnly(error));
            }
        }
    }

    fn write_out(&self, blocks: usize, target: Option<Lsn>) -> Result<(), DeviceError> {
        for _ in 0..blocks {
            let block = self.state.lock().tail.staged[0].clone();
            let payload = block.payload.first_chunk().expect("a staged block is padded");
            self.mapping.put(block.link.page(), class::LOG, payload)?;
            if let Some(claim) = block.claim {
                self.mapping.claim(block.link.page(), claim);
            }
            self.state.lock().tail.staged.pop_front();
        }
        self.room.wake_all();
        if let Some(target) = target {
            self.mapping.sync()?;
            let mut state = self.state.lock();
            // Once the store has failed, L0 is wound back to the mark, which must then stay where it is.
            if state.ended.is_none() {
                state.tail.mark = target;
                self.durable.store(target.0, Ordering::Release);
            }
            drop(state);
            self.flushed.wake_all();
        }
        Ok(())
    }
}
