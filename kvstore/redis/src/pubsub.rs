//! Subscribers and monitors. A message is posted to each receiver's mailbox, so a sender never waits for one.

use crate::client::{Client, Nesting};
use crate::peer::Peer;
use crate::prelude::*;
use crate::table::Row;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::fmt::Write;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::runtime;
use pavo_api::sync::SpinLock;
use pavo_resp::Allowance;
use pavo_store::Lsn;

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

type Subscribers = BTreeMap<Vec<u8>, BTreeMap<u64, Arc<Peer>>>;

#[derive(Default)]
pub struct Channels {
    topics: SpinLock<[Subscribers; 3]>,
    has_monitors: AtomicBool,
    monitors: SpinLock<Vec<Arc<Peer>>>,
}

/// What a subscription is charged.
pub fn subscription_bytes(name: &[u8]) -> usize {
    2 * name.len() + 384
}

impl Channels {
    /// The caller has taken [`subscription_bytes`], which this gives back in due course.
    pub fn subscribe(&self, client: &mut Client, topic: Topic, name: &[u8]) {
        if client.subscriptions[topic as usize].insert(name.into()) {
            self.topics.lock()[topic as usize]
                .entry(name.into())
                .or_default()
                .insert(client.peer.id, client.peer.clone());
        } else {
            client.peer.give_back(subscription_bytes(name));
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
                self.unsubscribe(client, topic, &name);
            }
        }
        if client.is_monitor {
            self.set_monitor(client, false);
        }
    }

    pub fn names(&self, topic: Topic) -> Vec<Vec<u8>> {
        self.topics.lock()[topic as usize].keys().cloned().collect()
    }

    pub fn count(&self, topic: Topic) -> usize {
        self.topics.lock()[topic as usize].len()
    }

    pub fn subscribers(&self, topic: Topic, name: &[u8]) -> Vec<Arc<Peer>> {
        self.topics.lock()[topic as usize].get(name).map(|peers| peers.values().cloned().collect()).unwrap_or_default()
    }

    /// Calls `visit` with each group that gets messages on `channel`, and the pattern that it subscribed to.
    fn each_group(
        &self,
        topic: Topic,
        channel: &[u8],
        mut visit: impl FnMut(Option<&[u8]>, &BTreeMap<u64, Arc<Peer>>),
    ) {
        let topics = self.topics.lock();
        topics[topic as usize].get(channel).into_iter().for_each(|peers| visit(None, peers));
        let patterns = topics[Topic::Pattern as usize].iter().filter(|_| topic == Topic::Channel);
        patterns
            .filter(|group| glob::matches(group.0, channel))
            .for_each(|(pattern, peers)| visit(Some(pattern), peers));
    }

    pub fn receivers(&self, topic: Topic, channel: &[u8]) -> usize {
        let mut receivers = 0;
        self.each_group(topic, channel, |_, peers| receivers += peers.len());
        receivers
    }

    /// Receivers get the message once `lsn` is durable. Returns their number.
    pub fn publish(&self, topic: Topic, channel: &[u8], message: &[u8], lsn: Lsn) -> usize {
        let mut receivers = 0;
        self.each_group(topic, channel, |pattern, peers| {
            let mut start = Reply::new(Arc::new(pavo_resp::Unlimited));
            start.array(3 + usize::from(pattern.is_some()));
            start.bulk(if pattern.is_some() {
                "pmessage"
            } else if topic == Topic::Shard {
                "smessage"
            } else {
                "message"
            });
            pattern.into_iter().chain([channel]).for_each(|word| start.bulk(word));
            start.bulk_header(message.len());
            for peer in peers.values() {
                let kind = if peer.is_resp3.load(Relaxed) { b">" } else { b"*" };
                if start.overflowed() {
                    peer.kill()
                } else {
                    peer.post(&[kind, &start.bytes()[1..], message, b"\r\n"], lsn)
                }
            }
            receivers += peers.len();
        });
        receivers
    }

    #[inline]
    pub fn has_monitors(&self) -> bool {
        self.has_monitors.load(Relaxed)
    }

    pub fn set_monitor(&self, client: &mut Client, is_on: bool) {
        client.is_monitor = is_on;
        client.peer.details.lock().is_monitor = is_on;
        let mut monitors = self.monitors.lock();
        monitors.retain(|peer| peer.id != client.peer.id);
        monitors.extend(is_on.then(|| client.peer.clone()));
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
            let word = crate::stats::shown(row, args, index);
            let kept = word.len().min(MONITORED_ARGUMENT_MAX_BYTES);
            line.push_str(" \"");
            word[..kept].iter().for_each(|&byte| escape(byte, &mut line));
            line.push_str(if kept < word.len() { "...\"" } else { "\"" });
            let Some(left) = room.checked_sub(kept + 3) else { break };
            room = left;
        }
        self.monitors.lock().iter().for_each(|peer| peer.post(&[line.as_bytes(), b"\r\n"], Lsn(0)));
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
