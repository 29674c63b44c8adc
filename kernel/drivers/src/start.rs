//! What any driver may meet while it starts its device.

use crate::pci::PciError;
use core::time::Duration;
use pavo_api::runtime::OutOfMemory;
use pavo_api::{DeviceError, runtime};

const TIMEOUT_MS: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Pci(#[from] PciError),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("the device {0}")]
    Unsupported(&'static str),
    #[error("the device is read-only")]
    ReadOnly,
    #[error("its blocks have {data} bytes and {metadata} of metadata; Pavo needs 512 to 4096 and none")]
    BlockFormat { data: u64, metadata: u16 },
}

/// Waits for a device to finish a reset or a command.
pub(crate) fn await_device(mut done: impl FnMut() -> bool) -> Result<(), DeviceError> {
    for _ in 0..TIMEOUT_MS {
        if done() {
            return Ok(());
        }
        runtime().sleep(Duration::from_millis(1));
    }
    Err(DeviceError::Timeout)
}
