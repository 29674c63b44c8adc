//! A batch that may touch keys that it did not declare: a script, or a transaction with one.
//!
//! It first runs beside other commands, and takes the lock of each further key as it comes to it. If that would need a
//! wait, or it runs a command that reads or changes all keys, it is dropped uncommitted and runs again alone.

use super::{Batch, Env, transact};
use crate::clients::Traces;
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use crate::table::Row;

pub fn transact_or_alone(env: &mut Env, plan: &mut Plan, mut body: impl FnMut(&mut Batch) -> Result) -> Result {
    let (start, db) = (env.out.bytes().len(), env.client.db);
    env.client.traces = Traces::default();
    match transact(env, plan, &mut body) {
        Err(Error::MustRunAlone) if plan.global == Mode::Shared => {}
        result => return result,
    }
    env.client.unsent.cut(env.out, start);
    env.client.select(db);
    env.client.traces = Traces { made: 0, to_skip: env.client.traces.made };
    plan.global = Mode::Alone;
    let result = transact(env, plan, body);
    env.client.traces = Traces::default();
    result
}

/// Whether dropping a batch undoes all that this command did in it.
pub fn is_undone_with_batch(row: &Row) -> bool {
    row.has(SCRIPT) || !row.has(NOSCRIPT) && row.has(FAST | ON_DATA)
}

impl Batch<'_> {
    /// Makes sure that the batch holds the locks of a command that its plan did not cover.
    pub fn lock_for(&mut self, row: &Row, args: Args) -> Result {
        let Some(locks) = self.locks.filter(|_| !self.is_alone()) else { return Ok(()) };
        let has_room = locks.added_count() < self.server.scripts.part(limits::UNDECLARED_KEYS_DIVISOR);
        let (mut has_keys, mut has_all) = (false, has_room && !row.has(ALONE | OPTIMISTIC | ADMIN));
        row.each_key(args, |index| {
            pavo_api::turn::spend(args[index].len());
            has_keys = true;
            has_all = has_all && locks.try_add(&args[index]);
        });
        if has_all && (has_keys || !row.has(READ | WRITE)) { Ok(()) } else { Err(Error::MustRunAlone) }
    }
}
