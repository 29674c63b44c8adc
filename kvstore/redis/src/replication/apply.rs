//! Applies a primary's stream. Whatever has arrived whole goes into one batch, together with the offset after it.
//!
//! A command that fails stops the stream, so a replica is never quietly different from its primary.

use super::replica::{Primary, adopt};
use super::{Feed, Identity};
use crate::call::transact;
use crate::client::{Client, Nesting};
use crate::draft::Upload;
use crate::locks::{Mode, Plan};
use crate::peer::Charge;
use crate::prelude::*;
use crate::rdb::input::Input;
use crate::server::Shared;
use crate::table::{Row, table};
use alloc::sync::Arc;
use core::convert::Infallible;
use pavo_api::{memory, runtime};

/// These name a moment, and it is the primary that says when that has passed.
const ABSOLUTE_OPTIONS: [&str; 3] = ["pxat", "exat", "absttl"];

const CHARGE_STEP_BYTES: usize = 48 << 10;

struct Received {
    args: OwnedArgs,
    /// The same in words that Pavo has.
    translation: Option<OwnedArgs>,
    uploads: Vec<Upload>,
    /// The bytes of the uploads, and of the longer lengths that they had.
    diverted_bytes: u64,
    _memory: Vec<Charge>,
}

/// Newer servers send this for `HINCRBYFLOAT`, whether or not any field expires.
fn translate(a: Args) -> Option<OwnedArgs> {
    let keeps_deadlines = a.is(0, "hsetex") && a.is(2, "keepttl") && a.is(3, "fields");
    keeps_deadlines.then(|| OwnedArgs::new([&b"HSET"[..], a.at(1)].into_iter().chain(a.from(5))))
}

fn receive(server: &Arc<Shared>, client: &Client, input: &mut Input<Primary>) -> Result<Received> {
    let (mut args, mut uploads, mut diverted_bytes, mut memory) = (OwnedArgs::default(), Vec::new(), 0, Vec::new());
    let (count, mut uncharged) = (input.count(b'*')?, 0);
    if count == 0 {
        return Err("ERR the stream has an empty command".into());
    }
    for index in 0..count {
        let len = input.count(b'$')?;
        let is_large = len > limits::BUFFERED_VALUE_MAX_BYTES;
        if is_large && index > 0 && table().find(args.args()).is_some_and(|row| row.streams(index)) {
            let mut upload = Upload::new(server, index, Ok(()));
            for start in (0..len).step_by(limits::STEP_BYTES) {
                upload.write(server, input.bytes(limits::STEP_BYTES.min(len - start))?);
            }
            diverted_bytes += (len + Digits::new(len as i64).len() - 1) as u64;
            uploads.push(upload);
            args.push(&[]);
        } else {
            // It is in the input, in the arguments, and in the history.
            uncharged = len.saturating_mul(3).saturating_add(uncharged + 64);
            if uncharged > CHARGE_STEP_BYTES {
                memory.push(Charge::new(&client.peer, core::mem::take(&mut uncharged))?);
            }
            args.try_push(input.bytes(len)?)?;
        }
        if input.bytes(2)? != b"\r\n" {
            return Err("ERR an argument in the stream is longer than it says".into());
        }
    }
    Ok(Received { translation: translate(args.args()), args, uploads, diverted_bytes, _memory: memory })
}

fn receive_group(
    server: &Arc<Shared>,
    client: &Client,
    input: &mut Input<Primary>,
    most: usize,
) -> Result<Vec<Received>> {
    let (mut group, mut is_in_transaction, mut bytes) = (Vec::new(), false, 0);
    loop {
        let command = receive(server, client, input)?;
        let args = command.args.args();
        is_in_transaction = args.is(0, "multi") || is_in_transaction && !args.is(0, "exec");
        if bytes > server.store.batch_max_bytes() {
            return Err(Error::Memory);
        }
        bytes += OwnedArgs::size_of(args) + size_of::<Received>();
        let ends = args.is(0, "replconf") || group.len() + 1 >= most || bytes >= limits::STEP_BYTES;
        group.push(command);
        if !is_in_transaction && (ends || !input.has_buffered()) {
            return Ok(group);
        }
    }
}

/// The row of a command that is not just part of the stream's framing.
fn row_of(args: Args) -> Result<Option<&'static Row>> {
    if ["multi", "exec", "select", "ping", "replconf"].iter().any(|name| args.is(0, name)) {
        return Ok(None);
    }
    let row = table().find(args).ok_or_else(|| table().unknown(args))?;
    if !row.accepts(args.len()) {
        return Err(Error::arity(row.name));
    }
    let is_data = row.has(WRITE | MAY_WRITE) && !row.has(ADMIN) || row.name.starts_with("script|");
    if is_data { Ok(Some(row)) } else { Err("ERR it is not a write".into()) }
}

fn blame(args: Args, error: Error) -> Error {
    if matches!(error, Error::Memory | Error::Store(_)) {
        return error;
    }
    let shown = |index| lossy(args.get(index).unwrap_or_default()).into_owned();
    format!("ERR the primary's {} of '{}' cannot be applied: {}", shown(0), shown(1), error.cause()).into()
}

fn run_one(c: &mut Call, command: &mut Received) -> Result {
    let args = command.translation.as_ref().unwrap_or(&command.args).args();
    if args.is(0, "select") {
        let db = usize::try_from(args.int(1)?).ok().filter(|&db| db < limits::DATABASES);
        c.client.db = db.ok_or("ERR Pavo has 16 databases")?;
    }
    let Some(row) = row_of(args)? else { return Ok(()) };
    let takes_options = matches!(row.name, "set" | "getex" | "restore");
    let has_option = || (2..args.len()).any(|index| ABSOLUTE_OPTIONS.iter().any(|option| args.is(index, option)));
    c.set_now((row.name.ends_with("expireat") || takes_options && has_option()).then_some(0));
    (c.client.uploads, c.client.nesting) = (core::mem::take(&mut command.uploads), Nesting::Transaction);
    let result = c.with_room(row, args);
    c.client.backlog.cut(c.out, 0);
    c.server.stats.of(row).record(0, result.is_err());
    // Libraries are stored apart from the batch, so after a power cut one of these may come a second time.
    let is_repeat = |error: &Error| ["already exists", "not found"].iter().any(|end| error.message().ends_with(end));
    result.or_else(|error| if row.name.starts_with("function|") && is_repeat(&error) { Ok(()) } else { Err(error) })
}

fn apply(env: &mut Env, primary: &Primary, group: &mut [Received]) -> Result {
    let (mut plan, mut keys) = (Plan::new(Mode::Shared, Mode::Alone), Vec::new());
    let mut feed = Feed::relayed(group.iter().map(|command| command.diverted_bytes).sum());
    for command in &*group {
        feed.plain(command.args.args().from(0));
        let args = command.translation.as_ref().unwrap_or(&command.args).args();
        let Some(row) = row_of(args).map_err(|error| blame(args, error))? else { continue };
        row.extend_plan(args, &mut plan);
        row.keys.each(args, row.flags, |index| keys.push(args.at(index)));
        if row.has(OPTIMISTIC | DANGEROUS | SCRIPT) {
            plan.gate = Mode::Alone;
        }
    }
    crate::keyspace::prefetch(env.server, env.client, keys.into_iter(), false);
    let db = env.client.db;
    transact(env, &mut plan, |c| {
        primary.socket.require_wanted()?;
        for command in group.iter_mut() {
            run_one(c, command).map_err(|error| blame(command.args.args(), error))?;
        }
        if c.client.db != db {
            let identity = c.server.replication.state.lock().identity.clone().expect("a replica that follows has one");
            Identity { db: c.client.db, ..identity }.save(&mut c.txn)?;
        }
        c.client.feed = Some(feed);
        Ok(())
    })?;
    let mut state = env.server.replication.state.lock();
    if state.generation == primary.generation {
        state.identity.iter_mut().for_each(|identity| identity.db = env.client.db);
    }
    Ok(())
}

/// `was_stuck` says that the last attempt met a command that failed. This one then goes a command at a time, to get as
/// far as that command.
pub fn run(server: &Arc<Shared>, input: &mut Input<Primary>, was_stuck: bool) -> Result<Infallible> {
    let mut client = Client::internal(server);
    client.db = server.replication.state.lock().identity.as_ref().map_or(0, |identity| identity.db);
    client.follows_primary = true;
    let peer = client.peer.clone();
    let mut out = Reply::new(peer.clone());
    let mut single_steps = if was_stuck { limits::STEP_RECORDS } else { 0 };
    loop {
        if server.waiters.has_ready() {
            crate::blocking::serve(server);
        }
        let most = if single_steps > 0 { 1 } else { limits::STEP_RECORDS };
        let applied = receive_group(server, &client, input, most).and_then(|mut group| {
            let env = &mut Env { server, client: &mut client, out: &mut out };
            memory::metered(&peer.account, || apply(env, &input.source, &mut group))
                .inspect_err(|_| input.source.note_stuck())?;
            if single_steps > 0 {
                single_steps -= 1;
                input.source.note_up();
            }
            Ok(group.iter().any(|command| command.args.args().is(0, "replconf")))
        });
        match applied {
            Ok(true) => input.source.acknowledge()?,
            Ok(false) => {}
            // A dump can bring a value of any size.
            Err(error @ (Error::Memory | Error::Store(pavo_store::Error::BatchTooLarge(_)))) => {
                return adopt(server, &input.source, None).and(Err(error));
            }
            Err(error) => return Err(error),
        }
        runtime().yield_now();
    }
}
