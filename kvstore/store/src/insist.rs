//! Tells damage, which lasts, from a read that failed in passing. Nothing is ever given up on one failure.

use crate::error::{Error, Result};
use crate::limits::{DAMAGE_ATTEMPTS, SUPERBLOCK_COPIES};
use alloc::vec;
use pavo_api::block::{self, BLOCK_BYTES};
use pavo_api::{DeviceError, Mapping, PageNo, ReadError};

/// A block that cannot be read, from a device that works.
#[derive(Clone, Debug)]
pub(crate) struct Damage {
    pub page: PageNo,
    pub cause: Error,
}

/// Whether the device gives a whole copy of the superblock now, which shows that it works.
#[cold]
fn is_device_working(mapping: &Mapping) -> bool {
    let mut bytes = vec![0; BLOCK_BYTES];
    (0..SUPERBLOCK_COPIES as u64).map(PageNo).any(|page| {
        mapping.read_raw(page, &mut bytes).is_ok()
            && bytes.first_chunk().and_then(|it| block::verify(it, page)).is_some()
    })
}

/// Repeats `read` until it works, or until one block has failed every time while the device read others. An error
/// means that it cannot be told.
#[inline]
pub(crate) fn insist<T>(mapping: &Mapping, mut read: impl FnMut() -> Result<T>) -> Result<Result<T, Damage>> {
    let (mut suspect, mut attempts) = (None, 0);
    loop {
        let cause = match read() {
            Ok(value) => return Ok(Ok(value)),
            Err(cause) => cause,
        };
        let page = match cause {
            Error::Lost(page) => return Ok(Err(Damage { page, cause })),
            Error::Damaged { page, .. }
            | Error::Read(ReadError::Checksum(page) | ReadError::Device(page, DeviceError::Status(_))) => page,
            _ => return Err(cause),
        };
        if *suspect.get_or_insert(page) != page || !is_device_working(mapping) {
            return Err(cause);
        }
        attempts += 1;
        if attempts == DAMAGE_ATTEMPTS {
            return Ok(Err(Damage { page, cause }));
        }
    }
}
