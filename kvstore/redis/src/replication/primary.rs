//! Serves a replica, on the fiber of the connection that asked. Nothing here holds a lock while it waits for the socket.

use super::socket::Socket;
use super::{announce, outside_ip};
use crate::clients::{Client, Introduction, Wait};
use crate::execute::{Shared, on_own_behalf};
use crate::history::{Phase, Replica};
use crate::locks::Mode;
use crate::prelude::*;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;
use pavo_api::net::{Interest, Stream};
use pavo_api::{Instant, log, runtime};
use pavo_data::codec::OFFSET_COUNTER;
use pavo_data::codec::listpack::Form;
use pavo_data::db::identity::{Identity, random_hex};
use pavo_data::rdb::export::Export;
use pavo_data::rdb::{Dialect, SHARED_VERSION};
use pavo_resp::Value;

const ACK_MAX_BYTES: usize = 256;

/// How many replicas have the stream up to `offset`, as `wait` wants it.
pub fn count_caught_up(server: &Shared, offset: u64, wait: &Wait) -> i64 {
    let has_it = |replica: &&Arc<Replica>| match wait.is_flushed_here {
        None => replica.is_online.load(SeqCst) && replica.acknowledged.load(SeqCst) >= offset,
        Some(_) => replica.flushed.load(SeqCst) > offset,
    };
    server.replication.state.lock().replicas.iter().filter(has_it).count() as i64
}

pub fn ask_for_acknowledgements(server: &Arc<Shared>) {
    if !server.replication.state.lock().replicas.is_empty() {
        announce(server, &[b"REPLCONF", b"GETACK", b"*"]);
    }
}

/// Leaves the list of replicas when it is dropped.
struct Enlisted<'a>(&'a Shared, Arc<Replica>);

impl Drop for Enlisted<'_> {
    fn drop(&mut self) {
        self.0.replication.state.lock().replicas.retain(|other| !Arc::ptr_eq(other, &self.1));
    }
}

/// Counts among the older replicas until it is dropped.
struct Older<'a>(&'a Shared);

impl<'a> Older<'a> {
    fn new(server: &'a Shared) -> Self {
        server.replication.older_replicas.fetch_add(1, SeqCst);
        // Commands that have chosen their words already end first.
        drop(server.locks.hold_global());
        Self(server)
    }
}

impl Drop for Older<'_> {
    fn drop(&mut self) {
        self.0.replication.older_replicas.fetch_sub(1, SeqCst);
    }
}

fn dialect_of(server: &Shared, introduction: &Introduction) -> Dialect {
    let setting = server.setting(Id::DumpListpackForm);
    match introduction.dialect {
        _ if introduction.is_pavo => Dialect { version: SHARED_VERSION, ..Dialect::of_family(false) },
        // Only the setting tells Redis 8.0 to 8.6 from 8.8.
        Some(dialect) if dialect.listpack_form.or_configured(setting) == Form::Old => {
            Dialect { has_newest_streams: false, ..dialect }
        }
        Some(dialect) => dialect,
        None if introduction.wants_dump_only => Dialect::configured(&server.data),
        None => Dialect::default(),
    }
}

/// Returns when the connection is to be closed.
pub fn serve(server: &Arc<Shared>, client: &Client, stream: &mut dyn Stream, id: Option<&[u8]>, offset: Option<u64>) {
    let (peer, introduction) = (&client.peer, client.introduction.as_deref().cloned().unwrap_or_default());
    let ip = introduction.ip.clone().unwrap_or_else(|| outside_ip(server, stream.peer_address()));
    let mut socket = Socket { server, stream, is_wanted: &|| !peer.is_killed(), patience: None };
    peer.details.lock().is_replica = true;
    let result = if introduction.wants_dump_only {
        Export::with(
            &server.data,
            || server.while_whole(),
            |export| send_dump(&mut socket, export, &introduction, id.is_some()),
        )
    } else {
        let (sent, acknowledged, flushed, last_heard, is_online) = Default::default();
        let (ip, port) = (ip.clone(), introduction.port);
        let replica = Replica { peer: peer.clone(), ip, port, sent, acknowledged, flushed, last_heard, is_online };
        follow(server, &mut socket, Arc::new(replica), &introduction, (id, offset))
    };
    if let Err(error) = result {
        log!("replica {}:{} is gone: {}", ip.escape_debug(), introduction.port, error.cause());
    }
}

fn follow(
    server: &Arc<Shared>,
    socket: &mut Socket,
    replica: Arc<Replica>,
    introduction: &Introduction,
    (id, offset): (Option<&[u8]>, Option<u64>),
) -> Result {
    let replication = &server.replication;
    let older = (!dialect_of(server, introduction).has_newest_streams).then(|| Older::new(server));
    let mut state = replication.state.lock();
    if state.identity.is_none() {
        drop(state);
        on_own_behalf(server, Mode::Alone, |c| {
            let offset = c.db.txn.counter(OFFSET_COUNTER) as u64;
            replication.change(|state| {
                (state.identity.is_none() && state.link.is_none() && !state.lacks_data).then(|| {
                    let old = state.restart_history(Some(Identity::new(None, 0)), offset);
                    state.is_unsaved = true;
                    old
                })
            });
            Ok(())
        })?;
        state = replication.state.lock();
    }
    let is_following = state.link.as_ref().is_none_or(|link| link.phase == Phase::Following);
    let identity = state.identity.clone().filter(|_| is_following).ok_or("ERR this replica has lost its primary")?;
    let readable_from = older.as_ref().map_or(0, |_| replication.newest_words_before.load(SeqCst));
    let kept = state.history.start().max(readable_from)..=state.history.end();
    let resumed = id.zip(offset).filter(|&(id, offset)| identity.continues(id, offset) && kept.contains(&offset));
    replica.sent.store(resumed.map_or(*kept.end(), |(_, offset)| offset), SeqCst);
    replica.last_heard.store(runtime().now().0, Relaxed);
    state.replicas.push(replica.clone());
    drop(state);
    let enlisted = Enlisted(server, replica);
    let replica = &*enlisted.1;

    if resumed.is_some() {
        replication.partial_syncs.fetch_add(1, Relaxed);
        let new_id = if introduction.takes_new_id { format!(" {}", identity.id) } else { String::new() };
        socket.send(format!("+CONTINUE{new_id}\r\n").as_bytes())?;
    } else {
        replication.full_syncs.fetch_add(1, Relaxed);
        replication.refused_partial_syncs.fetch_add(id.is_some_and(|id| id != b"?").into(), Relaxed);
        Export::with(
            &server.data,
            || server.while_whole(),
            |export| {
                replica.sent.store(export.offset, SeqCst);
                send_dump(socket, export, introduction, id.is_some())
            },
        )?;
    }
    replica.last_heard.store(runtime().now().0, Relaxed);
    // A replica finds the mark only at the very end of what it has read, so nothing may follow until it answers.
    let must_answer_first = resumed.is_none() && introduction.takes_end_mark;
    replica.is_online.store(!must_answer_first, SeqCst);
    stream_to(socket, replica, id.is_some())
}

fn send_dump(socket: &mut Socket, export: &Export, introduction: &Introduction, is_psync: bool) -> Result {
    let server = socket.server;
    if is_psync {
        let id = server.replication.state.lock().identity.as_ref().map(|identity| identity.id.clone());
        socket
            .send(format!("+FULLRESYNC {} {}\r\n", id.as_ref().unwrap_or(&server.run_id), export.offset).as_bytes())?;
    }
    export.dialect.set(dialect_of(server, introduction));
    let has_keys = !introduction.wants_functions_only;
    let end_mark = if introduction.takes_end_mark { random_hex(40) } else { String::new() };
    if introduction.takes_end_mark {
        socket.send(format!("$EOF:{end_mark}\r\n").as_bytes())?;
    } else {
        // The length has to come first, and the dump is the same each time.
        let (mut len, mut last_sign) = (0, runtime().now());
        export.write(has_keys, &mut |bytes, _| {
            len += bytes.len();
            if runtime().now().since(last_sign) < Duration::from_secs(1) {
                return Ok(());
            }
            last_sign = runtime().now();
            socket.send(b"\n")
        })?;
        socket.send(format!("${len}\r\n").as_bytes())?;
    }
    export.write(has_keys, &mut |bytes, _| socket.send(bytes))?;
    socket.send(end_mark.as_bytes())
}

fn take_acknowledgements(socket: &mut Socket, replica: &Replica, unread: &mut Vec<u8>) -> Result {
    let mut buffer = [0; ACK_MAX_BYTES];
    while let len @ 1.. = socket.receive(&mut buffer)? {
        replica.last_heard.store(runtime().now().0, Relaxed);
        unread.extend_from_slice(&buffer[..len]);
        loop {
            // A replica sends empty lines while it loads.
            let mut rest = unread.trim_ascii_start();
            let is_flat = rest.starts_with(b"*") && rest.iter().filter(|&&byte| byte == b'*').count() < 16;
            let command = if is_flat { Value::take(&mut rest) } else { None };
            let left = if command.is_some() { rest.len() } else { unread.trim_ascii_start().len() };
            unread.drain(..unread.len() - left);
            let Some(Value::Array(words)) = command else { break };
            if let [_, Value::Bulk(kind), Value::Bulk(offset), more @ ..] = &words[..]
                && kind.eq_ignore_ascii_case(b"ack")
            {
                replica.acknowledged.fetch_max(parse_integer(offset).unwrap_or(0).max(0) as u64, SeqCst);
                if let [Value::Bulk(kind), Value::Bulk(offset)] = more
                    && kind.eq_ignore_ascii_case(b"fack")
                {
                    replica
                        .flushed
                        .fetch_max(parse_integer(offset).map_or(0, |it| it.max(-1).wrapping_add(1) as u64), SeqCst);
                }
                replica.is_online.store(true, SeqCst);
                socket.server.replication.acknowledged.wake_all();
            }
        }
        if unread.len() > ACK_MAX_BYTES {
            return Err("ERR it sent something that is not an acknowledgement".into());
        }
    }
    Ok(())
}

fn stream_to(socket: &mut Socket, replica: &Replica, acknowledges: bool) -> Result {
    let (server, mut unread) = (socket.server, Vec::new());
    loop {
        take_acknowledgements(socket, replica, &mut unread)?;
        let sent = replica.sent.load(SeqCst);
        let (part, lsn) = {
            let history = &server.replication.state.lock().history;
            (replica.is_online.load(SeqCst).then(|| history.part_at(sent)).flatten(), history.lsn)
        };
        let Some(part) = part else {
            let since = if acknowledges { Instant(replica.last_heard.load(Relaxed)) } else { runtime().now() };
            // Reading acknowledgements does not fault, so a wake-up that came since the look above is still there.
            socket.wait(Interest::Read, since)?;
            continue;
        };
        if server.syncs_always() {
            server.store.wait_durable(lsn)?;
        }
        let bytes = part.into_bytes()?;
        socket.require_wanted()?;
        socket.send(&bytes)?;
        replica.sent.store(sent + bytes.len() as u64, SeqCst);
        runtime().yield_now();
    }
}
