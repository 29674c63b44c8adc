//! Core 0's part on a machine with several cores: passing each frame to the engines that it concerns.

use crate::address::Assignment;
use crate::engine::EngineLock;
use crate::frame::{self, Kind};
use crate::host::Host;
use crate::inbox::{Posted, Writer};
use crate::limits::{HALF_OPEN_MAX_CONNECTIONS, INTRODUCTION_REPEAT_MS};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;
use pavo_api::cores::CORES_MAX;
use pavo_api::runtime;
use smoltcp::time::{Duration, Instant};

pub struct Sibling {
    pub engine: Arc<EngineLock>,
    pub inbox: Writer,
}

pub struct Dispatcher {
    /// Core 1's first.
    siblings: Vec<Sibling>,
    /// A bit for each core that has been given work in this batch.
    to_wake: u64,
    /// The address that the other engines have.
    assignment: Option<Assignment>,
    /// The last introduction passed on, and until when it need not be repeated.
    introduced: ([u8; frame::ARP_FRAME_BYTES], Instant),
}

const _: () = assert!(CORES_MAX <= u64::BITS as usize);

impl Dispatcher {
    pub fn new(siblings: Vec<Sibling>, assignment: Option<Assignment>) -> Self {
        Self { siblings, to_wake: 0, assignment, introduced: ([0; frame::ARP_FRAME_BYTES], Instant::ZERO) }
    }

    /// Passes a frame on as need be, and gives whether `host`, which is core 0's, is to take it.
    #[inline(never)]
    pub fn route(&mut self, host: &mut Host, kind: Kind, frame: &[u8]) -> bool {
        let core = match kind {
            Kind::Segment { tuple, .. } => host.shared.steering.owner(tuple),
            Kind::Opening { tuple } => {
                self.shed_handshakes(host);
                if host.is_neighbour(tuple.peer) {
                    self.introduce(host.now, frame);
                }
                host.shared.steering.acquire(tuple)
            }
            Kind::Neighbour => {
                // A reply teaches an engine what a request does, and gets no answer.
                if let Some(reply) = frame::as_arp_reply(frame) {
                    self.pass_to_all(host.now, kind, &reply);
                }
                0
            }
            Kind::Other | Kind::Unwanted => 0,
        };
        if core != 0 {
            self.pass(host.now, core, kind, frame);
        }
        core == 0
    }

    #[inline]
    fn pass(&mut self, now: Instant, core: usize, kind: Kind, frame: &[u8]) {
        let sibling = &self.siblings[core - 1];
        match sibling.inbox.post(kind, frame) {
            Posted::First => {}
            Posted::Behind => return,
            // Waiting for that core would let one long command stop every connection, and dropping costs a second.
            Posted::NoRoom => sibling.engine.lock().stand_in(now, kind, frame),
        }
        self.to_wake |= 1 << core;
    }

    fn pass_to_all(&mut self, now: Instant, kind: Kind, frame: &[u8]) {
        for core in 1..=self.siblings.len() {
            self.pass(now, core, kind, frame);
        }
    }

    /// Tells every other engine of a SYN's sender. A host that connects again and again does not wake them each time.
    fn introduce(&mut self, now: Instant, syn: &[u8]) {
        let introduction = frame::introduction(syn);
        if introduction != self.introduced.0 || now >= self.introduced.1 {
            self.introduced = (introduction, now + Duration::from_millis(INTRODUCTION_REPEAT_MS));
            self.pass_to_all(now, Kind::Other, &introduction);
        }
    }

    /// Makes room for the handshakes that cores below their share have begun past the limit.
    fn shed_handshakes(&self, host: &mut Host) {
        host.shed_handshakes(0);
        for sibling in &self.siblings {
            if host.shared.half_open.load(Ordering::Relaxed) > HALF_OPEN_MAX_CONNECTIONS {
                sibling.engine.lock().host.shed_handshakes(0);
            }
        }
    }

    /// Gives every other engine the address that DHCP has given core 0's.
    pub fn share_address(&mut self, assignment: Option<Assignment>) {
        if core::mem::replace(&mut self.assignment, assignment) != assignment {
            for (core, sibling) in (1..).zip(&self.siblings) {
                sibling.engine.lock().host.assign(assignment);
                self.to_wake |= 1 << core;
            }
        }
    }

    /// Ends a batch.
    #[inline]
    pub fn wake(&mut self) {
        while self.to_wake != 0 {
            runtime().wake_core(self.to_wake.trailing_zeros() as usize);
            self.to_wake &= self.to_wake - 1;
        }
    }
}
