//! The life of one batch: lock, read and write, commit, tell others, unlock.

use super::effects::{self, Effect};
use super::{Call, Run, Shared, alert};
use crate::clients::{Client, Nesting};
use crate::history::Feed;
use crate::locks::{Entered, Mode, Plan};
use crate::prelude::*;
use crate::table::Row;
use alloc::boxed::Box;
use alloc::sync::Arc;
use pavo_api::runtime;
use pavo_data::db::{Ended, Unfinished};
use pavo_store::{Growth, Txn};

pub const BUSY: Error =
    Error::text("BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.");

/// For a command that touches no data.
pub struct Env<'a> {
    pub server: &'a Arc<Shared>,
    pub client: &'a mut Client,
    pub out: &'a mut Reply,
}

/// For work that needs both the data and the server. Its writes are private until it succeeds.
pub struct Batch<'a> {
    pub server: &'a Arc<Shared>,
    pub client: &'a mut Client,
    pub out: &'a mut Reply,
    pub db: Db<'a>,
    /// `None` if the caller holds the global lock alone by other means.
    pub locks: Option<&'a Entered<'a>>,
    pub pending: Pending,
}

/// What a batch will do besides writing, if it commits.
#[derive(Default)]
pub struct Pending {
    pub(super) effects: Vec<Effect>,
    pub feed: Option<Box<Feed>>,
    /// Whether the batch will be committed.
    pub(super) is_writing: bool,
    /// While the running command's writes are to be put into words: how many the batch had made before it.
    pub(super) writes_before: Option<u64>,
    /// Whether its function has stated any.
    pub(super) is_stated: bool,
}

#[inline(always)]
pub fn plan_of(row: &Row, args: Args) -> Plan {
    let mut plan = Plan::new(Mode::Shared, Mode::Shared);
    plan.is_brief = row.has(FAST | UPLOADS);
    extend_plan(row, args, &mut plan);
    plan
}

#[inline(always)]
pub fn extend_plan(row: &Row, args: Args, plan: &mut Plan) {
    if row.has(ALONE) {
        plan.global = Mode::Alone;
    }
    if row.has(WRITE | MAY_WRITE) {
        plan.keys = Mode::Alone;
    }
    row.each_key(args, |index| plan.add(&args[index]));
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub fn call(&mut self) -> Call<'_, 'a> {
        let Self { server, client, out, db, locks, pending } = self;
        Call { db, out, server, client, locks: *locks, pending }
    }

    /// Whether no other command runs, so that any key may be touched.
    pub fn is_alone(&self) -> bool {
        self.locks.is_none_or(Entered::is_alone)
    }

    pub fn select(&mut self, database: usize) {
        self.client.select(database);
        self.db.select(database);
    }

    /// As in Redis, only a script's first write can be refused for what it adds. So a worker's script that takes a job
    /// can also note that it has.
    #[inline(always)]
    fn growth(&self, row: &Row) -> Growth {
        match () {
            () if row.has(FREES) => Growth::Frees,
            () if row.has(AMENDS) || self.db.growth.is_some() && self.client.nesting == Nesting::Script => {
                Growth::Amends
            }
            () => Growth::Adds,
        }
    }

    /// Runs a command, under locks that the batch holds.
    #[inline(never)]
    pub fn run(&mut self, row: &Row, args: Args) -> Result {
        self.run_inline(row, args)
    }

    #[inline(always)]
    fn run_inline(&mut self, row: &Row, args: Args) -> Result {
        let counts_lookups = row.has(READ) && !self.client.is_quiet;
        self.call().watch_for(counts_lookups);
        if self.server.has_alert(alert::LIMITED | alert::CLUSTERED | alert::GUARDED) {
            self.mind_alerts(row, args)?;
        }
        if row.has(WRITE) {
            self.db.growth = self.db.growth.max(Some(self.growth(row)));
            self.db.may_start_over = !self.client.is_internal && self.client.uploads.is_empty();
        }
        let result = if self.server.replication.is_involved() && row.has(READ | WRITE | MAY_WRITE) {
            self.run_replicated(row, args)
        } else {
            self.run_function(row, args)
        };
        self.call().count_lookups();
        result
    }

    #[inline(never)]
    fn mind_alerts(&mut self, row: &Row, args: Args) -> Result {
        if self.server.has_alert(alert::CLUSTERED) {
            self.mind_slot(row, args)?;
        }
        if self.server.has_alert(alert::GUARDED) {
            self.mind_replicas(row)?;
        }
        if self.server.is_limited() { self.mind_limit(row, args) } else { Ok(()) }
    }

    #[inline(always)]
    pub(super) fn run_function(&mut self, row: &Row, args: Args) -> Result {
        match self.server.function_of(row) {
            Run::Data(function) => function(&mut self.call(), args),
            Run::Batch(function) | Run::Plain(_, Some(function)) => function(self, args),
            Run::Plain(function, None) => {
                let result = function(&mut Env { server: self.server, client: self.client, out: self.out }, args);
                self.db.select(self.client.db);
                result
            }
        }
    }

    /// Runs one command of a transaction or a script. If it fails, what it wrote and replied is undone.
    pub fn nested(&mut self, body: impl FnOnce(&mut Self) -> Result) -> Result {
        self.call().absorb_events();
        let (mark, replied, effects) = (self.db.mark(), self.out.bytes().len(), self.pending.effects.len());
        let fed = self.pending.feed.as_ref().map(|feed| feed.mark());
        let result = body(self).and_then(|()| if self.out.overflowed() { Err(Error::Memory) } else { Ok(()) });
        self.call().absorb_events();
        if result.is_err() {
            self.pending.feed.iter_mut().for_each(|feed| feed.rewind(fed.unwrap_or_default()));
            self.pending.effects.truncate(effects);
            self.client.unsent.cut(self.out, replied);
        }
        self.db.settle(mark, result.is_ok());
        result
    }

    /// Runs a command as [`Self::nested`] does. If it has no room to stage a value, it starts over with twice as much, or
    /// for the last time with all that there is.
    pub fn run_with_room(&mut self, row: &Row, args: Args) -> Result {
        let (mut may_repeat, mut wanted) = (true, 0);
        loop {
            match self.nested(|batch| batch.run(row, args)) {
                Err(Error::NoRoomToStage(bytes)) if may_repeat => {
                    wanted = 2 * bytes.max(wanted);
                    may_repeat = self.db.make_room(wanted);
                }
                result => return result,
            }
        }
    }
}

/// Runs `body` as one batch under the locks of `plan`. Nothing is durable yet when it returns: the reply must wait for
/// `client.seen`.
pub fn transact(env: &mut Env, plan: &mut Plan, body: impl FnOnce(&mut Batch) -> Result) -> Result {
    transact_any(env, plan, &mut once(body))
}

/// As [`transact`], for one command under the locks of its keys. Most requests come here, so it has its own copy of the
/// batch's code, which is too large for every caller to have one.
#[inline(always)]
pub(super) fn transact_one(env: &mut Env, row: &Row, args: Args) -> Result {
    lock_and_run(
        env,
        &mut plan_of(row, args),
        #[inline(always)]
        |batch| batch.run_inline(row, args),
    )
}

type Body<'b> = &'b mut dyn FnMut(&mut Batch) -> Result;

fn once(body: impl FnOnce(&mut Batch) -> Result) -> impl FnMut(&mut Batch) -> Result {
    let mut body = Some(body);
    move |batch| body.take().expect("a batch runs its body once")(batch)
}

#[inline(never)]
fn transact_any(env: &mut Env, plan: &mut Plan, body: Body) -> Result {
    lock_and_run(env, plan, body)
}

#[inline(always)]
fn lock_and_run(env: &mut Env, plan: &mut Plan, body: impl FnOnce(&mut Batch) -> Result) -> Result {
    let is_writing = plan.keys == Mode::Alone;
    loop {
        let Some(locks) = env.server.locks.enter(plan, env.client.is_internal) else { return Err(BUSY) };
        if !is_writing || !env.server.holds_back(env.client) {
            return run_batch(env, Some(&locks), is_writing, body);
        }
        drop(locks);
        env.server.wait_out_pause(true);
        env.client.clock = runtime().now();
    }
}

/// As [`transact`], for a caller that holds the global lock alone already, or works where nobody else can.
pub fn unlocked(env: &mut Env, keys: Mode, body: impl FnOnce(&mut Batch) -> Result) -> Result {
    #[inline(never)]
    fn run(env: &mut Env, keys: Mode, body: Body) -> Result {
        run_batch(env, None, keys == Mode::Alone, body)
    }
    run(env, keys, &mut once(body))
}

#[inline(always)]
fn run_batch(
    env: &mut Env,
    locks: Option<&Entered>,
    is_writing: bool,
    body: impl FnOnce(&mut Batch) -> Result,
) -> Result {
    let (server, client) = (env.server, &mut *env.client);
    let (database, role, scratch) = (client.db, client.role(), core::mem::take(&mut client.scratch));
    // The batch is large, so it is built in place and never moved.
    let (result, effects, Ended { result: committed, seen, unfinished }) = {
        let batch = &mut Batch {
            server,
            client,
            out: env.out,
            db: Db::begin(&server.data, database, role, scratch),
            locks,
            pending: Pending { is_writing, ..Pending::default() },
        };
        if let Some(snapshot) = &batch.client.snapshot {
            batch.db.read_snapshot(&snapshot.name, snapshot.created_millis)?;
        }
        batch.db.waits.faults = batch.client.faults;
        let mut result = body(batch);
        batch.call().absorb_events();
        if batch.db.waits.is_worth_asking {
            batch.collect_cold_keys();
        }
        let Batch { client, out, db, pending, .. } = batch;
        if out.overflowed() && result.is_ok() {
            result = Err(Error::Memory);
        }
        client.rule = db.rule;
        let commit = |txn: &mut Txn| match pending.feed.take() {
            None => Ok(txn.commit_then(&mut |_| {})?),
            Some(feed) => super::propagation::commit(server, client, *feed, txn),
        };
        let ended = db.end((pending.is_writing && result.is_ok()).then_some(commit));
        core::mem::swap(&mut client.scratch, &mut db.scratch);
        (result, (!pending.effects.is_empty()).then(|| core::mem::take(&mut pending.effects)), ended)
    };
    (client.seen, client.nesting) = (client.seen.max(seen), Nesting::None);
    result.and(committed)?;
    if let Some(effects) = effects {
        effects::apply(server, client, effects);
    }
    if !unfinished.is_empty() {
        unfinished.into_iter().for_each(Unfinished::finish);
    }
    Ok(())
}

/// Runs one batch as the server's own client.
pub fn on_own_behalf(server: &Arc<Shared>, global: Mode, body: impl FnOnce(&mut Batch) -> Result) -> Result {
    let mut client = server.internal_client();
    let mut out = Reply::new(client.peer.clone());
    transact(&mut Env { server, client: &mut client, out: &mut out }, &mut Plan::new(global, Mode::Alone), body)
}

/// Brings in the records of several keys side by side. It needs no lock.
pub fn prefetch<'k>(env: &mut Env, keys: impl Iterator<Item = &'k [u8]>, bodies: bool) {
    if env.client.snapshot.is_none() {
        env.server.data.prefetch(env.client.db, keys, bodies, &mut |key| env.client.note_cold(key));
        env.client.faults = env.server.store.mapping().fiber_faults();
    }
}
