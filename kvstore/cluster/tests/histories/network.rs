//! Connections between machines. Each keeps its order, and holds what it cannot deliver, as TCP does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub type Wire = u64;

#[derive(Clone)]
pub enum Packet {
    OpenBus,
    Bus(Arc<[u8]>),
    /// A replica asks this node for its stream.
    OpenStream(pavo_cluster::Name),
    /// All that the primary has, and then each write.
    Dump(Vec<u32>),
    Write(u32),
    Flushed(usize),
    Close,
}

/// The sender, and each packet with the time from which it can arrive.
type Queue = (usize, VecDeque<(u64, Packet)>);

#[derive(Default)]
pub struct Network {
    /// By the wire and its receiver.
    queues: BTreeMap<(Wire, usize), Queue>,
    pub cuts: BTreeSet<(usize, usize)>,
    last_wire: Wire,
}

impl Network {
    pub fn new_wire(&mut self) -> Wire {
        self.last_wire += 1;
        self.last_wire
    }

    pub fn send(&mut self, wire: Wire, (from, to): (usize, usize), due: u64, packet: Packet) {
        self.queues.entry((wire, to)).or_insert((from, VecDeque::new())).1.push_back((due, packet));
    }

    /// What a machine had yet to send is lost with its power.
    pub fn forget_from(&mut self, machine: usize) {
        self.queues.retain(|_, (from, _)| *from != machine);
    }

    /// Each with its wire, its sender and its receiver.
    pub fn arrivals(&mut self, now: u64, is_awake: impl Fn(usize) -> bool) -> Vec<(Wire, usize, usize, Packet)> {
        let mut arrived = Vec::new();
        self.queues.retain(|&(wire, to), (from, queue)| {
            while is_awake(to) && !self.cuts.contains(&(*from, to)) && queue.front().is_some_and(|first| first.0 <= now)
            {
                arrived.extend(queue.pop_front().map(|(_, packet)| (wire, *from, to, packet)));
            }
            // One that was given up before it was open leaves no trace.
            let is_opening = matches!(queue.front(), Some((_, Packet::OpenBus | Packet::OpenStream(_))));
            !(queue.is_empty() || is_opening && matches!(queue.back(), Some((_, Packet::Close))))
        });
        arrived
    }
}
