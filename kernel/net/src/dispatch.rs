//! Core 0's part on a machine with several cores: passing each frame to the engine that it concerns.

use crate::engine::EngineLock;
use crate::frame::Kind;
use crate::host::Host;
use crate::inbox::{Posted, Writer};
use crate::limits::HALF_OPEN_MAX_CONNECTIONS;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;
use pavo_api::cores::CORES_MAX;
use pavo_api::runtime;
use smoltcp::time::Instant;

pub struct Sibling {
    pub engine: Arc<EngineLock>,
    pub inbox: Writer,
}

pub struct Dispatcher {
    /// Core 1's first.
    siblings: Vec<Sibling>,
    /// A bit for each core that has been given work in this batch.
    to_wake: u64,
    /// The edition of the network that the other cores have been woken for.
    edition: u64,
}

const _: () = assert!(CORES_MAX <= u64::BITS as usize);

impl Dispatcher {
    pub fn new(siblings: Vec<Sibling>, edition: u64) -> Self {
        Self { siblings, to_wake: 0, edition }
    }

    /// Passes a frame on as need be, and gives whether `host`, which is core 0's, is to take it.
    #[inline(never)]
    pub fn route(&mut self, host: &mut Host, kind: Kind, frame: &[u8]) -> bool {
        let core = match kind {
            Kind::Connection(tuple, _) => host.shared.steering.owner(tuple),
            Kind::Opening(tuple) => {
                self.shed_handshakes(host);
                host.shared.steering.acquire(tuple)
            }
            Kind::Control | Kind::Unwanted => 0,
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

    /// Makes room for the handshakes that cores below their share have begun past the limit.
    fn shed_handshakes(&self, host: &mut Host) {
        host.shed_handshakes(0);
        for sibling in &self.siblings {
            if host.shared.half_open.load(Ordering::Relaxed) > HALF_OPEN_MAX_CONNECTIONS {
                sibling.engine.lock().host.shed_handshakes(0);
            }
        }
    }

    /// Ends a batch. After a change to the network, any core may have connections that waited for it.
    #[inline]
    pub fn wake(&mut self, edition: u64) {
        if core::mem::replace(&mut self.edition, edition) != edition {
            self.to_wake = u64::MAX >> (u64::BITS as usize - 1 - self.siblings.len()) & !1;
        }
        while self.to_wake != 0 {
            runtime().wake_core(self.to_wake.trailing_zeros() as usize);
            self.to_wake &= self.to_wake - 1;
        }
    }
}
