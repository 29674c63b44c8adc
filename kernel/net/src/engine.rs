//! One core's part of the stack: where its frames come from, and the order of a poll.
//!
//! 1. Locks are taken in this order: core 0's engine, one other engine, then an inbox, the transmitter or one of
//!    the shared ones.
//! 2. An inbox is emptied only under its engine's lock, so its frames stay in order whoever empties it.
//! 3. Whoever leaves work in another core's engine wakes that core.
//! 4. From its own queue, a core other than core 0 takes only segments of its own connections. All else is a *stray*,
//!    which core 0 treats as if it had received it.

use crate::card::Card;
use crate::control::Control;
use crate::dispatch::{Dispatcher, Sibling};
use crate::frame::Kind;
use crate::host::Host;
use crate::inbox::Posted;
use crate::limits::{NEVER, TRANSMIT_RETRY_US};
use crate::link::Link;
use crate::nic::{Nic, QueuePair, Transmitter};
use crate::shared::Shared;
use crate::{inbox, outbox};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::ControlFlow;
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
    First(First),
    Other(inbox::Reader, Option<OwnQueue>),
}

/// Core 0's sources.
struct First {
    card: Card,
    strays: Vec<inbox::Reader>,
    /// `None` on a machine with one core.
    dispatcher: Option<Dispatcher>,
    control: Box<Control>,
}

/// Another core's queue.
struct OwnQueue {
    card: Card,
    strays: inbox::Writer,
    /// The next stray might not fit, so frames stay with the device until core 0 has taken the others.
    is_held_up: bool,
}

/// An engine for each core, in the cores' order.
pub fn start(nic: Nic, control: Control, shared: &Arc<Shared>, now: Instant) -> Box<[Arc<EngineLock>]> {
    let Nic { mac, offloads, queues, .. } = nic;
    let engine = |core, source, transmitter: Box<dyn Transmitter>| {
        let host = Host::new(core, Link::new(mac, offloads, transmitter), shared.clone(), now);
        Arc::new(Padded(SpinLock::new(Engine { source, host })))
    };
    assert!((1..=shared.cores).contains(&queues.len()), "{} pairs of queues for {} cores", queues.len(), shared.cores);
    let mut queues = queues.into_iter();
    let first = queues.next().expect("there is a pair");
    let mut outboxes = outbox::share(first.transmitter, shared.cores - queues.len());
    let mut outbox = || outboxes.pop().expect("each core without a pair has an outbox, as does core 0");
    let (mut engines, mut siblings, mut strays) = (Vec::new(), Vec::new(), Vec::new());
    for core in 1..shared.cores {
        let (own, transmitter) = match queues.next() {
            Some(QueuePair { receiver, transmitter }) => {
                let (writer, reader) = inbox::new();
                strays.push(reader);
                (Some(OwnQueue { card: Card::new(receiver, now), strays: writer, is_held_up: false }), transmitter)
            }
            None => (None, outbox()),
        };
        let (writer, reader) = inbox::new();
        let engine = engine(core, Source::Other(reader, own), transmitter);
        engines.push(engine.clone());
        siblings.push(Sibling { engine, inbox: writer });
    }
    let dispatcher = (!siblings.is_empty()).then(|| Dispatcher::new(siblings, shared.edition()));
    let source =
        Source::First(First { card: Card::new(first.receiver, now), strays, dispatcher, control: Box::new(control) });
    engines.insert(0, engine(0, source, outbox()));
    engines.into()
}

impl First {
    /// Takes a batch of frames, and gives whether there were any.
    #[inline]
    fn deliver(&mut self, host: &mut Host) -> bool {
        let mut take = |host: &mut Host, kind, frame: &[u8]| match (kind, &mut self.dispatcher) {
            (Kind::Control, _) => self.control.take(host, frame),
            (_, Some(dispatcher)) => {
                if dispatcher.route(host, kind, frame) {
                    host.take(kind, frame);
                }
            }
            (_, None) => {
                if let Kind::Opening(tuple) = kind {
                    host.shared.steering.acquire(tuple);
                }
                host.take(kind, frame);
            }
        };
        let mut had_strays = false;
        for strays in &mut self.strays {
            had_strays |= strays.deliver(|kind, frame| take(host, kind, frame));
        }
        let received = self.card.receive(host, |host, kind, frame| {
            take(host, kind, frame);
            ControlFlow::Continue(())
        });
        if host.now >= self.control.next_poll {
            self.control.poll(host);
        }
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.wake(host.shared.edition());
        }
        if received {
            self.card.refill();
        }
        received || had_strays
    }
}

impl OwnQueue {
    /// As [`First::deliver`].
    fn deliver(&mut self, host: &mut Host) -> bool {
        self.is_held_up = self.is_held_up && !self.strays.has_room_for_any();
        if self.is_held_up {
            return false;
        }
        let mut is_awaited = false;
        let received = self.card.receive(host, |host, kind, frame| {
            match kind {
                Kind::Connection(tuple, _) if host.shared.steering.owner(tuple) == host.core => host.take(kind, frame),
                Kind::Unwanted => {}
                _ => {
                    is_awaited |= matches!(self.strays.post(kind, frame), Posted::First);
                    self.is_held_up = !self.strays.has_room_for_any();
                }
            }
            if self.is_held_up { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if is_awaited {
            runtime().wake_core(0);
        }
        if received {
            self.card.refill();
        }
        received
    }
}

impl Engine {
    #[inline]
    pub fn poll(&mut self, now: Instant) -> bool {
        let host = &mut self.host;
        host.advance(now);
        // Replies go first, so that the device works on them while the next requests are taken.
        let sent = host.send();
        let received = match &mut self.source {
            Source::First(first) => first.deliver(host),
            // What came by way of core 0 is the older.
            Source::Other(inbox, own) => {
                inbox.deliver(|kind, frame| host.take(kind, frame)) | own.as_mut().is_some_and(|own| own.deliver(host))
            }
        };
        if host.now >= host.next_timer() {
            host.run_timers();
        }
        sent | received | host.send()
    }

    /// Does this engine's work on core 0, when its inbox has no room for `frame`.
    #[cold]
    pub fn stand_in(&mut self, now: Instant, kind: Kind, frame: &[u8]) {
        let Source::Other(inbox, _) = &mut self.source else { unreachable!("core 0 has no inbox") };
        self.host.advance(now);
        inbox.deliver(|kind, frame| self.host.take(kind, frame));
        self.host.take(kind, frame);
        self.host.send();
    }

    /// When to poll again, if no frame comes first.
    pub fn prepare_halt(&mut self) -> Option<Instant> {
        let due = match &mut self.source {
            Source::First(first) => {
                let has_frames = !first.card.arm() || first.strays.iter().any(inbox::Reader::has_frames);
                Some(if has_frames { Instant::ZERO } else { first.control.next_poll }).filter(|&at| at != NEVER)
            }
            Source::Other(inbox, _) if inbox.has_frames() => Some(Instant::ZERO),
            Source::Other(_, Some(own)) if own.is_held_up => {
                Some(self.host.now + Duration::from_micros(TRANSMIT_RETRY_US))
            }
            Source::Other(_, own) => own.as_mut().is_some_and(|own| !own.card.arm()).then_some(Instant::ZERO),
        };
        due.into_iter().chain(self.host.next_poll()).min()
    }
}
