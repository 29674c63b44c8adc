//! The register through which a driver tells its device that a ring has changed.
//!
//! A notification can be lost: an emulator may let the device miss the ring's new index while the driver misses its
//! request to be told. So no ring depends on any one write. While it may be waiting, its doorbell is rung again.

use crate::loss::{self, Channel};
use crate::mmio::{PortWidth, Region};

/// Of this many writes to a lossy doorbell, repeats included, only the last is made.
const LOSSY_PERIOD: u8 = 4;

pub struct Doorbell<T> {
    register: Region,
    last: Option<T>,
    /// If writes are lost on purpose, how many have been since one was made.
    lost: Option<u8>,
}

impl<T: PortWidth> Doorbell<T> {
    pub fn new(register: impl Into<Region>, channel: Channel) -> Self {
        Self { register: register.into(), last: None, lost: channel.is_lossy().then_some(0) }
    }

    #[inline]
    pub fn ring(&mut self, value: T) {
        self.last = Some(value);
        if let Some(lost) = &mut self.lost {
            *lost = (*lost + 1) % LOSSY_PERIOD;
            if *lost != 0 {
                return loss::count_lost_doorbell();
            }
        }
        self.register.write(0, value);
    }

    /// Writes the last value again, if there is one.
    pub fn repeat(&mut self) {
        if let Some(value) = self.last {
            self.ring(value);
        }
    }

    /// Call when the device has been reset.
    pub fn forget(&mut self) {
        self.last = None;
    }
}
