//! From a request to its reply: who may run what, under which locks, and what is counted.

use super::batch::{plan_of, transact_one};
use super::{
    BUSY, Batch, Env, Run, Shared, alert, blocking, check_rules, limit, prefetch, quorum, transact, transact_or_alone,
    transaction,
};
use crate::clients::{Client, Nesting, Replies};
use crate::locks::Mode;
use crate::prelude::*;
use crate::stats::Excess;
use crate::table::table;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::{Instant, runtime};
use pavo_data::db::identity::NOT_WHOLE;
use pavo_store::Lsn;

/// A listing that a write disturbed runs again alone if it took no longer than this.
const ALONE_MAX: Duration = Duration::from_millis(10);

/// Runs one request, and adds its reply to the output. `found` is its row.
#[inline]
pub fn dispatch(env: &mut Env, found: Option<&'static Row>, args: Args) {
    let start = env.out.bytes().len();
    env.client.seen = Lsn(0);
    let result = match found {
        Some(row) if row.accepts(args.len()) && is_ordinary(env) => run(env, row, args),
        _ => run_with_care(env, found, args),
    };
    if result.is_err() || env.out.overflowed() {
        env.client.unsent.cut(env.out, start);
        reply_error(env.server, env.out, &result.err().unwrap_or(Error::Memory));
        if env.out.overflowed() {
            env.out.truncate(start);
            env.out.error(&*Error::Memory.message());
        }
    }
    after_reply(env, found, args, start..env.out.bytes().len());
    if env.client.blocking.has_signalled {
        env.client.blocking.has_signalled = false;
        blocking::serve(env.server);
    }
}

/// `reply` is its place in the output.
#[inline(always)]
pub(super) fn after_reply(env: &mut Env, row: Option<&'static Row>, args: Args, mut reply: Range<usize>) {
    let client = &mut *env.client;
    let is_in_part = !client.uploads.is_empty() | !client.unsent.splices.is_empty();
    if env.server.stats.logs.may_be_large(reply.len().max(args.0.size_bound())) | is_in_part {
        row.inspect(|row| log_sizes(env.server, client, row, args, reply.clone()));
    }
    if client.replies != Replies::On || !client.uploads.is_empty() {
        tidy(client, env.out, reply.start, row);
        reply.end = env.out.bytes().len();
    }
    client.unsent.hold(reply, client.seen, true);
}

#[inline(always)]
pub(super) fn is_ordinary(env: &Env) -> bool {
    let client = &*env.client;
    client.is_authenticated
        & client.queue.is_none()
        & client.snapshot.is_none()
        & !client.is_subscribed
        & !client.is_monitor
        & !client.is_caching_flipped
        & client.user.is_unrestricted()
        & !env.server.is_alerted()
}

#[cold]
fn log_sizes(server: &Shared, client: &Client, row: &Row, args: Args, reply: Range<usize>) {
    let framing = |len: usize| Digits::new(len as i64).len() + 3;
    let sizes = args.from(0).enumerate().map(|(index, word)| {
        let len = client.uploads.iter().find(|it| it.index == index).map_or(word.len(), |it| it.upload.len);
        framing(len) + len + 2
    });
    let splices = client.unsent.splices.iter().filter(|splice| reply.contains(&splice.at));
    let spliced = splices.flat_map(|splice| &splice.pieces).map(|piece| piece.part.len());
    let amounts = [framing(args.len()) + sizes.sum::<usize>(), reply.len() + spliced.sum::<usize>()];
    for (excess, bytes) in [Excess::Request, Excess::Reply].into_iter().zip(amounts).filter(|_| !client.is_quiet) {
        server.stats.logs.note(excess, bytes as u64, &server.live, client, row, args);
    }
}

#[cold]
fn tidy(client: &mut Client, out: &mut Reply, start: usize, row: Option<&Row>) {
    client.uploads.clear();
    // What these commands send is messages, which are never silenced.
    let sends_messages = row.is_some_and(|row| row.has(SENDS_MESSAGES));
    if client.replies != Replies::On && !sends_messages {
        client.unsent.cut(out, start);
    }
    client.replies = match client.replies {
        Replies::SkipNext => Replies::Skip,
        Replies::Skip => Replies::On,
        same => same,
    };
}

#[cold]
pub fn reply_error(server: &Shared, out: &mut Reply, error: &Error) {
    let message = error.message();
    server.stats.count_error(&message);
    if matches!(error, Error::Store(pavo_store::Error::Full) | Error::NoRoomToStage(_)) {
        server.stats.shortage.note(&server.store);
    }
    out.error(&*message);
}

#[inline(never)]
fn run_with_care(env: &mut Env, found: Option<&'static Row>, args: Args) -> Result {
    if found.is_none() && (args.is(0, "post") || args.is(0, "host:")) {
        // A web page has pointed a browser at this port, and the request's body must not be run.
        env.client.is_closing = true;
        return Ok(());
    }
    let was_asking = env.client.is_asking;
    let result = run_admitted(env, found, args);
    // `ASKING` holds for one command, or for a whole transaction.
    env.client.is_asking &= !was_asking || env.client.queue.is_some();
    result
}

/// What may make a command wait, or send it elsewhere.
fn prepare(env: &mut Env, row: &'static Row, args: Args) -> Result {
    if env.server.has_alert(alert::CLUSTERED) {
        env.server.route(env.client, (row, args))?;
    }
    if env.server.has_alert(alert::GUARDED) {
        quorum::admit(env, row)?;
    }
    if env.server.is_limited() { limit::make_room(env, row) } else { Ok(()) }
}

fn run_admitted(env: &mut Env, found: Option<&'static Row>, args: Args) -> Result {
    let row = match admit(env, found, args).and_then(|row| prepare(env, row, args).map(|()| row)) {
        Ok(row) => row,
        Err(error) => {
            found.inspect(|row| env.server.stats.of(row).rejected.add(1));
            return Err(transaction::refuse(env, found, error));
        }
    };
    if env.client.queue.is_some() && !row.has(IMMEDIATE) {
        return transaction::enqueue(env, row, args);
    }
    env.client.only_reads = env.server.wait_while_paused(env.client, row, args);
    // A script is shown before the commands that it runs; anything else once it has run.
    let is_script = row.has(SCRIPT);
    if is_script {
        env.server.channels.show_monitors(env.client, row, args);
    }
    let guarded = quorum::shows_data(env, row).then(|| quorum::term(env.server));
    let result = run(env, row, args);
    if let Some(term) = guarded {
        quorum::guard(env, row, term, result.is_ok());
    }
    (env.client.only_reads, env.client.is_over_limit) = (false, false);
    env.client.is_caching_flipped &= env.client.queue.is_some() || row.has(KEEPS_CACHING);
    if !is_script {
        env.server.channels.show_monitors(env.client, row, args);
    }
    result
}

fn admit(env: &mut Env, found: Option<&'static Row>, args: Args) -> Result<&'static Row> {
    let row = found.ok_or_else(|| table().unknown(args))?;
    if !row.accepts(args.len()) {
        return Err(wrong_arity(row.name));
    }
    let client = &mut *env.client;
    if !client.is_authenticated && !row.has(NO_AUTH) {
        let is_open = client.peer.addresses.is_some_and(|(address, _)| env.server.admits_without_password(address));
        if !is_open {
            return Err("NOAUTH Authentication required.".into());
        }
        client.is_authenticated = true;
    }
    if client.queue.is_some() && row.has(NO_MULTI) {
        return Err("ERR Command not allowed inside a transaction".into());
    }
    permit(env.server, client, row, args)?;
    if client.is_subscribed && !env.out.is_resp3() && !row.has(WHILE_SUBSCRIBED) {
        let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
        return Err(format!("ERR Can't execute '{}': {allowed}", row.name).into());
    }
    if client.is_monitor && row.has(READ | WRITE | SCRIPT) {
        return Err("ERR Replica can't interact with the keyspace".into());
    }
    if env.server.is_busy() && !row.has(WHILE_BUSY) {
        return Err(BUSY);
    }
    Ok(row)
}

/// Whether the client's user, and its snapshot if it reads one, allow the command.
pub fn permit(server: &Shared, client: &Client, row: &'static Row, args: Args) -> Result {
    if !client.user.is_unrestricted() {
        check_rules(server, client, row, args)?;
    }
    if client.snapshot.is_some() && row.has(WRITE) {
        return Err("READONLY This connection reads a snapshot; PAVO.SNAPSHOT LIVE returns to the live data".into());
    }
    Ok(())
}

#[inline(always)]
fn run(env: &mut Env, row: &'static Row, args: Args) -> Result {
    env.client.peer.last_command.store(row.index, Relaxed);
    let result = match env.server.function_of(row) {
        Run::Plain(function, _) => function(env, args),
        _ if row.has(BLOCKING | OPTIMISTIC | SCRIPT) => run_unusual(env, row, args),
        _ => {
            let start = env.out.bytes().len();
            match transact_one(env, row, args) {
                Err(Error::MustRunAlone) => run_again(env, row, args, start, true),
                Err(Error::NoRoomToStage(_)) => run_again(env, row, args, start, false),
                result => result,
            }
        }
    };
    if !env.client.is_quiet {
        count(env, (row, args), result.is_err(), runtime().now(), env.server.store.mapping().fiber_faults());
    }
    result
}

/// Adds a command to the statistics. It ended at `now`, when its fiber had had so many faults.
#[inline(always)]
pub(super) fn count(env: &mut Env, (row, args): (&'static Row, Args), has_failed: bool, now: Instant, faults: u64) {
    super::hits::count(env.server, env.client, (row, args), faults);
    let traffic = env.server.stats.traffic.local();
    let took = now.since_nanos(core::mem::replace(&mut env.client.clock, now));
    traffic.of(row).record(took, has_failed);
    if took >= env.server.stats.slow_nanos.load(Relaxed) {
        match env.client.blocking.waiter {
            Some(_) => env.client.blocking.slow_nanos = Some(took),
            None => env.server.stats.note_slow(&env.server.live, env.client, row, args, took),
        }
    }
}

#[inline(never)]
fn run_unusual(env: &mut Env, row: &'static Row, args: Args) -> Result {
    if row.has(BLOCKING) && env.server.waiters.has_ready() {
        // Those who blocked earlier go first.
        blocking::serve(env.server);
    }
    if row.has(SCRIPT) {
        // A script reads its keys one after the other, so they are brought in side by side first.
        if env.server.store.wants_prefetch() {
            let (mut keys, ahead) = (Vec::new(), env.server.setting(Id::ReadAhead) as usize);
            row.each_key(args, |index| keys.extend(args.get(index).filter(|_| keys.len() < ahead)));
            prefetch(env, keys.into_iter(), true);
        }
        return transact_or_alone(env, &mut plan_of(row, args), |batch| batch.run(row, args));
    }
    let start = env.out.bytes().len();
    let began = row.has(OPTIMISTIC).then(|| runtime().now());
    let mut result = transact(env, &mut plan_of(row, args), |batch| {
        let before = batch.server.store.last_lsn();
        batch.run(row, args)?;
        if row.has(OPTIMISTIC) && batch.client.snapshot.is_none() && batch.server.store.last_lsn() != before {
            return Err(Error::MustRunAlone);
        }
        batch.call().join_waiters(row, args)
    });
    if matches!(result, Err(Error::MustRunAlone)) && began.is_some_and(|began| runtime().now().since(began) > ALONE_MAX)
    {
        env.client.unsent.cut(env.out, start);
        result =
            transact(env, &mut plan_of(row, args), |batch| batch.call().fix_view().and_then(|()| batch.run(row, args)));
    }
    match result {
        Err(Error::MustRunAlone | Error::NoRoomToStage(_)) => run_again(env, row, args, start, true),
        result => result,
    }
}

#[cold]
fn run_again(env: &mut Env, row: &'static Row, args: Args, start: usize, is_alone: bool) -> Result {
    env.client.unsent.cut(env.out, start);
    let mut plan = plan_of(row, args);
    if is_alone {
        plan.global = Mode::Alone;
    }
    transact(env, &mut plan, |batch| batch.run_with_room(row, args))
}

/// Runs one command of a transaction or a script, whose locks the batch holds.
pub fn run_nested(batch: &mut Batch, nesting: Nesting, row: &'static Row, args: Args) -> Result {
    let outer = core::mem::replace(&mut batch.client.nesting, nesting);
    let started = runtime().now();
    let result = permit(batch.server, batch.client, row, args).and_then(|()| {
        if batch.client.traces.is_new() && batch.server.is_alerted() {
            batch.server.channels.show_monitors(batch.client, row, args);
        }
        batch.run_with_room(row, args)
    });
    if !matches!(result, Err(Error::MustRunAlone)) && batch.client.traces.is_new() {
        batch.server.stats.of(row).record(runtime().now().since_nanos(started), result.is_err());
        batch.count_nested(row, args);
    }
    batch.client.nesting = outer;
    result
}

/// Replies with the error of one command of a transaction or a script.
#[cold]
pub fn reply_nested_error(batch: &mut Batch, error: &Error) {
    if batch.client.traces.is_new() {
        reply_error(batch.server, batch.out, error);
    } else {
        batch.out.error(&*error.message());
    }
}

/// Admits a read and takes its locks, then runs `read` in place of its function.
pub fn read_as<T>(
    env: &mut Env,
    args: Args,
    read: impl FnOnce(&mut Db, &dyn Fn(&[u8]) -> bool) -> Result<T>,
) -> Result<T> {
    let (row, mut value) = (admit(env, table().find(args), args)?, None);
    assert!(row.has(READ), "{} is no read", row.name);
    env.client.seen = Lsn(0);
    let term = quorum::term(env.server);
    transact(env, &mut plan_of(row, args), |batch| {
        if batch.server.replication.lacks_data() {
            return Err(NOT_WHOLE);
        }
        read(&mut batch.db, &|key| batch.client.may_read(Some(key))).map(|read| value = Some(read))
    })?;
    if env.server.syncs_always() {
        env.server.store.wait_durable(env.client.seen)?;
    }
    if let Some(term) = term {
        env.server.wait_confirmed(env.client.seen.max(env.server.store.untraced_lsn()), term)?;
    }
    Ok(value.expect("the batch has succeeded"))
}

/// Keeps the arithmetic of `Duration` off the path of every command.
trait SinceNanos {
    fn since_nanos(self, earlier: Self) -> u64;
}

impl SinceNanos for Instant {
    #[inline]
    fn since_nanos(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}
