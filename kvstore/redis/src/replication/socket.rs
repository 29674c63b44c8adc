//! A socket to another server, which gives up when that is silent for too long.

use crate::execute::Shared;
use crate::prelude::*;
use alloc::sync::Arc;
use core::time::Duration;
use pavo_api::net::{Interest, NetError, Stream};
use pavo_api::{Instant, runtime};
use pavo_data::rdb::input::{Input, Pull};

/// How soon a wait notices that the link is no longer wanted.
pub const POLL: Duration = Duration::from_millis(100);
const LINE_MAX_BYTES: usize = 1024;
const TIMED_OUT: Error = Error::text("ERR the other side was silent for longer than repl-timeout");

pub struct Socket<'a> {
    pub server: &'a Arc<Shared>,
    pub stream: &'a mut dyn Stream,
    pub is_wanted: &'a dyn Fn() -> bool,
    /// In place of `repl-timeout`.
    pub patience: Option<Duration>,
}

pub fn broken(error: NetError) -> Error {
    format!("ERR {error}").into()
}

pub fn encode(words: &[&[u8]]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

impl Socket<'_> {
    pub fn require_wanted(&self) -> Result {
        if (self.is_wanted)() && !self.server.is_stopping() {
            Ok(())
        } else {
            Err("ERR the link was closed here".into())
        }
    }

    /// Waits a little. `since` is when the other side last did anything.
    pub fn wait(&mut self, interest: Interest, since: Instant) -> Result {
        self.require_wanted()?;
        let now = runtime().now();
        let patience = self.patience.unwrap_or(Duration::from_secs(self.server.setting(Id::ReplTimeout) as u64));
        if now.since(since) >= patience {
            return Err(if self.patience.is_some() { "ERR the other side was silent".into() } else { TIMED_OUT });
        }
        self.stream.wait(interest, Some((now + POLL).min(since + patience)));
        Ok(())
    }

    pub fn send(&mut self, mut bytes: &[u8]) -> Result {
        let mut since = None;
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Ok(len) => (bytes, since) = (&bytes[len..], None),
                Err(NetError::WouldBlock) => {
                    self.wait(Interest::Write, *since.get_or_insert_with(|| runtime().now()))?
                }
                Err(error) => return Err(broken(error)),
            }
        }
        self.require_wanted()
    }

    /// `Ok(0)` means that nothing has come yet.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match self.stream.read(buffer) {
            Ok(0) => Err("ERR the other side closed the connection".into()),
            Ok(len) => Ok(len),
            Err(NetError::WouldBlock) => Ok(0),
            Err(error) => Err(broken(error)),
        }
    }
}

impl Pull for Socket<'_> {
    fn pull(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let since = runtime().now();
        loop {
            match self.receive(buffer)? {
                0 => self.wait(Interest::Read, since)?,
                len => return Ok(len),
            }
        }
    }
}

/// The lines of Redis's protocol, on a link that also carries dumps.
pub trait Lines {
    /// The next line that is not empty. A primary sends empty ones while it prepares a dump.
    fn line(&mut self) -> Result<Vec<u8>>;

    /// The number in a line such as `*3` or `$14`.
    fn number(&mut self, kind: u8) -> Result<usize>;
}

impl<P: Pull + ?Sized> Lines for Input<P> {
    fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        loop {
            match self.bytes(1)?[0] {
                b'\n' if line.is_empty() => {}
                b'\n' => return Ok(line),
                b'\r' => {}
                _ if line.len() == LINE_MAX_BYTES => {
                    return Err("ERR the other side does not speak Redis's protocol".into());
                }
                byte => line.push(byte),
            }
        }
    }

    fn number(&mut self, kind: u8) -> Result<usize> {
        let line = self.line()?;
        let count = line.strip_prefix(&[kind]).and_then(parse_integer).and_then(|count| count.try_into().ok());
        count.ok_or_else(|| format!("ERR the stream has '{}' where a command should be", line.escape_ascii()).into())
    }
}
