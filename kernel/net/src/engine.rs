//! One core's part of the stack: where its frames come from, and the order of a poll.
//!
//! 1. Locks are taken in this order: core 0's engine, one other engine, then an inbox, the backlogs or the transmitter.
//! 2. An inbox is emptied only under its engine's lock, so a connection's frames stay in order whoever empties it.
//! 3. Whoever leaves work in another core's engine wakes that core.
//! 4. Core 0 reminds the device of both its queues at the first poll of each tick, so a lost notification stops neither.

use crate::address::Addressing;
use crate::dispatch::{Dispatcher, Sibling};
use crate::frame::{self, Kind};
use crate::host::Host;
use crate::limits::{POLL_MAX_FRAMES, TICK_MS};
use crate::link::Link;
use crate::nic::{Nic, Receiver, Transmitter};
use crate::shared::Shared;
use crate::{inbox, outbox};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_api::cores::Padded;
use pavo_api::runtime;
use pavo_api::sync::SpinLock;
use smoltcp::time::{Duration, Instant};

pub type EngineLock = Padded<SpinLock<Engine>>;

pub struct Engine {
    source: Source,
    pub host: Host,
}

enum Source {
    Card(Card),
    Inbox(inbox::Reader),
}

/// The device's receiving half, which is core 0's.
struct Card {
    receiver: Box<dyn Receiver>,
    armed: bool,
    next_reminder: Instant,
    /// `None` on a machine with one core.
    dispatcher: Option<Dispatcher>,
}

/// An engine for each core, in the cores' order.
pub fn start(nic: Nic, addressing: Addressing, shared: &Arc<Shared>, now: Instant) -> Box<[Arc<EngineLock>]> {
    let Nic { mac, offloads, receiver, transmitter, .. } = nic;
    let assignment = match addressing {
        Addressing::Static(assignment) => Some(assignment),
        Addressing::Dhcp => None,
    };
    let engine = |core, source, transmitter: Box<dyn Transmitter>| {
        let link = Box::new(Link::new(mac, offloads, transmitter, runtime().random_u64(), now));
        let mut host = Host::new(core, link, shared.clone(), now);
        host.assign(assignment);
        if core == 0 && addressing == Addressing::Dhcp {
            host.start_dhcp();
        }
        Arc::new(Padded(SpinLock::new(Engine { source, host })))
    };
    let mut transmitters = outbox::share(transmitter, shared.cores);
    let (mut engines, mut siblings) = (Vec::new(), Vec::new());
    for (core, transmitter) in (1..).zip(transmitters.drain(1..)) {
        let (writer, reader) = inbox::new();
        let engine = engine(core, Source::Inbox(reader), transmitter);
        engines.push(engine.clone());
        siblings.push(Sibling { engine, inbox: writer });
    }
    let dispatcher = (!siblings.is_empty()).then(|| Dispatcher::new(siblings, assignment));
    engines.insert(
        0,
        engine(
            0,
            Source::Card(Card { receiver, armed: false, next_reminder: now, dispatcher }),
            transmitters.remove(0),
        ),
    );
    engines.into()
}

impl Card {
    /// Takes a batch of frames, and gives whether there were any.
    #[inline]
    fn deliver(&mut self, host: &mut Host) -> bool {
        if core::mem::take(&mut self.armed) {
            self.receiver.disarm();
        }
        if host.now >= self.next_reminder {
            self.remind(host);
        }
        let mut frames = 0;
        while frames < POLL_MAX_FRAMES
            && let Some(frame) = self.receiver.receive()
        {
            frames += 1;
            let kind = frame::classify(&frame, host.address());
            if let Some(dispatcher) = &mut self.dispatcher {
                if !dispatcher.route(host, kind, frame.bytes) {
                    continue;
                }
            } else if let Kind::Opening { tuple } = kind {
                host.shared.steering.acquire(tuple);
            }
            host.take(kind, frame.bytes);
        }
        if frames > 0 {
            if let Some(dispatcher) = &mut self.dispatcher {
                dispatcher.wake();
            }
            self.receiver.refill();
        }
        frames > 0
    }

    #[cold]
    fn remind(&mut self, host: &mut Host) {
        self.next_reminder = host.now + Duration::from_millis(TICK_MS);
        self.receiver.remind();
        host.link.remind();
    }
}

impl Engine {
    #[inline]
    pub fn poll(&mut self, now: Instant) -> bool {
        let host = &mut self.host;
        host.advance(now);
        // Replies go first, so that the device works on them while the next requests are taken.
        let mut worked = host.send();
        let received = match &mut self.source {
            Source::Card(card) => card.deliver(host),
            Source::Inbox(inbox) => inbox.deliver(host),
        };
        if received {
            host.send_what_waited();
            worked = true;
        }
        if host.now >= host.next_timer() {
            host.run_timers();
            if let Source::Card(Card { dispatcher: Some(dispatcher), .. }) = &mut self.source {
                dispatcher.share_address(host.assignment);
                dispatcher.wake();
            }
        }
        worked | host.send()
    }

    /// Does this engine's work on core 0, when its inbox has no room for `frame`.
    #[cold]
    pub fn stand_in(&mut self, now: Instant, kind: Kind, frame: &[u8]) {
        let Source::Inbox(inbox) = &mut self.source else { unreachable!("core 0 has no inbox") };
        self.host.advance(now);
        inbox.deliver(&mut self.host);
        self.host.take(kind, frame);
        self.host.send_what_waited();
        self.host.send();
    }

    /// When to poll again, if no frame comes first.
    pub fn prepare_halt(&mut self) -> Option<Instant> {
        let has_frames = match &mut self.source {
            Source::Card(card) => {
                card.armed = true;
                !card.receiver.arm()
            }
            Source::Inbox(inbox) => inbox.has_frames(),
        };
        if has_frames { Some(Instant::ZERO) } else { self.host.next_poll() }
    }
}
