//! The fiber that follows a primary: it connects, syncs, applies the stream, and starts over when that fails.

use super::socket::{Lines, Socket, encode};
use super::threat::Threat;
use super::{apply, connect, failover, host_forward, kept, obstacles, room};
use crate::clients::Client;
use crate::execute::{Env, Shared, on_own_behalf, unlocked};
use crate::history::{Failover, Link, Phase};
use crate::locks::Mode;
use crate::prelude::*;
use crate::scripting::libraries;
use alloc::sync::Arc;
use core::net::Ipv4Addr;
use core::time::Duration;
use pavo_api::net::Interest;
use pavo_api::{Instant, log, runtime};
use pavo_data::codec::OFFSET_COUNTER;
use pavo_data::db::identity::{ID_BYTES, Identity};
use pavo_data::rdb::Obstacle;
use pavo_data::rdb::import::Import;
use pavo_data::rdb::input::{Input, Pull};
use pavo_store::Lsn;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ACK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// After a full sync that failed, which costs the primary a whole dump each time.
const RESYNC_AFTER_MAX: Duration = Duration::from_secs(60);
/// After a command that failed again, which may be the end of a large transaction.
const STUCK_RETRY_AFTER_MAX: Duration = Duration::from_secs(5);

pub struct Primary<'a> {
    pub socket: Socket<'a>,
    pub generation: u64,
    /// When the next acknowledgement is due, once the stream has begun.
    next_ack: Option<Instant>,
    /// The volume is nearly full, and a full sync has found nothing more to win back.
    is_cramped: bool,
    /// Of the latest full sync.
    threat: Threat,
    /// An offset that is on flash, and a later one that will be with this LSN.
    flushed: u64,
    flushing: (u64, Lsn),
    /// Whether it applies one command at a time, so that all before a failure is applied.
    pub is_stepping: bool,
}

impl Primary<'_> {
    fn update(&self, change: impl FnOnce(&mut Link)) {
        update(self.socket.server, self.generation, change);
    }

    pub fn note_up(&self) {
        self.update(|link| {
            if core::mem::replace(&mut link.phase, Phase::Following) != Phase::Following {
                (link.error, link.is_stuck, link.obstacle) = (None, false, None);
                link.last_followed = runtime().now();
                log!("following {}:{}", link.host, link.port);
            }
        });
    }

    pub fn note_stuck(&self) {
        self.update(|link| link.is_stuck = true);
    }

    /// For a command that cannot be applied. Gives the error that ends the link.
    pub fn stop_at(&self, obstacle: Obstacle) -> Error {
        let refusal = obstacles::refusal(&obstacle);
        self.update(|link| (link.is_stuck, link.obstacle) = (true, self.is_stepping.then_some(obstacle)));
        refusal
    }

    /// Acknowledges, if the primary has heard nothing for a while.
    pub fn keep_alive(&mut self) -> Result {
        if self.next_ack.is_some_and(|due| runtime().now() >= due) { self.acknowledge() } else { Ok(()) }
    }

    /// With `appendfsync always`, what is acknowledged is durable, so `WAIT` on the primary means that too.
    pub fn acknowledge(&mut self) -> Result {
        let server = self.socket.server;
        let (offset, lsn) = {
            let history = &server.replication.state.lock().history;
            (history.end(), history.lsn)
        };
        if server.syncs_always() {
            server.store.wait_durable(lsn)?;
        }
        self.next_ack = Some(runtime().now() + ACK_EVERY);
        if self.flushing.1 <= server.store.durable_lsn() {
            self.flushed = core::mem::replace(&mut self.flushing, (offset, lsn)).0;
        }
        let flushed = if lsn <= server.store.durable_lsn() { offset } else { self.flushed };
        let [offset, flushed] = [offset, flushed].map(|offset| Digits::new(offset as i64));
        let words: [&[u8]; 5] = [b"REPLCONF", b"ACK", &offset, b"FACK", &flushed];
        self.socket.send(&encode(&words[..if self.may_confirm() { 5 } else { 3 }]))
    }

    /// An election may forbid it. It is asked after the offset has been read, so that whatever this replica says in a later
    /// election covers that.
    fn may_confirm(&self) -> bool {
        let server = self.socket.server;
        if server.cluster.is_none() || server.setting(Id::ReplicaAcks) == 0 {
            return true;
        }
        let node = server.replication.state.lock().link.as_ref().and_then(|link| link.node);
        server.with_cluster(|cluster, _| cluster.confirms_to() == node).unwrap_or(false) && (self.socket.is_wanted)()
    }
}

impl Pull for Primary<'_> {
    fn pull(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let since = runtime().now();
        loop {
            self.keep_alive()?;
            self.socket.require_wanted()?;
            match self.socket.receive(buffer)? {
                0 => self.socket.wait(Interest::Read, since)?,
                len => {
                    self.update(|link| {
                        let now = runtime().now();
                        link.last_heard = Some(now);
                        if link.phase == Phase::Following {
                            link.last_followed = now;
                        }
                        link.synced_bytes += len as u64;
                    });
                    self.threat.read_bytes += len as u64;
                    return Ok(len);
                }
            }
        }
    }

    fn between_batches(&mut self) -> Result {
        // More of the dump may yet show that the old data can go.
        self.is_cramped = self.is_cramped || !room::make(&mut self.socket, &self.threat)? && self.threat.may_give_up();
        Ok(())
    }

    fn expect_keys(&mut self, db: usize, keys: u64) {
        self.threat.expect_keys(db, keys);
    }

    fn meet(&mut self, obstacle: Obstacle) -> Result {
        self.is_stepping = true;
        Err(self.stop_at(obstacle))
    }
}

fn update(server: &Shared, generation: u64, change: impl FnOnce(&mut Link)) {
    let mut state = server.replication.state.lock();
    if state.generation == generation {
        state.link.as_mut().map(change);
    }
}

pub fn run(server: &Arc<Shared>) {
    let (replication, mut pause) = (&server.replication, RETRY_AFTER);
    let current = || {
        let state = replication.state.lock();
        state.link.clone().map(|link| (link, state.generation))
    };
    while let Some((link, generation)) =
        replication.news.wait(|| if server.is_stopping() { Some(None) } else { current().map(Some) })
    {
        let Err(error) = attempt(server, &link, generation);
        let cause = error.cause().escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"");
        if server.store.stats().full && cause.contains(&pavo_store::Error::Full.to_string()) {
            kept::give_way(server);
        }
        let mut state = replication.state.lock();
        let is_wanted = state.generation == generation && !server.is_stopping();
        let Some(link) = state.link.as_mut() else { continue };
        let phase = core::mem::take(&mut link.phase);
        if phase == Phase::Following {
            link.down_since = Some(runtime().now());
        }
        if is_wanted && link.error.replace(cause.clone()).as_ref() != Some(&cause) {
            log!("the link to {}:{} is down: {cause}", link.host, link.port);
        }
        pause = match phase {
            Phase::Syncing if is_wanted => RESYNC_AFTER_MAX.min(2 * pause),
            Phase::Connecting if is_wanted && link.is_stuck => STUCK_RETRY_AFTER_MAX.min(2 * pause),
            _ => RETRY_AFTER,
        };
        drop(state);
        let has_changed = || (server.is_stopping() || replication.state.lock().generation != generation).then_some(());
        replication.news.wait_until(Some(runtime().now() + pause), has_changed);
    }
}

fn attempt(server: &Arc<Shared>, link: &Link, generation: u64) -> Result<core::convert::Infallible> {
    if link.host.is_empty() {
        return Err("ERR the primary's address is not known".into());
    }
    let mut stream = connect(server, (&link.host, link.port), Id::TlsReplication, CONNECT_TIMEOUT)?;
    let is_wanted = &|| server.replication.state.lock().generation == generation;
    let socket = Socket { server, stream: &mut *stream, is_wanted, patience: None };
    let (threat, flushed, flushing) = Default::default();
    let input = &mut Input::new(Primary {
        socket,
        generation,
        next_ack: None,
        is_cramped: false,
        threat,
        flushed,
        flushing,
        is_stepping: false,
    });

    introduce(input)?;
    link.node.map_or(Ok(()), |node| require_node(input, node))?;
    link.obstacle.as_ref().map_or(Ok(()), |obstacle| obstacles::require_gone(input, obstacle))?;
    let (known, offset) = {
        let state = server.replication.state.lock();
        (state.identity.clone().filter(|_| link.obstacle.is_none()), state.history.end())
    };
    let (id, next) = known.as_ref().map_or(("?", -1), |identity| (&identity.id, offset as i64 + 1));
    let answer = ask_for_stream(input, id, next)?;
    let is_id = |id: &str| id.len() == ID_BYTES && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match (&answer.split(' ').collect::<Vec<_>>()[..], known) {
        (["+FULLRESYNC", id, offset], _) if is_id(id) => {
            let offset = offset.parse::<i64>().ok().filter(|&offset| offset >= 0).ok_or(NOT_INTEGER)?;
            sync_fully(server, input, id, offset)?;
        }
        (["+CONTINUE", id], Some(known)) if is_id(id) && *id != known.id => {
            adopt(server, &input.source, Some(known.branched(Some((*id).into()), offset)))?;
        }
        (["+CONTINUE", ..], Some(_)) => {}
        _ => return Err(format!("ERR the primary answered PSYNC with {answer}").into()),
    }
    let is_stuck = link.is_stuck && answer.starts_with("+CONTINUE");
    input.source.is_stepping = is_stuck;
    if !is_stuck {
        input.source.note_up();
    }
    input.source.acknowledge()?;
    apply::run(server, input)
}

/// In a failover, that also makes the other server a primary.
fn ask_for_stream(input: &mut Input<Primary>, id: &str, next: i64) -> Result<String> {
    let (server, next) = (input.source.socket.server, Digits::new(next));
    let words: [&[u8]; 4] = [b"PSYNC", id.as_bytes(), &next, b"FAILOVER"];
    if server.replication.state.lock().failover != Some(Failover::Switching) {
        return request(input, &words[..3]);
    }
    let mut answer = request(input, &words)?;
    // An earlier request has made it one, and its answer was lost.
    if answer.contains("can't be sent to a") {
        answer = request(input, &words[..3])?;
    }
    on_own_behalf(server, Mode::Alone, |c| {
        input.source.socket.require_wanted()?;
        if answer.starts_with('+') {
            failover::end(server, "the replica has taken over");
            return Ok(());
        }
        failover::call_off(c, &format!("the replica answered {}", answer.escape_debug()))
    })?;
    Ok(answer)
}

pub fn request(input: &mut Input<Primary>, words: &[&[u8]]) -> Result<String> {
    input.source.socket.send(&encode(words))?;
    Ok(String::from_utf8_lossy(&input.line()?).into())
}

/// A blank machine at the primary's address would otherwise wipe this copy.
fn require_node(input: &mut Input<Primary>, node: pavo_cluster::Name) -> Result {
    // A user that may only replicate is refused this, and must do without.
    let answer = request(input, &[b"CLUSTER", b"MYID"])?;
    if answer.starts_with("-NOPERM") || answer.starts_with('$') && input.line()? == node.as_bytes() {
        return Ok(());
    }
    Err(format!("ERR the server at that address is not node {node}").into())
}

fn introduce(input: &mut Input<Primary>) -> Result {
    let server = input.source.socket.server;
    let settings = server.settings.lock().clone();
    let (user, password) = (settings.text(Id::MasterUser), settings.text(Id::MasterAuth));
    let greeting: Vec<&[u8]> = match (user, password) {
        (_, []) => vec![b"PING"],
        ([], _) => vec![b"AUTH", password],
        _ => vec![b"AUTH", user, password],
    };
    let answer = request(input, &greeting)?;
    // A primary whose device has failed can still give what it has.
    if !answer.starts_with('+') && !answer.starts_with("-MISCONF") {
        // One that does not know the command repeats its arguments, and the cause goes to the log.
        let answer = answer.split(", with args beginning with").next().unwrap_or_default();
        return Err(format!("ERR the primary answered {} with {answer}", lossy(greeting[0])).into());
    }
    let forward = host_forward(server);
    let port = match server.setting(Id::ReplicaAnnouncePort) {
        0 if server.setting(Id::TlsReplication) != 0 && server.setting(Id::TlsPort) != 0 => server.setting(Id::TlsPort),
        0 => forward.map_or(server.port(), |host| host.port()).into(),
        port => port,
    };
    let ip = match settings.text(Id::ReplicaAnnounceIp) {
        [] => forward.map(|_| Ipv4Addr::LOCALHOST.to_string().into_bytes()),
        ip => Some(ip.to_vec()),
    };
    // A primary that does not know one of these does without it.
    request(input, &[b"REPLCONF", b"listening-port", &Digits::new(port)])?;
    ip.map(|ip| request(input, &[b"REPLCONF", b"ip-address", &ip])).transpose()?;
    // Valkey sends fields that expire only to a replica of such a version.
    request(input, &[b"REPLCONF", b"version", b"9.0.0"])?;
    request(input, &[b"REPLCONF", b"capa", b"eof", b"capa", b"psync2", b"capa", b"pavo"]).map(drop)
}

/// Stores the stream's new name, or with `None` sees to it that the next sync is a full one.
pub fn adopt(server: &Arc<Shared>, primary: &Primary, identity: Option<Identity>) -> Result {
    on_own_behalf(server, Mode::Alone, |_| {
        primary.socket.require_wanted()?;
        if server.replication.lacks_data() {
            return Ok(());
        }
        let mut txn = server.store.begin();
        txn.set_growth(pavo_store::Growth::Frees);
        match &identity {
            Some(identity) => identity.save(&mut txn)?,
            None => Identity::forget(&mut txn)?,
        }
        txn.commit()?;
        server.replication.change(|state| {
            state.drop_replicas();
            state.identity = identity;
        });
        Ok(())
    })
}

/// Clients go on reading the old data until one batch puts the new in its place.
fn sync_fully(server: &Arc<Shared>, input: &mut Input<Primary>, id: &str, offset: i64) -> Result {
    input.source.update(|link| (link.phase, link.synced_bytes) = (Phase::Syncing, 0));
    let line = input.line()?;
    let end_mark = line.strip_prefix(b"$EOF:").filter(|mark| mark.len() == ID_BYTES);
    let len = line.strip_prefix(b"$").and_then(parse_integer);
    if end_mark.is_none() && len.is_none() {
        return Err(format!("ERR the primary sent '{}' in place of a dump", line.escape_ascii()).into());
    }
    let start = input.position();
    room::require_possible(server, len)?;
    input.source.threat = Threat::new(server, id, offset as u64, len.unwrap_or(0).max(0) as u64);
    let import = Import::read(&server.data, input, || server.locks.hold_global())
        .map_err(|error| room::make_after(&mut input.source.socket, &input.source.threat, error))?;
    let ends_rightly = match end_mark {
        Some(mark) => input.bytes(ID_BYTES)? == mark,
        None => len == Some((input.position() - start) as i64),
    };
    if !ends_rightly {
        return Err("ERR the primary's dump does not end where it said".into());
    }
    input.source.threat.meet(server, &import)?;
    let (identity, keys) = (Identity::new(Some(id.into()), import.stream_db), import.keys);
    let global = server.locks.hold_global();
    input.source.socket.require_wanted()?;
    libraries::replace_all(server, &import.libraries)?;
    let mut client = Client { follows_primary: true, ..server.internal_client() };
    let mut out = Reply::new(client.peer.clone());
    unlocked(&mut Env { server, client: &mut client, out: &mut out }, Mode::Alone, |c| {
        c.db.txn.add(OFFSET_COUNTER, offset - c.db.txn.counter(OFFSET_COUNTER));
        identity.save(&mut c.db.txn)?;
        import.replace_all(&mut c.db).map(|()| c.call().databases_changed())
    })?;
    server.watchers.touch_all();
    drop(server.replication.change(|state| state.restart_history(Some(identity), offset as u64)));
    drop(global);
    server.store.wait_durable(server.store.last_lsn())?;
    log!("a full sync has brought {keys} keys");
    Ok(())
}
