//! Why work failed, in the words and with the codes that Redis has for it.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use pavo_api::runtime::OutOfMemory;
use pavo_store::Error as StoreError;

pub type Result<T = ()> = core::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub enum Error {
    /// The text starts with its code.
    Refused(Cow<'static, str>),
    Store(StoreError),
    /// A record passed its checksum and does not decode.
    Damaged(&'static str),
    /// The work needs more memory than whoever asked for it may have.
    Memory,
    /// The work must start over while nothing else runs.
    MustRunAlone,
    /// A staged value found no room after so many bytes. Its own batch may be what keeps space from being freed.
    NoRoomToStage(u64),
}

pub const WRONG_TYPE: Error = Error::text("WRONGTYPE Operation against a key holding the wrong kind of value");
pub const NOT_INTEGER: Error = Error::text("ERR value is not an integer or out of range");
pub const NOT_FLOAT: Error = Error::text("ERR value is not a valid float");
pub const NO_SUCH_KEY: Error = Error::text("ERR no such key");

impl Error {
    pub const fn text(text: &'static str) -> Self {
        Self::Refused(Cow::Borrowed(text))
    }

    pub const fn damaged(what: &'static str) -> Self {
        Self::Damaged(what)
    }

    /// Whether it undoes the whole batch, and not just the step of it that failed.
    pub fn is_fatal(&self) -> bool {
        !matches!(self, Self::Refused(_) | Self::Store(StoreError::KeyTooLong(_) | StoreError::ValueTooLong(_)))
    }

    pub fn is_damage(&self) -> bool {
        matches!(
            self,
            Self::Damaged(_) | Self::Store(StoreError::Read(_) | StoreError::Damaged { .. } | StoreError::Lost(_))
        )
    }

    /// The message, for a log or a terminal.
    pub fn cause(&self) -> String {
        let message = self.message();
        message.strip_prefix("ERR ").unwrap_or(&message).into()
    }

    pub fn message(&self) -> Cow<'static, str> {
        match self {
            Self::Refused(text) => text.clone(),
            Self::Store(error @ (StoreError::Read(_) | StoreError::Damaged { .. } | StoreError::Lost(_))) => {
                format!("IOERR {error}").into()
            }
            Self::Store(StoreError::Full) | Self::NoRoomToStage(_) => {
                "OOM the volume is full; delete keys, drop snapshots or grow the device".into()
            }
            Self::Store(StoreError::ReadOnly(cause)) => {
                format!("MISCONF the volume is read-only until a restart, because a write failed: {cause}").into()
            }
            Self::Store(error @ StoreError::SnapshotIsReadOnly) => format!("READONLY {error}").into(),
            Self::Store(error) => format!("ERR {error}").into(),
            Self::Damaged(what) => format!("IOERR a stored record is damaged: {what}").into(),
            Self::Memory => "ERR the command or its reply needs more memory than this client may use".into(),
            Self::MustRunAlone => "ERR this command cannot run here, because its keys are not known beforehand".into(),
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        if matches!(error, StoreError::OutOfMemory(_)) { Self::Memory } else { Self::Store(error) }
    }
}

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Self {
        Self::Memory
    }
}

impl From<&'static str> for Error {
    fn from(text: &'static str) -> Self {
        Self::text(text)
    }
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self::Refused(text.into())
    }
}

/// The start of a user's bytes, fit to quote in an error.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(128)])
}
