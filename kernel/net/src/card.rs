//! One of the device's receive queues, as its core polls it.

use crate::frame::{self, Kind};
use crate::host::Host;
use crate::limits::{POLL_MAX_FRAMES, TICK_MS};
use crate::nic::Receiver;
use alloc::boxed::Box;
use core::ops::ControlFlow;
use smoltcp::time::{Duration, Instant};

pub struct Card {
    receiver: Box<dyn Receiver>,
    armed: bool,
    next_reminder: Instant,
}

impl Card {
    pub fn new(receiver: Box<dyn Receiver>, now: Instant) -> Self {
        Self { receiver, armed: false, next_reminder: now }
    }

    /// Gives `take` a batch of frames, or fewer if it asks, and gives whether there were any. [`Self::refill`] follows.
    #[inline(always)]
    pub fn receive(
        &mut self,
        host: &mut Host,
        mut take: impl FnMut(&mut Host, Kind, &[u8]) -> ControlFlow<()>,
    ) -> bool {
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
            if take(host, frame::classify(&frame, host.link.mac, &host.assignment), frame.bytes).is_break() {
                break;
            }
        }
        frames > 0
    }

    #[inline]
    pub fn refill(&mut self) {
        self.receiver.refill();
    }

    /// At the first poll of each tick, so that a lost notification stops neither of the core's queues.
    #[cold]
    fn remind(&mut self, host: &mut Host) {
        self.next_reminder = host.now + Duration::from_millis(TICK_MS);
        self.receiver.remind();
        host.link.transmitter.remind();
    }

    /// Asks for an interrupt at the next frame. Gives `false` if one is already waiting.
    pub fn arm(&mut self) -> bool {
        self.armed = true;
        self.receiver.arm()
    }
}
