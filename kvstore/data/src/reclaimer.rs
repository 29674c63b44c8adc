//! The reclaimer deletes debris in short batches, each of which has its key to itself.

use crate::prelude::*;
use crate::types::upkeep::reclaim;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;
use pavo_api::runtime;

/// One key gets so many batches before the next has its turn.
const TURN_BATCHES: usize = 16;

/// Runs the work while no database is flushed, swapped or rolled back, and nobody else uses the key, if one is given.
pub type Exclusively<'a> = &'a dyn Fn(Option<&[u8]>, &mut dyn FnMut());

impl Dataset {
    /// Reclaims until no debris is left. A key that fails does not hold up the others, and is left for the next call.
    pub fn reclaim(self: &Arc<Self>, exclusively: Exclusively) -> Result {
        let (reclaimer, mut failed, mut outcome) = (&self.reclaimer, 0, Ok(()));
        reclaimer.is_working.store(true, SeqCst);
        while let wanted @ 1.. = reclaimer.wanted.swap(0, SeqCst) {
            for database in (0..limits::DATABASES).filter(|database| wanted >> database & 1 == 1) {
                if let Err(error) = self.reclaim_round(database, exclusively) {
                    (failed, outcome) = (failed | 1 << database, Err(error));
                }
            }
        }
        reclaimer.expect(failed);
        reclaimer.is_working.store(false, SeqCst);
        outcome
    }

    /// Gives each listed key of a database one turn.
    fn reclaim_round(self: &Arc<Self>, database: usize, exclusively: Exclusively) -> Result {
        let batch = |key: Option<&[u8]>, body: &mut dyn FnMut(&mut Db) -> Result| {
            runtime().yield_now();
            let mut result = Ok(());
            exclusively(key, &mut || {
                result = self.require_running().and_then(|()| self.write(database, Role::User, &mut *body));
            });
            result
        };
        let (mut lower, mut outcome) = (Vec::new(), Ok(()));
        loop {
            let (mut listed, mut has_more) = (None, true);
            batch(None, &mut |db| db.next_with_debris(&lower).map(|key| listed = key))?;
            let Some(key) = listed else { return outcome };
            let turn = (0..TURN_BATCHES).try_for_each(|_| match has_more {
                true => batch(Some(&key), &mut |db| reclaim(db, &key).map(|is_left| has_more = is_left)),
                false => Ok(()),
            });
            if turn.is_ok() && has_more {
                self.reclaimer.expect(1 << database);
            }
            (lower, outcome) = ([&key[..], &[0]].concat(), outcome.and(turn));
        }
    }
}
