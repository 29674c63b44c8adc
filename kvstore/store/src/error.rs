//! What can go wrong.

use crate::limits::FORMAT_VERSION;
use crate::limits::{NAME_MAX_BYTES, SNAPSHOTS_MAX};
use alloc::string::String;
use pavo_api::runtime::OutOfMemory;
use pavo_api::{DeviceError, PageNo, ReadError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("block {page} is damaged: {what}")]
    Damaged { page: PageNo, what: &'static str },
    #[error("block {0} is damaged, and what it held is lost")]
    Lost(PageNo),
    #[error("more damage appeared during the repair")]
    MoreDamage,
    #[error("the volume is full")]
    Full,
    #[error("the store is read-only because a write failed: {0}")]
    ReadOnly(DeviceError),
    #[error("the store is closed")]
    Closed,
    #[error("a key of {0} bytes is too long")]
    KeyTooLong(usize),
    #[error("a value of {0} bytes is too long")]
    ValueTooLong(usize),
    #[error("the batch is larger than its limit of {0} bytes")]
    BatchTooLarge(usize),
    #[error("the client has been refused memory")]
    OutOfMemory(#[from] OutOfMemory),
    #[error("no such snapshot")]
    NoSuchSnapshot,
    #[error("a snapshot of that name exists")]
    SnapshotExists,
    #[error("that snapshot is a temporary one, and goes when the dump that reads it ends")]
    SnapshotIsTemporary,
    #[error("there are already {SNAPSHOTS_MAX} snapshots")]
    TooManySnapshots,
    #[error("a name must have 1 to {NAME_MAX_BYTES} bytes")]
    BadName,
    #[error("a snapshot cannot be written")]
    SnapshotIsReadOnly,
}

pub(crate) type Result<T, E = Error> = core::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error("the device failed: {0}")]
    Device(#[from] DeviceError),
    #[error("the device holds no Pavo volume")]
    NotAVolume,
    #[error("the volume has format {0} and this Pavo reads up to format {FORMAT_VERSION}; use a newer Pavo")]
    Newer(u32),
    #[error("the volume uses features that this Pavo does not have: {0}; use a newer Pavo")]
    UnknownFeatures(String),
    #[error("all four copies of the superblock are damaged; restore the volume from a backup")]
    Superblock,
    #[error("the device has {bytes} bytes and a volume needs at least {minimum}")]
    TooSmall { bytes: u64, minimum: u64 },
    #[error("the device has {bytes} bytes but the volume uses {used}; it has been cut short")]
    CutShort { bytes: u64, used: u64 },
    #[error(
        "the log is damaged at block {page}, and {lost} or more durable batches are in it or follow it; restore a \
         backup, or keep all that can be read with `pavo repair` or one boot with log-damage=repair, or give up \
         everything from that block on with log-damage=truncate"
    )]
    LogDamaged { page: PageNo, lost: u64 },
    #[error("the log is damaged at block {0}, in a part that the levels depend on; restore the volume from a backup")]
    LogNeeded(PageNo),
    #[error("the volume cannot be opened: {0}")]
    Store(#[from] Error),
    #[error("out of memory")]
    OutOfMemory,
}
