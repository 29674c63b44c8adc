//! From a request to its reply: who may run what, under which locks, and what is counted.

use crate::attempts::transact_or_alone;
use crate::call::{BUSY, transact};
use crate::client::{Client, Nesting, Replies};
use crate::commands::transaction;
use crate::locks::Mode;
use crate::prelude::*;
use crate::server::Shared;
use crate::table::{Row, Run, table};
use crate::{acl, blocking};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::runtime;
use pavo_store::Lsn;

/// A listing that a write disturbed runs again alone if it took no longer than this.
const ALONE_MAX: Duration = Duration::from_millis(10);

/// Runs one request, and adds its reply to the output.
#[inline]
pub fn dispatch(env: &mut Env, args: Args) {
    let start = env.out.bytes().len();
    env.client.seen = Lsn(0);
    let found = table().find(args);
    let result = match found {
        Some(row) if row.accepts(args.len()) && is_ordinary(env) => run(env, row, args),
        _ => run_with_care(env, found, args),
    };
    if result.is_err() || env.out.overflowed() {
        env.client.backlog.cut(env.out, start);
        reply_error(env.server, env.out, &result.err().unwrap_or(Error::Memory));
        if env.out.overflowed() {
            env.out.truncate(start);
            env.out.error(&*Error::Memory.message());
        }
    }
    let client = &mut *env.client;
    if client.replies != Replies::On || !client.uploads.is_empty() {
        tidy(client, env.out, start, found);
    }
    client.backlog.promise(start..env.out.bytes().len(), client.seen, true);
    if client.blocking.has_signalled {
        client.blocking.has_signalled = false;
        blocking::serve(env.server);
    }
}

#[inline(always)]
fn is_ordinary(env: &Env) -> bool {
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
fn tidy(client: &mut Client, out: &mut Reply, start: usize, row: Option<&Row>) {
    client.uploads.clear();
    // What these commands send is messages, which are never silenced.
    let sends_messages = row.is_some_and(|row| row.name.ends_with("subscribe"));
    if client.replies != Replies::On && !sends_messages {
        client.backlog.cut(out, start);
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
    out.error(&*message);
}

#[inline(never)]
fn run_with_care(env: &mut Env, found: Option<&'static Row>, args: Args) -> Result {
    if found.is_none() && (args.is(0, "post") || args.is(0, "host:")) {
        // A web page has pointed a browser at this port, and the request's body must not be run.
        env.client.is_closing = true;
        return Ok(());
    }
    let row = match admit(env, found, args) {
        Ok(row) => row,
        Err(error) => {
            found.inspect(|row| env.server.stats.of(row).rejected.add(1));
            return Err(transaction::refuse(env, found, error));
        }
    };
    if env.client.queue.is_some() && !row.has(IMMEDIATE) {
        return transaction::enqueue(env, row, args);
    }
    env.server.wait_while_paused(env.client, row);
    // A script is shown before the commands that it runs; anything else once it has run.
    let is_script = row.has(SCRIPT);
    if is_script {
        env.server.channels.show_monitors(env.client, row, args);
    }
    let result = run(env, row, args);
    env.client.is_caching_flipped &= env.client.queue.is_some() || row.name.starts_with("client|");
    if !is_script {
        env.server.channels.show_monitors(env.client, row, args);
    }
    result
}

fn admit(env: &mut Env, found: Option<&'static Row>, args: Args) -> Result<&'static Row> {
    let row = found.ok_or_else(|| table().unknown(args))?;
    if !row.accepts(args.len()) {
        return Err(Error::arity(row.name));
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
        acl::check(server, client, row, args)?;
    }
    if client.snapshot.is_some() && row.has(WRITE) {
        return Err("READONLY This connection reads a snapshot; PAVO.SNAPSHOT LIVE returns to the live data".into());
    }
    Ok(())
}

#[inline(always)]
fn run(env: &mut Env, row: &'static Row, args: Args) -> Result {
    env.client.peer.last_command.store(row.index, Relaxed);
    let result = match row.run {
        Run::Data(_) if row.has(BLOCKING | OPTIMISTIC | SCRIPT) => run_unusual(env, row, args),
        Run::Data(_) => {
            let start = env.out.bytes().len();
            match transact(env, &mut row.plan(args), |call| row.run(call, args)) {
                Err(Error::NeedsGate) => run_again(env, row, args, start, true),
                Err(Error::NoRoomForDraft(_)) => run_again(env, row, args, start, false),
                result => result,
            }
        }
        Run::Plain(handler) => handler(env, args),
    };
    if env.client.is_quiet {
        return result;
    }
    let traffic = env.server.stats.traffic.local();
    if matches!(row.run, Run::Data(_)) {
        traffic.count_access(env.client, env.server.store.mapping().fiber_faults());
    }
    let now = runtime().now();
    let took = now.since_nanos(core::mem::replace(&mut env.client.clock, now));
    traffic.of(row).record(took, result.is_err());
    if took >= env.server.stats.slow_nanos.load(Relaxed) {
        env.server.stats.note_slow(env.server, env.client, row, args, took);
    }
    result
}

#[inline(never)]
fn run_unusual(env: &mut Env, row: &'static Row, args: Args) -> Result {
    if row.has(BLOCKING) && env.server.waiters.has_ready() {
        // Those who blocked earlier go first.
        blocking::serve(env.server);
    }
    if row.has(SCRIPT) {
        // A script reads its keys one after the other, so they are brought in side by side first.
        let keys = args.from(3).take(args.int(2).map_or(0, |count| count.max(0) as usize));
        crate::keyspace::prefetch(env.server, env.client, keys, true);
        return transact_or_alone(env, &mut row.plan(args), |call| row.run(call, args));
    }
    let start = env.out.bytes().len();
    let began = row.has(OPTIMISTIC).then(|| runtime().now());
    let mut result = transact(env, &mut row.plan(args), |call| {
        let before = call.server.store.last_lsn();
        row.run(call, args)?;
        if row.has(OPTIMISTIC) && call.client.snapshot.is_none() && call.server.store.last_lsn() != before {
            return Err(Error::NeedsGate);
        }
        call.grant_wish(row, args)
    });
    if matches!(result, Err(Error::NeedsGate)) && began.is_some_and(|began| runtime().now().since(began) > ALONE_MAX) {
        env.client.backlog.cut(env.out, start);
        result = transact(env, &mut row.plan(args), |call| call.fix_view().and_then(|()| row.run(call, args)));
    }
    match result {
        Err(Error::NeedsGate | Error::NoRoomForDraft(_)) => run_again(env, row, args, start, true),
        result => result,
    }
}

#[cold]
fn run_again(env: &mut Env, row: &'static Row, args: Args, start: usize, is_alone: bool) -> Result {
    env.client.backlog.cut(env.out, start);
    let mut plan = row.plan(args);
    if is_alone {
        plan.gate = Mode::Alone;
    }
    transact(env, &mut plan, |call| call.with_room(row, args))
}

/// Runs one command of a transaction or a script, whose locks the call holds.
pub fn run_nested(call: &mut Call, nesting: Nesting, row: &'static Row, args: Args) -> Result {
    let outer = core::mem::replace(&mut call.client.nesting, nesting);
    let started = runtime().now();
    let result = permit(call.server, call.client, row, args).and_then(|()| {
        if call.client.traces.is_new() && call.server.is_alerted() {
            call.server.channels.show_monitors(call.client, row, args);
        }
        call.with_room(row, args)
    });
    if !matches!(result, Err(Error::NeedsGate)) && call.client.traces.is_new() {
        call.server.stats.of(row).record(runtime().now().since_nanos(started), result.is_err());
    }
    call.client.nesting = outer;
    result
}

/// Replies with the error of one command of a transaction or a script.
#[cold]
pub fn reply_nested_error(call: &mut Call, error: &Error) {
    if call.client.traces.is_new() {
        reply_error(call.server, call.out, error);
    } else {
        call.out.error(&*error.message());
    }
}

/// Keeps the arithmetic of `Duration` off the path of every command.
trait SinceNanos {
    fn since_nanos(self, earlier: Self) -> u64;
}

impl SinceNanos for pavo_api::Instant {
    #[inline]
    fn since_nanos(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}
