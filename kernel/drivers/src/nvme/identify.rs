//! Identify commands, one at a time. Polling one needs no I/O queue, and never waits.

use super::controller::{Controller, Identify};
use super::limits::ADMIN_TIMEOUT;
use crate::disk::{RETRIES_MAX, spin_until};
use crate::platform::PAGE_BYTES;
use core::task::{Poll, ready};
use pavo_api::DeviceError;

/// A controller, and the Identify that it is working on.
pub struct Identifier<C> {
    pub controller: C,
    in_flight: Option<(Identify, u32)>,
    retries: u8,
}

impl<C: Controller> Identifier<C> {
    pub fn new(controller: C) -> Self {
        Self { controller, in_flight: None, retries: 0 }
    }

    /// Submits the command unless one is in flight. Once it has succeeded, [`Controller::identity`] has its data.
    pub fn poll(&mut self, what: Identify, namespace: u32) -> Poll<Result<(), DeviceError>> {
        if self.in_flight.is_none() {
            self.controller.begin_identify(what, namespace);
            self.in_flight = Some((what, namespace));
        }
        let status = ready!(self.controller.poll_identify());
        if self.in_flight.take() != Some((what, namespace)) {
            return Poll::Pending;
        }
        if status.is_transient() && self.retries < RETRIES_MAX {
            self.retries += 1;
            return Poll::Pending;
        }
        self.retries = 0;
        Poll::Ready(status.result())
    }

    /// Spins, so it is only for the boot.
    pub fn wait_for(&mut self, what: Identify, namespace: u32) -> Result<&[u8; PAGE_BYTES], DeviceError> {
        spin_until(ADMIN_TIMEOUT, || self.poll(what, namespace))??;
        Ok(self.controller.identity())
    }

    /// Call when the controller has been reset.
    pub fn forget(&mut self) {
        self.in_flight = None;
    }
}
