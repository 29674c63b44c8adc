//! The hardware addresses of hosts on the link, for all cores and both versions of IP.
//!
//! - An address is used while it is being asked for again, so a connection never waits for an answer twice.
//! - Each neighbour has its own pace of questions, so a crowd of them delays none.

use crate::frame::hash;
use crate::limits::{NEIGHBOUR_FRESH_MS, NEIGHBOUR_QUESTIONS_MAX, NEIGHBOUR_RETRY_MS, NEIGHBOUR_SETS, NEIGHBOUR_WAYS};
use alloc::boxed::Box;
use alloc::vec;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{EthernetAddress, IpAddress};

#[derive(Clone, Copy)]
struct Entry {
    address: IpAddress,
    mac: Option<EthernetAddress>,
    /// When it is next asked for, if it is used.
    ask_at: Instant,
    unanswered: u8,
}

pub struct Neighbours {
    sets: Box<[[Option<Entry>; NEIGHBOUR_WAYS]]>,
    secret: u64,
}

pub struct Found {
    pub mac: Option<EthernetAddress>,
    /// The caller is to ask for it now.
    pub must_ask: bool,
    /// It has stopped answering.
    pub is_silent: bool,
    pub good_until: Instant,
}

impl Neighbours {
    pub fn new(secret: u64) -> Self {
        Self { sets: vec![[None; _]; NEIGHBOUR_SETS].into(), secret }
    }

    /// The neighbour's place, or else the one that it would take over.
    fn place(&mut self, address: IpAddress) -> &mut Option<Entry> {
        let set = &mut self.sets[hash(address, 0, self.secret) as usize % NEIGHBOUR_SETS];
        let worth = |place: &&mut Option<Entry>| match place {
            Some(entry) if entry.address == address => (0, Instant::ZERO),
            None => (1, Instant::ZERO),
            Some(entry) => (2, entry.ask_at),
        };
        set.iter_mut().min_by_key(worth).expect("a set has places")
    }

    fn find(&mut self, address: IpAddress) -> Option<&mut Entry> {
        self.place(address).as_mut().filter(|entry| entry.address == address)
    }

    fn find_or_add(&mut self, address: IpAddress) -> &mut Entry {
        let place = self.place(address);
        place.take_if(|entry| entry.address != address);
        place.get_or_insert(Entry { address, mac: None, ask_at: Instant::ZERO, unanswered: 0 })
    }

    pub fn look_up(&mut self, address: IpAddress, now: Instant) -> Found {
        let entry = self.find_or_add(address);
        let must_ask = now >= entry.ask_at;
        if must_ask {
            entry.ask_at = now + Duration::from_millis(NEIGHBOUR_RETRY_MS);
            entry.unanswered = entry.unanswered.saturating_add(1);
        }
        let is_silent = entry.unanswered > NEIGHBOUR_QUESTIONS_MAX;
        Found { mac: entry.mac, must_ask, is_silent, good_until: entry.ask_at }
    }

    /// Takes a neighbour's own word, and says whether a connection may be waiting for it or sending elsewhere.
    pub fn learn(&mut self, address: IpAddress, mac: EthernetAddress, now: Instant) -> bool {
        let is_known = self.find(address).is_some();
        let entry = self.find_or_add(address);
        let is_news = entry.mac != Some(mac) || entry.unanswered > NEIGHBOUR_QUESTIONS_MAX;
        *entry =
            Entry { address, mac: Some(mac), ask_at: now + Duration::from_millis(NEIGHBOUR_FRESH_MS), unanswered: 0 };
        is_known && is_news
    }

    /// As [`Self::learn`], for what was said to others.
    pub fn overhear(&mut self, address: IpAddress, mac: EthernetAddress, now: Instant) -> bool {
        self.find(address).is_some() && self.learn(address, mac, now)
    }

    /// As [`Self::learn`], from a SYN. A router may have passed that on, so it only casts doubt on another address.
    pub fn meet(&mut self, address: IpAddress, mac: EthernetAddress, now: Instant) -> bool {
        match self.find(address) {
            Some(entry) if entry.mac.is_some_and(|known| known != mac) => {
                if entry.unanswered == 0 {
                    entry.ask_at = now;
                }
                false
            }
            _ => self.learn(address, mac, now),
        }
    }
}
