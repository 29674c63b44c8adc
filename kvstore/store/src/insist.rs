//! Tells damage, which lasts, from a read that failed in passing. Nothing is ever given up on one failure.

use crate::error::{Error, Result};
use crate::limits::DAMAGE_ATTEMPTS;
use crate::superblock;
use pavo_api::{DeviceError, Mapping, PageNo, ReadError};

/// A block that cannot be read, from a device that works.
#[derive(Clone, Debug)]
pub(crate) struct Damage {
    pub page: PageNo,
    pub cause: Error,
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
        if *suspect.get_or_insert(page) != page || !superblock::is_readable(mapping) {
            return Err(cause);
        }
        attempts += 1;
        if attempts == DAMAGE_ATTEMPTS {
            return Ok(Err(Damage { page, cause }));
        }
    }
}
