//! Network devices.

mod arena;
mod e1000e;
mod virtio;
mod virtqueue;

use crate::pci::{Function, PciError};
use pavo_api::runtime::OutOfMemory;
use pavo_net::Nic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NicError {
    #[error(transparent)]
    Pci(#[from] PciError),
    #[error("no memory for the device's queues")]
    OutOfMemory,
    #[error("the device does not answer")]
    Timeout,
    #[error("the device lacks {0}")]
    Lacks(&'static str),
}

impl From<OutOfMemory> for NicError {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

/// Starts the function, if it is a network device that has a driver here. May sleep.
pub fn probe(function: &Function) -> Option<Result<Nic, NicError>> {
    let started = match (function.vendor, function.device) {
        (0x1af4, 0x1000 | 0x1041) => virtio::start(function),
        (0x8086, 0x10d3 | 0x10f6) => e1000e::start(function),
        _ => return None,
    };
    Some(started.inspect_err(|_| function.stop_dma()))
}

/// Waits for a device to finish a reset or a command.
fn await_device(mut done: impl FnMut() -> bool) -> Result<(), NicError> {
    const TIMEOUT_MS: u32 = 1000;
    for _ in 0..TIMEOUT_MS {
        if done() {
            return Ok(());
        }
        pavo_api::runtime().sleep(core::time::Duration::from_millis(1));
    }
    Err(NicError::Timeout)
}
