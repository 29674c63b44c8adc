//! Applies a primary's stream, a group at a time. A group is one batch, together with the offset after it, or if it is too
//! large for that goes in [`steps`].
//!
//! - The commands go straight to their handlers, as a client that `follows_primary`. No user, pause or limit that is meant
//!   for clients applies to them.
//! - What this machine's memory cannot apply comes by a full sync instead.
//! - Any other failure stops the stream, so a replica is never quietly different from its primary.

use super::group::{self, Group};
use super::replay::{Order, Orders};
use super::replica::{Primary, adopt};
use super::steps;
use crate::clients::Nesting;
use crate::execute::{Batch, Env, Shared, blocking, extend_plan, prefetch, transact};
use crate::history::{Feed, Part};
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use crate::table::table;
use alloc::sync::Arc;
use core::convert::Infallible;
use pavo_api::{log, memory, runtime};
use pavo_data::db::identity::Identity;
use pavo_data::limits::{DATABASES, STEP_RECORDS};
use pavo_data::rdb::Obstacle;
use pavo_data::rdb::input::Input;
use pavo_store::Error::{BatchTooLarge, TooManySnapshots};

/// The row of a command that is not just part of the stream's framing. A read has one too: Redis sends those that change
/// what it stores, such as `PFCOUNT`.
pub fn row_of(args: Args) -> Result<Option<&'static Row>> {
    if matches!(&*args.word(0), "multi" | "exec" | "select" | "ping" | "replconf") {
        return Ok(None);
    }
    let row = table().find(args).ok_or_else(|| table().unknown(args))?;
    if !row.accepts(args.len()) {
        return Err(wrong_arity(row.name));
    }
    let is_data = row.has(ON_DATA | MAY_WRITE);
    if is_data && !row.has(ADMIN | IMMEDIATE) { Ok(Some(row)) } else { Err("ERR it is not a command on data".into()) }
}

/// Names a command that has no row.
pub fn lacking(args: Args, database: usize) -> Obstacle {
    let (name, cause) = (lossy(&args[0]).to_uppercase(), crate::table::lacking(args));
    let what = format!(
        "the command {}{}",
        name.escape_debug(),
        cause.map(|it| format!(" (it has no {it})")).unwrap_or_default()
    );
    Obstacle { what, key: args.get(1).map(|key| (database as u64, key.into())) }
}

/// For a command that has failed in this database.
pub fn blame(primary: &Primary, args: Args, database: usize, error: Error) -> Error {
    if error.is_fatal() {
        return error;
    }
    let mut key = None;
    table().find(args).inspect(|row| row.each_key(args, |index| _ = key.get_or_insert(index)));
    let what = format!("this {} ({})", lossy(&args[0]).to_uppercase(), error.cause());
    primary.stop_at(Obstacle { what, key: key.map(|index| (database as u64, args[index].into())) })
}

pub fn run_order(c: &mut Batch, primary: &Primary, order: &mut Order) -> Result {
    let args = order.args.args();
    c.client.uploads = core::mem::take(&mut order.uploads);
    let result = run_command(c, args);
    c.client.uploads.clear();
    result.map_err(|error| blame(primary, args, c.client.db, error))
}

pub fn run_command(c: &mut Batch, args: Args) -> Result {
    if args.is(0, "select") {
        let db = usize::try_from(args.int(1)?).ok().filter(|&db| db < DATABASES);
        c.select(db.ok_or("ERR Pavo has 16 databases")?);
    }
    let Some(row) = row_of(args)? else { return Ok(()) };
    c.client.nesting = Nesting::Transaction;
    let result = c.run_with_room(row, args);
    c.client.unsent.cut(c.out, 0);
    c.server.stats.of(row).record(0, result.is_err());
    let is_repeat = |error: &Error| ["already exists", "not found"].iter().any(|end| error.message().ends_with(end));
    result.or_else(|error| if row.has(STORED_APART) && is_repeat(&error) { Ok(()) } else { Err(error) })
}

/// Makes the batch the last of a group that has these bytes.
pub fn conclude(c: &mut Batch, parts: Vec<Part>, must_store_identity: bool) -> Result {
    let identity = c.server.replication.state.lock().identity.clone().expect("a replica that follows has one");
    if must_store_identity || identity.database != c.client.db {
        Identity { database: c.client.db, ..identity }.save(&mut c.db.txn)?;
    }
    c.pending.feed = Some(Feed::relayed(parts));
    Ok(())
}

fn apply_at_once(env: &mut Env, primary: &Primary, group: &mut Group) -> Result {
    let mut source = Orders::new(env.server, &group.parts, core::mem::take(&mut group.uploads), false);
    let mut orders = core::iter::from_fn(|| source.next().transpose()).collect::<Result<Vec<_>>>()?;
    let (mut plan, mut keys) = (Plan::new(Mode::Shared, Mode::Alone), Vec::new());
    for order in &orders {
        let args = order.args.args();
        let Ok(Some(row)) = row_of(args) else { continue };
        extend_plan(row, args, &mut plan);
        row.each_key(args, |index| keys.push(args.at(index)));
        if row.has(OPTIMISTIC | DANGEROUS | SCRIPT) {
            plan.global = Mode::Alone;
        }
    }
    prefetch(env, keys.into_iter(), false);
    transact(env, &mut plan, |c| {
        primary.socket.require_wanted()?;
        orders.drain(..).try_for_each(|mut order| run_order(c, primary, &mut order))?;
        // The parts are needed again if the commit is refused memory.
        conclude(c, group.parts.clone(), false)
    })
}

fn is_too_large(error: &Error) -> bool {
    matches!(error, Error::Memory | Error::Store(BatchTooLarge(_) | TooManySnapshots))
}

fn apply(env: &mut Env, primary: &mut Primary, group: &mut Group) -> Result {
    let (peer, db) = (env.client.peer.clone(), env.client.db);
    match (!group.is_large).then(|| memory::metered(&peer.account, || apply_at_once(env, primary, group))) {
        Some(Err(error)) if !is_too_large(&error) => return Err(error),
        Some(Ok(())) => {}
        _ => {
            env.client.db = db;
            steps::apply(env, primary, group)?;
        }
    }
    let mut state = env.server.replication.state.lock();
    if state.generation == primary.generation {
        state.identity.iter_mut().for_each(|identity| identity.database = env.client.db);
    }
    Ok(())
}

/// If the last attempt met a command that failed, this one starts by stepping, to get as far as that command.
pub fn run(server: &Arc<Shared>, input: &mut Input<Primary>) -> Result<Infallible> {
    let mut client = server.internal_client();
    client.db = server.replication.state.lock().identity.as_ref().map_or(0, |identity| identity.database);
    client.follows_primary = true;
    let peer = client.peer.clone();
    let mut out = Reply::new(peer.clone());
    let mut single_steps = if input.source.is_stepping { STEP_RECORDS } else { 0 };
    loop {
        if server.waiters.has_ready() {
            blocking::serve(server);
        }
        input.source.is_stepping = single_steps > 0;
        let most = if single_steps > 0 { 1 } else { STEP_RECORDS };
        let applied = group::receive(server, (&peer, client.db), input, most).and_then(|mut group| {
            let env = &mut Env { server, client: &mut client, out: &mut out };
            apply(env, &mut input.source, &mut group).inspect_err(|_| input.source.note_stuck())?;
            if single_steps > 0 {
                single_steps -= 1;
                input.source.note_up();
            }
            Ok(group.asks_for_acknowledgement || server.setting(Id::ReplicaAcks) > 0)
        });
        match applied {
            Ok(true) => input.source.acknowledge()?,
            Ok(false) => {}
            Err(error) if is_too_large(&error) => {
                log!("a part of the stream cannot be applied here, so a full sync follows: {}", error.cause());
                return adopt(server, &input.source, None).and(Err(error));
            }
            Err(error @ (Error::Store(_) | Error::NoRoomToStage(_))) => {
                input.source.note_stuck();
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        out.shrink_to(limits::OUTPUT_KEPT_BYTES);
        runtime().yield_now();
    }
}
