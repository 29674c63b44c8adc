//! One machine: the real state machine, and a model of what the server does around it.

use crate::network::{Network, Packet, Wire};
use pavo_cluster::message::{Address, Message};
use pavo_cluster::{Action, Cluster, Config, Facts, LinkId, Name, Slot};
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

pub const NODE_TIMEOUT_MS: u64 = 1000;
const STREAM_PATIENCE_MS: u64 = 3000;

pub fn address(machine: usize) -> Address {
    Address { ip: Some(Ipv4Addr::new(10, 0, 0, machine as u8).into()), port: 6379, other_port: 0, bus_port: 16379 }
}

fn machine_at(ip: Option<IpAddr>) -> Option<usize> {
    if let IpAddr::V4(ip) = ip? { Some(ip.octets()[3].into()) } else { None }
}

pub fn name(machine: usize) -> Name {
    Name::parse(format!("{machine:08}{:032}", 0).as_bytes()).unwrap()
}

pub struct Outside {
    pub now: u64,
    pub chance: fastrand::Rng,
    pub network: Network,
    pub delay_max_ms: u64,
    pub is_traced: bool,
}

struct Stream {
    wire: Wire,
    to: usize,
    is_up: bool,
    heard: u64,
}

/// What a power cut takes.
pub struct Running {
    pub cluster: Cluster,
    links: BTreeMap<Wire, (LinkId, usize)>,
    /// The role that the server has taken, which lags behind the state machine's.
    pub follows: Option<Name>,
    pub holds_writes: bool,
    stream: Option<Stream>,
    /// Each one's machine, and how much it has confirmed.
    replicas: BTreeMap<Wire, (usize, usize)>,
    /// Each write that has not been acknowledged, with the offset after it.
    waiting: Vec<(u32, usize)>,
}

pub struct Machine {
    number: usize,
    config: Config,
    stored: Option<Vec<u8>>,
    /// The writes on flash. The offset is their number.
    pub data: Vec<u32>,
    pub running: Option<Running>,
    /// How far its clock is behind, from pauses that stopped it.
    pub lag: u64,
    pub asleep_until: u64,
    /// Its power goes as it next stores its state, before or after that is on flash.
    pub fails_at_store: bool,
}

impl Machine {
    pub fn new(number: usize, replica_acks: usize) -> Self {
        let config = Config {
            address: Address { ip: None, ..address(number) },
            node_timeout: NODE_TIMEOUT_MS,
            needs_full_coverage: true,
            data_age_max: Some(20 * NODE_TIMEOUT_MS),
            migration_barrier: 1,
            allows_migration: true,
            replica_acks,
            ..Config::default()
        };
        Self {
            number,
            config,
            stored: None,
            data: Vec::new(),
            running: None,
            lag: 0,
            asleep_until: 0,
            fails_at_store: false,
        }
    }

    fn facts(&self, now: u64) -> Facts {
        let running = self.running.as_ref();
        Facts {
            silence: 0,
            now: now - self.lag,
            unix_millis: now,
            offset: Some(self.data.len() as u64),
            following: running
                .and_then(|it| it.follows.filter(|_| it.stream.as_ref().is_some_and(|stream| stream.is_up))),
            holds_writes: running.is_some_and(|it| it.holds_writes),
        }
    }

    pub fn start(&mut self, outside: &mut Outside) {
        let (config, facts, seed) = (self.config.clone(), self.facts(outside.now), outside.chance.u64(..));
        let cluster = match &self.stored {
            Some(state) => Cluster::restore(state, config, facts, seed).unwrap(),
            None => Cluster::new(name(self.number), config, facts, seed),
        };
        let (follows, (links, replicas, waiting)) = (cluster.my().primary(), Default::default());
        self.running = Some(Running { cluster, links, follows, holds_writes: false, stream: None, replicas, waiting });
    }

    pub fn cut_power(&mut self, outside: &mut Outside) {
        (self.running, self.fails_at_store) = (None, false);
        outside.network.forget_from(self.number);
    }

    fn send(&self, outside: &mut Outside, wire: Wire, to: usize, packet: Packet) {
        let due = outside.now + outside.chance.u64(..=outside.delay_max_ms);
        outside.network.send(wire, (self.number, to), due, packet);
    }

    pub fn with_cluster<T>(&mut self, outside: &mut Outside, change: impl FnOnce(&mut Cluster) -> T) -> Option<T> {
        let facts = self.facts(outside.now);
        let cluster = &mut self.running.as_mut()?.cluster;
        cluster.observe(facts);
        let (value, work) = (change(cluster), cluster.take_work());
        if work.state.is_some() && self.fails_at_store {
            self.stored = if outside.chance.bool() { work.state } else { self.stored.take() };
            self.cut_power(outside);
            return None;
        }
        self.stored = work.state.or(self.stored.take());
        work.actions.into_iter().for_each(|action| self.act(outside, action));
        Some(value)
    }

    fn act(&mut self, outside: &mut Outside, action: Action) {
        let links = &mut self.running.as_mut().unwrap().links;
        let find = |id| links.iter().find(|(_, link)| link.0 == id).map(|(&wire, link)| (wire, link.1)).unwrap();
        let ((wire, to), packet) = match action {
            Action::Connect(id, to) => {
                let (wire, to) = (outside.network.new_wire(), machine_at(Some(to.ip())).unwrap());
                links.insert(wire, (id, to));
                ((wire, to), Packet::OpenBus)
            }
            Action::Send(id, bytes) => (find(id), Packet::Bus(bytes)),
            Action::Close(id) => (Some(find(id)).inspect(|(wire, _)| _ = links.remove(wire)).unwrap(), Packet::Close),
            Action::Log(line) if outside.is_traced => {
                return println!("{} machine {}: {line}", outside.now, self.number);
            }
            Action::Log(_) => return,
        };
        self.send(outside, wire, to, packet);
    }

    fn confirm(&mut self, outside: &mut Outside) {
        let Some(running) = &self.running else { return };
        if let Some(stream) =
            running.stream.as_ref().filter(|it| it.is_up && running.cluster.confirms_to() == running.follows)
        {
            self.send(outside, stream.wire, stream.to, Packet::Flushed(self.data.len()));
        }
    }

    pub fn receive(&mut self, outside: &mut Outside, wire: Wire, from: usize, packet: Packet) {
        let Some(running) = &mut self.running else {
            return if !matches!(packet, Packet::Close) {
                self.send(outside, wire, from, Packet::Close)
            };
        };
        let (link, stream) =
            (running.links.get(&wire).map(|it| it.0), running.stream.as_mut().filter(|it| it.wire == wire));
        match (packet, link, stream) {
            (Packet::OpenBus, ..) => {
                let link = running.cluster.accepted(address(from).ip, address(self.number).ip);
                running.links.insert(wire, (link, from));
            }
            (Packet::Bus(bytes), Some(link), _) => {
                _ = self.with_cluster(outside, |it| it.receive(link, &Message::parse(&bytes).unwrap()))
            }
            (Packet::OpenStream(wanted), ..) if wanted == name(self.number) && running.follows.is_none() => {
                running.replicas.retain(|_, replica| replica.0 != from);
                running.replicas.insert(wire, (from, 0));
                self.send(outside, wire, from, Packet::Dump(self.data.clone()));
            }
            (Packet::Dump(data), _, Some(stream)) => {
                (self.data, stream.is_up, stream.heard) = (data, true, outside.now);
                self.confirm(outside);
            }
            (Packet::Write(write), _, Some(stream)) => {
                stream.heard = outside.now;
                self.data.push(write);
                self.confirm(outside);
            }
            (Packet::Flushed(offset), ..) if running.replicas.contains_key(&wire) => {
                _ = running.replicas.insert(wire, (from, offset))
            }
            (Packet::Close, ..) => {
                running.links.remove(&wire);
                running.replicas.remove(&wire);
                running.stream.take_if(|stream| stream.wire == wire);
                link.into_iter().for_each(|link| running.cluster.closed(link));
            }
            _ => self.send(outside, wire, from, Packet::Close),
        }
    }

    /// What the server's other fibers do, some time after the state machine has asked for it.
    fn keep(&mut self, outside: &mut Outside) {
        let Some(running) = &mut self.running else { return };
        let (wanted, mut closed) = (running.cluster.my().primary(), Vec::new());
        running.holds_writes = running.cluster.holds_writes();
        let has_changed = core::mem::replace(&mut running.follows, wanted) != wanted;
        closed.extend(
            running
                .stream
                .take_if(|it| has_changed || outside.now > it.heard + STREAM_PATIENCE_MS)
                .map(|it| (it.wire, it.to)),
        );
        if has_changed {
            running.waiting.clear();
            closed.extend(core::mem::take(&mut running.replicas).into_iter().map(|(wire, (to, _))| (wire, to)));
        }
        let primary = running.cluster.my_primary().and_then(|node| Some((node.name, machine_at(node.address.ip)?)));
        if let Some((name, to)) = primary.filter(|_| running.stream.is_none()) {
            let wire = outside.network.new_wire();
            running.stream = Some(Stream { wire, to, is_up: false, heard: outside.now });
            self.send(outside, wire, to, Packet::OpenStream(name));
        }
        closed.into_iter().for_each(|(wire, to)| self.send(outside, wire, to, Packet::Close));
        self.confirm(outside);
    }

    pub fn tick(&mut self, outside: &mut Outside) {
        self.with_cluster(outside, Cluster::tick);
        if outside.chance.u8(..3) != 0 {
            self.keep(outside);
        }
    }

    pub fn serves(&self, slot: Slot) -> bool {
        self.running
            .as_ref()
            .is_some_and(|it| it.follows.is_none() && it.cluster.is_up() && it.cluster.my().slots.has(slot))
    }

    pub fn write(&mut self, outside: &mut Outside, write: u32) {
        let running = self.running.as_mut().unwrap();
        if !running.holds_writes && running.replicas.len() >= self.config.replica_acks {
            self.data.push(write);
            running.waiting.push((write, self.data.len()));
            for (wire, (to, _)) in running.replicas.clone() {
                self.send(outside, wire, to, Packet::Write(write));
            }
        }
    }

    pub fn take_acknowledged(&mut self) -> Vec<u32> {
        let Some(Running { waiting, replicas, .. }) = &mut self.running else { return Vec::new() };
        let is_confirmed =
            |end: usize| replicas.values().filter(|replica| replica.1 >= end).count() >= self.config.replica_acks;
        waiting.extract_if(.., |(_, end)| is_confirmed(*end)).map(|(write, _)| write).collect()
    }
}
