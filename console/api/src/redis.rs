//! An in-process Redis connection whose errors are HTTP refusals.

use crate::http::{Refusal, Result};
use crate::limits::REPLY_MAX_BYTES;
use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use pavo_data::Db;
use pavo_redis::{Session, Value};

pub struct Redis {
    session: Session,
    user: Vec<u8>,
}

impl Redis {
    pub fn new(session: Session) -> Self {
        Self { session: session.quiet().with_output_limit(REPLY_MAX_BYTES), user: b"default".into() }
    }

    pub fn is_authenticated(&self) -> bool {
        self.session.is_authenticated()
    }

    /// Whether a reply was over the limit, which ends the connection.
    fn is_overwhelmed(&self) -> bool {
        self.session.is_closed()
    }

    pub fn authenticate(&mut self, user: &[u8], password: &[u8]) -> bool {
        self.call(&[b"AUTH", user, password]).inspect(|_| self.user = user.into()).is_ok()
    }

    pub fn user(&self) -> &[u8] {
        &self.user
    }

    pub fn may(&self, words: &[&[u8]]) -> bool {
        self.session.may(words)
    }

    pub fn call(&mut self, words: &[&[u8]]) -> Result<Value> {
        match self.session.call(words) {
            Value::Error(_) if self.is_overwhelmed() => {
                Err(Refusal::new(503, format!("the answer is over the console's limit of {REPLY_MAX_BYTES} bytes")))
            }
            Value::Error(text) => Err(refusal(&text)),
            value => Ok(value),
        }
    }

    /// Reads the data directly, if the user may run this command. See [`Session::read_as`].
    pub fn read_as<T>(
        &mut self,
        words: &[&[u8]],
        read: impl FnOnce(&mut Db, &dyn Fn(&[u8]) -> bool) -> pavo_data::Result<T>,
    ) -> Result<T> {
        self.session.read_as(words, read).map_err(|error| refusal(&error.message()))
    }

    /// A session starts in database 0, which therefore needs no right to `SELECT`.
    pub fn select(&mut self, database: u64) -> Result<()> {
        if database == 0 {
            return Ok(());
        }
        self.call(&[b"SELECT", database.to_string().as_bytes()]).map(drop)
    }
}

fn refusal(error: &str) -> Refusal {
    match error.split_once(' ') {
        Some(("ERR", cause)) => Refusal::new(422, cause),
        Some(("NOPERM", _)) => Refusal::new(403, error),
        Some(("BUSY", _)) => Refusal::new(503, "BUSY this must wait until the running script ends or is killed"),
        _ => Refusal::new(503, error),
    }
}

/// A reply's parts. One of another shape has none.
pub trait Parts {
    fn bytes(&self) -> &[u8];
    fn items(&self) -> &[Value];
    fn integer(&self) -> Option<i64>;
}

impl Parts for Value {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Bulk(bytes) => bytes,
            Self::Status(text) => text.as_bytes(),
            _ => &[],
        }
    }

    fn items(&self) -> &[Value] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    fn integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }
}
