//! Runs a *streak*, which is short writes that follow one another in a pipeline, as one batch. They then share its
//! commit, and a record that several of them change is written once.
//!
//! Nobody can tell that from the commands having run one straight after another:
//!
//! - It waits only for the lock of its first key. It ends before a key that another client holds.
//! - It ends before a command that fails, and after one that wakes a blocked client.
//! - If the commit fails or would wait for space, nothing has happened, and each command runs by itself.

use super::batch::plan_of;
use super::dispatch::{after_reply, count, is_ordinary};
use super::effects::Effect;
use super::{Batch, Env, Run, blocking, transact};
use crate::clients::Replies;
use crate::limits::{STREAK_MAX_BYTES, STREAK_MAX_COMMANDS, STREAK_REQUEST_MAX_BYTES};
use crate::locks::Several;
use crate::prelude::*;
use pavo_api::{Instant, runtime};
use pavo_store::Lsn;

pub type Request<'a> = (&'static Row, Args<'a>);

/// What a command of a streak leaves to be counted, once the batch has committed.
#[derive(Clone, Copy, Default)]
struct Done {
    reply_end: usize,
    clock: Instant,
    faults: u64,
    rule: Option<u8>,
}

/// A pop with a count is not brief, whatever its flags say.
#[inline]
pub fn may_join(row: &Row, args: Args) -> bool {
    row.is_brief_write
        && row.accepts(args.len())
        && (!row.has(FREES) || args.len() == row.arity.unsigned_abs() as usize)
        && args.0.size_bound() <= STREAK_REQUEST_MAX_BYTES
}

/// While pages are missing, a streak would hold many locks across its faults.
#[inline]
pub fn may_begin(env: &Env) -> bool {
    let client = &*env.client;
    is_ordinary(env)
        && client.replies == Replies::On
        && client.uploads.is_empty()
        && !(client.is_quiet | env.server.replication.is_involved() | env.server.store.wants_prefetch())
}

/// Runs some of the requests, which [may join](may_join), and says how many. With `None`, all must run by themselves.
#[inline(never)]
pub fn run(env: &mut Env, requests: &[Request]) -> Option<usize> {
    let (server, start, (first_row, first_args)) = (env.server, env.out.bytes().len(), requests[0]);
    let (mut done, mut len) = ([Done::default(); STREAK_MAX_COMMANDS], 0);
    let mut others = Several::beside(&server.locks, &first_args[1]);
    env.client.seen = Lsn(0);
    let result = transact(env, &mut plan_of(first_row, first_args), |batch| {
        // The batch's time stands still, so it must not begin before the last lock is held.
        let locked = 1 + requests[1..].iter().take_while(|(_, args)| others.try_add(&args[1])).count();
        batch.db.txn.never_wait_for_space();
        len = run_locked(batch, &requests[..locked], &mut done);
        Ok(())
    });
    drop(others);
    if result.is_err() || len == 0 {
        env.client.unsent.cut(env.out, start);
        return None;
    }
    done[len - 1].clock = runtime().now();
    let mut reply_start = start;
    for (&(row, args), done) in requests.iter().zip(&done[..len]) {
        env.client.rule = done.rule;
        count(env, (row, args), false, done.clock, done.faults);
        after_reply(env, Some(row), args, reply_start..done.reply_end);
        reply_start = done.reply_end;
    }
    env.client.peer.last_command.store(requests[len - 1].0.index, core::sync::atomic::Ordering::Relaxed);
    if core::mem::take(&mut env.client.blocking.has_signalled) {
        blocking::serve(server);
    }
    Some(len)
}

fn run_locked(batch: &mut Batch, requests: &[Request], done: &mut [Done]) -> usize {
    for (place, &(row, args)) in requests.iter().enumerate() {
        let effects = batch.pending.effects.len();
        let is_plain = matches!(batch.server.function_of(row), Run::Data(_)) && !batch.server.replication.is_involved();
        if !is_plain || batch.nested(|batch| batch.run(row, args)).is_err() {
            return place;
        }
        let (reply_end, faults) = (batch.out.bytes().len(), batch.server.store.mapping().fiber_faults());
        done[place] = Done { reply_end, clock: runtime().now(), faults, rule: batch.db.rule.take() };
        if batch.pending.effects[effects..].iter().any(|effect| matches!(effect, Effect::Signalled(..)))
            || !batch.client.unsent.splices.is_empty()
            || batch.db.txn.bytes().max(reply_end - done[0].reply_end) > STREAK_MAX_BYTES
        {
            return place + 1;
        }
    }
    requests.len()
}
