//! The fiber that follows a primary: it connects, syncs, applies the stream, and starts over when that fails.

use super::socket::{Lines, Socket, broken, encode};
use super::threat::Threat;
use super::{address_of, apply, host_forward, kept, room};
use crate::clients::Client;
use crate::execute::{Env, Shared, on_own_behalf, unlocked};
use crate::history::{Link, Phase};
use crate::locks::Mode;
use crate::prelude::*;
use crate::scripting::libraries;
use alloc::sync::Arc;
use core::net::{Ipv4Addr, SocketAddr};
use core::time::Duration;
use pavo_api::net::Interest;
use pavo_api::{Instant, log, runtime};
use pavo_data::codec::OFFSET_COUNTER;
use pavo_data::db::identity::{ID_BYTES, Identity};
use pavo_data::rdb::import::Import;
use pavo_data::rdb::input::{Input, Pull};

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
}

impl Primary<'_> {
    fn update(&self, change: impl FnOnce(&mut Link)) {
        update(self.socket.server, self.generation, change);
    }

    pub fn note_up(&self) {
        self.update(|link| {
            if core::mem::replace(&mut link.phase, Phase::Following) != Phase::Following {
                (link.error, link.is_stuck) = (None, false);
                log!("following {}:{}", link.host, link.port);
            }
        });
    }

    pub fn note_stuck(&self) {
        self.update(|link| link.is_stuck = true);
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
        self.socket.send(&encode(&[b"REPLCONF", b"ACK", &Digits::new(offset as i64)]))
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
                        link.last_heard = Some(runtime().now());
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
    let network = server.replication.network.lock().clone().ok_or("ERR this server has no network")?;
    let ip = address_of(&link.host).expect("it was checked when it was set");
    let forward = host_forward(server).filter(|_| ip.is_loopback());
    let address = SocketAddr::from((forward.map_or(ip, |host| *host.ip()), link.port));
    let mut stream = network.connect(address, runtime().now() + CONNECT_TIMEOUT).map_err(broken)?;
    let is_wanted = &|| server.replication.state.lock().generation == generation;
    let socket = Socket { server, stream: &mut *stream, is_wanted };
    let input =
        &mut Input::new(Primary { socket, generation, next_ack: None, is_cramped: false, threat: Threat::default() });

    introduce(input)?;
    let (known, offset) = {
        let state = server.replication.state.lock();
        (state.identity.clone(), state.history.end())
    };
    let (id, next) = known.as_ref().map_or(("?", -1), |identity| (&identity.id, offset as i64 + 1));
    let answer = request(input, &[b"PSYNC", id.as_bytes(), &Digits::new(next)])?;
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
    if !is_stuck {
        input.source.note_up();
    }
    input.source.acknowledge()?;
    apply::run(server, input, is_stuck)
}

fn request(input: &mut Input<Primary>, words: &[&[u8]]) -> Result<String> {
    input.source.socket.send(&encode(words))?;
    Ok(String::from_utf8_lossy(&input.line()?).into())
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
        return Err(format!("ERR the primary answered {} with {answer}", lossy(greeting[0])).into());
    }
    let forward = host_forward(server);
    let port = match server.setting(Id::ReplicaAnnouncePort) {
        0 => forward.map_or(server.setting(Id::Port), |host| host.port().into()),
        port => port,
    };
    let ip = match settings.text(Id::ReplicaAnnounceIp) {
        [] => forward.map(|_| Ipv4Addr::LOCALHOST.to_string().into_bytes()),
        ip => Some(ip.to_vec()),
    };
    // A primary that does not know one of these does without it.
    request(input, &[b"REPLCONF", b"listening-port", &Digits::new(port)])?;
    ip.map(|ip| request(input, &[b"REPLCONF", b"ip-address", &ip])).transpose()?;
    request(input, &[b"REPLCONF", b"capa", b"eof", b"capa", b"psync2"]).map(drop)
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
