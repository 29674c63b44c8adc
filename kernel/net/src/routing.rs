//! Keeps one core's connections on their way while addresses, routes, neighbours and MTUs change.

use crate::assignment::{Assignment, is_ipv4};
use crate::host::Host;
use crate::limits::{IPV6_MTU_MIN_BYTES, MTU_MIN_BYTES, NARROW_PATH_MS, NARROW_PATHS_MAX, NEIGHBOUR_FRESH_MS};
use crate::neighbours::Neighbours;
use crate::path::Hop;
use crate::table::Id;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::IpAddress;

/// What routers have said of the paths to some peers, oldest first. It spares a new connection a lost segment.
#[derive(Default)]
pub struct NarrowPaths(VecDeque<(IpAddress, usize, Instant)>);

impl NarrowPaths {
    pub fn mtu_to(&self, peer: IpAddress, now: Instant) -> usize {
        self.0.iter().rfind(|&&(known, _, until)| known == peer && now < until).map_or(usize::MAX, |found| found.1)
    }

    fn note(&mut self, peer: IpAddress, mtu: usize, now: Instant) {
        self.0.retain(|known| known.0 != peer);
        if self.0.len() == NARROW_PATHS_MAX {
            self.0.pop_front();
        }
        self.0.push_back((peer, mtu, now + Duration::from_millis(NARROW_PATH_MS)));
    }
}

impl Host {
    /// For core 0, which alone changes it.
    pub fn assign(&mut self, assignment: Assignment) {
        if assignment != *self.assignment {
            self.shared.assign(assignment);
            self.follow_network();
        }
    }

    /// `change` says whether it concerns a connection.
    pub fn note_neighbour(&mut self, change: impl FnOnce(&mut Neighbours, Instant) -> bool) {
        if change(&mut self.shared.neighbours.lock(), self.now) {
            self.shared.note_change();
            self.follow_network();
        }
    }

    #[inline]
    pub fn follow_network(&mut self) {
        if self.edition != self.shared.edition() {
            self.take_edition();
        }
    }

    /// Other connections look their hops up again at their next turns.
    #[cold]
    fn take_edition(&mut self) {
        self.edition = self.shared.edition();
        let old = core::mem::replace(&mut self.assignment, self.shared.assignment());
        if core::mem::take(&mut self.awaits_neighbour) || !Arc::ptr_eq(&old, &self.assignment) {
            self.table.send_all_soon();
        }
    }

    /// Takes the first hop that has not gone silent, and asks for those that need it. Until one answers, `old` serves.
    pub fn find_hop(&mut self, local: IpAddress, peer: IpAddress, old: Hop) -> Hop {
        let (mut mac, mut good_until) = (None, self.now + Duration::from_millis(NEIGHBOUR_FRESH_MS));
        for hop in self.assignment.hops(peer) {
            let found = self.shared.neighbours.lock().look_up(hop, self.now);
            if found.must_ask {
                self.link.ask(local, hop);
            }
            good_until = good_until.min(found.good_until);
            mac = if found.is_silent { mac.or(found.mac) } else { found.mac };
            if !found.is_silent {
                break;
            }
        }
        Hop { mac: mac.or(old.mac), good_until, edition: self.edition }
    }

    #[cold]
    pub fn renew_path(&mut self, id: Id) {
        let (tuple, old) = (self.table.get(id).tuple, self.table.get(id).path.hop);
        if !self.assignment.has(tuple.local) {
            // Without that, smoltcp finds its socket's address gone, and closes it.
            return self.table.get(id).path.interface.set_any_ip(false);
        }
        let hop = self.find_hop(tuple.local, tuple.peer, old);
        self.awaits_neighbour |= hop.mac.is_none();
        let path = &mut self.table.get(id).path;
        path.hop = hop;
        path.narrow(&mut self.link, self.assignment.mtu_to(tuple.peer), self.now);
    }

    /// Takes a router's word that a segment was too long. The next retransmission is cut to fit.
    #[cold]
    pub fn narrow(&mut self, id: Id, sequence: i32, mtu: usize) {
        let connection = self.table.get(id);
        let mtu = mtu.max(if is_ipv4(connection.tuple.peer) { MTU_MIN_BYTES } else { IPV6_MTU_MIN_BYTES });
        if mtu < connection.path.mtu && connection.is_in_flight(sequence) {
            connection.path.narrow(&mut self.link, mtu, self.now);
            self.narrow_paths.note(connection.tuple.peer, mtu, self.now);
        }
    }
}
