//! Subscribers and monitors. A message is posted to each receiver's mailbox, so a sender never waits for one.
//!
//! - Patterns are matched with no lock held, and a wide delivery lets go of the lock between receivers.
//! - A message is posted only under the lock, to those who are subscribed then, so none follows an unsubscription.
//! - One channel has one delivery at a time, so all its subscribers get its messages in the same order.

use crate::clients::{Client, Nesting, Peer};
use crate::prelude::*;
use crate::table::Row;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::fmt::Write;
use core::ops::Bound;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::{SpinLock, WaitQueue};
use pavo_api::{runtime, turn};
use pavo_resp::Allowance;
use pavo_store::Lsn;
use xxhash_rust::xxh64::xxh64;

const MONITORED_ARGUMENT_MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    Shard,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];
}

/// Names that are copied out of the table together.
const NAMES_PER_LOCK: usize = 64;
/// Work after which a delivery lets go of the lock.
const DELIVERY_STEP_WORK: usize = 64 << 10;

type Name = Arc<[u8]>;
type Subscribers = BTreeMap<Name, BTreeMap<u64, Arc<Peer>>>;

#[derive(Default)]
pub struct Channels {
    topics: SpinLock<[Subscribers; 3]>,
    /// The hashes of the channels on which a message is being delivered.
    delivering: SpinLock<Vec<u64>>,
    delivered: WaitQueue,
    has_monitors: AtomicBool,
    monitors: SpinLock<BTreeMap<u64, Arc<Peer>>>,
}

/// The right to deliver on a channel.
struct Delivery<'a>(&'a Channels, u64);

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        self.0.delivering.lock().retain(|&hash| hash != self.1);
        self.0.delivered.wake_all();
    }
}

/// What a subscription is charged.
pub fn subscription_bytes(name: &[u8]) -> usize {
    name.len() + 512
}

impl Channels {
    /// The caller has taken [`subscription_bytes`], which this gives back in due course.
    pub fn subscribe(&self, client: &mut Client, topic: Topic, name: &[u8]) {
        let name = Name::from(name);
        if client.subscriptions[topic as usize].insert(name.clone()) {
            self.topics.lock()[topic as usize].entry(name).or_default().insert(client.peer.id, client.peer.clone());
        } else {
            client.peer.give_back(subscription_bytes(&name));
        }
        recount(client);
    }

    pub fn unsubscribe(&self, client: &mut Client, topic: Topic, name: &[u8]) {
        if client.subscriptions[topic as usize].remove(name) {
            client.peer.give_back(subscription_bytes(name));
            let names = &mut self.topics.lock()[topic as usize];
            if names.get_mut(name).is_some_and(|peers| peers.remove(&client.peer.id).is_some() && peers.is_empty()) {
                names.remove(name);
            }
        }
        recount(client);
    }

    pub fn leave_all(&self, client: &mut Client) {
        for topic in Topic::ALL {
            while let Some(name) = client.subscriptions[topic as usize].first().cloned() {
                turn::step();
                self.unsubscribe(client, topic, &name);
            }
        }
        if client.is_monitor {
            self.set_monitor(client, false);
        }
    }

    /// Shows `visit` each name that has subscribers, with no lock held.
    pub fn each_name(&self, topic: Topic, mut visit: impl FnMut(&[u8])) {
        let mut last: Option<Name> = None;
        loop {
            let after = last.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            let topics = self.topics.lock();
            let later = topics[topic as usize].range::<[u8], _>((after, Bound::Unbounded));
            let mut names: Vec<Name> = later.take(NAMES_PER_LOCK).map(|(name, _)| name.clone()).collect();
            drop(topics);
            for name in &names {
                turn::spend(turn::STEP_WORK / 8 + name.len());
                visit(name);
            }
            if names.len() < NAMES_PER_LOCK {
                return;
            }
            last = names.pop();
        }
    }

    pub fn count(&self, topic: Topic) -> usize {
        self.topics.lock()[topic as usize].len()
    }

    pub fn subscribers(&self, topic: Topic, name: &[u8]) -> Vec<Arc<Peer>> {
        self.topics.lock()[topic as usize].get(name).map(|peers| peers.values().cloned().collect()).unwrap_or_default()
    }

    /// How many have subscribed to exactly this name.
    pub fn audience(&self, topic: Topic, name: &[u8]) -> usize {
        turn::spend(turn::STEP_WORK + name.len());
        self.topics.lock()[topic as usize].get(name).map_or(0, BTreeMap::len)
    }

    /// Adds up what `visit` gives for each subscription that gets messages on `channel`.
    fn sum_groups(&self, topic: Topic, channel: &[u8], mut visit: impl FnMut(Topic, &[u8]) -> usize) -> usize {
        let mut sum = visit(topic, channel);
        if topic == Topic::Channel {
            self.each_name(Topic::Pattern, |pattern| {
                sum += if glob::matches(pattern, channel) { visit(Topic::Pattern, pattern) } else { 0 };
            });
        }
        sum
    }

    pub fn receivers(&self, topic: Topic, channel: &[u8]) -> usize {
        self.sum_groups(topic, channel, |topic, name| self.audience(topic, name))
    }

    /// Receivers get the message once `lsn` is durable. Returns their number.
    pub fn publish(&self, topic: Topic, channel: &[u8], message: &[u8], lsn: Lsn) -> usize {
        let hash = xxh64(channel, 0);
        let _delivery = self.delivered.wait(|| {
            let mut delivering = self.delivering.lock();
            (!delivering.contains(&hash)).then(|| delivering.push(hash)).map(|()| Delivery(self, hash))
        });
        let length = |word: &[u8]| Digits::new(word.len() as i64);
        let (channel_len, message_len) = (length(channel), length(message));
        let ending = [b"$", &*channel_len, b"\r\n", channel, b"\r\n$", &message_len, b"\r\n", message, b"\r\n"];
        self.sum_groups(topic, channel, |topic, name| {
            let name_len = length(name);
            let start: &[&[u8]] = match topic {
                Topic::Channel => &[b"3\r\n$7\r\nmessage\r\n"],
                Topic::Shard => &[b"3\r\n$8\r\nsmessage\r\n"],
                Topic::Pattern => &[b"4\r\n$8\r\npmessage\r\n$", &name_len, b"\r\n", name, b"\r\n"],
            };
            self.deliver(topic, name, &mut [&[&b"*"[..]], start, &ending].concat(), lsn)
        })
    }

    /// The first of `parts` is replaced by the type byte that each receiver expects.
    fn deliver(&self, topic: Topic, name: &[u8], parts: &mut [&[u8]], lsn: Lsn) -> usize {
        let work = turn::STEP_WORK + parts.iter().map(|part| part.len()).sum::<usize>();
        let (at_a_time, mut next_id, mut receivers) = (DELIVERY_STEP_WORK.div_ceil(work), 0, 0);
        loop {
            turn::step();
            let (topics, before) = (self.topics.lock(), receivers);
            let Some(peers) = topics[topic as usize].get(name) else { return receivers };
            for (id, peer) in peers.range(next_id..).take(at_a_time) {
                parts[0] = if peer.is_resp3.load(Relaxed) { b">" } else { b"*" };
                peer.post(parts, lsn);
                (next_id, receivers) = (id + 1, receivers + 1);
            }
            if receivers - before < at_a_time {
                return receivers;
            }
        }
    }

    #[inline]
    pub fn has_monitors(&self) -> bool {
        self.has_monitors.load(Relaxed)
    }

    pub fn set_monitor(&self, client: &mut Client, is_on: bool) {
        client.is_monitor = is_on;
        client.peer.details.lock().is_monitor = is_on;
        let mut monitors = self.monitors.lock();
        monitors.remove(&client.peer.id);
        monitors.extend(is_on.then(|| (client.peer.id, client.peer.clone())));
        self.has_monitors.store(!monitors.is_empty(), Relaxed);
    }

    pub fn show_monitors(&self, client: &Client, row: &Row, args: Args) {
        if !self.has_monitors() || row.has(ADMIN) || client.is_quiet {
            return;
        }
        let source = match client.peer.addresses {
            _ if client.nesting == Nesting::Script => "lua".into(),
            Some((address, _)) => address.to_string(),
            None => "internal".into(),
        };
        let micros = runtime().unix_micros();
        let mut line = format!("+{}.{:06} [{} {source}]", micros / 1_000_000, micros % 1_000_000, client.db);
        let mut room = limits::OUTPUT_FLUSH_BYTES;
        for index in 0..args.len() {
            let word = row.shown(args, index);
            let kept = word.len().min(MONITORED_ARGUMENT_MAX_BYTES);
            turn::spend(16 * kept);
            line.push_str(" \"");
            word[..kept].iter().for_each(|&byte| escape(byte, &mut line));
            line.push_str(if kept < word.len() { "...\"" } else { "\"" });
            let Some(left) = room.checked_sub(kept + 3) else { break };
            room = left;
        }
        let mut next = 0;
        loop {
            turn::step();
            let monitors = self.monitors.lock();
            let Some((id, peer)) = monitors.range(next..).next() else { return };
            peer.post(&[line.as_bytes(), b"\r\n"], Lsn(0));
            next = id + 1;
        }
    }
}

fn escape(byte: u8, line: &mut String) {
    let _ = match byte {
        7 => write!(line, "\\a"),
        8 => write!(line, "\\b"),
        b'\'' => write!(line, "'"),
        _ => write!(line, "{}", byte.escape_ascii()),
    };
}

fn recount(client: &mut Client) {
    let counts = client.subscriptions.each_ref().map(|names| names.len());
    client.is_subscribed = counts != [0; 3];
    client.peer.details.lock().subscriptions = counts;
}
