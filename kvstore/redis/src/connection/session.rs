//! A connection without a socket, for the console and the simulator. It runs the same code as one with a socket.

use super::Connection;
use crate::clients::NO_ADDRESS;
use crate::execute::{Env, Shared, permit, read_as};
use crate::prelude::*;
use crate::table::table;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::SocketAddr;
use pavo_api::net::{Interest, NetError, Stream};
use pavo_api::sync::SpinLock;
use pavo_api::{Instant, memory, runtime};
use pavo_resp::Value;

/// As much as a socket would take at once.
const WRITE_MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Buffers {
    input: Vec<u8>,
    taken: usize,
    output: Vec<u8>,
    output_max_bytes: Option<usize>,
}

struct Pipe(Arc<SpinLock<Buffers>>);

impl Stream for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> core::result::Result<usize, NetError> {
        let mut buffers = self.0.lock();
        let len = buffer.len().min(buffers.input.len() - buffers.taken);
        buffer[..len].copy_from_slice(&buffers.input[buffers.taken..][..len]);
        buffers.taken += len;
        if len == 0 { Err(NetError::WouldBlock) } else { Ok(len) }
    }

    fn write(&mut self, bytes: &[u8]) -> core::result::Result<usize, NetError> {
        let bytes = &bytes[..bytes.len().min(WRITE_MAX_BYTES)];
        let (mut output, output_max_bytes) = {
            let mut buffers = self.0.lock();
            (core::mem::take(&mut buffers.output), buffers.output_max_bytes)
        };
        let has_room = match output_max_bytes {
            // The output is the caller's, and one that sets a limit pays for it.
            Some(max) => {
                let growth =
                    if output.capacity() - output.len() < bytes.len() { output.len() + bytes.len() } else { 0 };
                output.len() + bytes.len() <= max
                    && memory::afford(growth).is_ok()
                    && output.try_reserve(bytes.len()).is_ok()
            }
            None => memory::unmetered(|| output.try_reserve(bytes.len())).is_ok(),
        };
        if has_room {
            output.extend_from_slice(bytes);
        }
        self.0.lock().output = output;
        has_room.then_some(bytes.len()).ok_or(NetError::OutOfMemory)
    }

    fn wait(&mut self, _: Interest, deadline: Option<Instant>) {
        runtime().park(deadline);
    }

    fn local_address(&self) -> SocketAddr {
        NO_ADDRESS
    }

    fn peer_address(&self) -> SocketAddr {
        NO_ADDRESS
    }
}

/// Replies are gathered in memory, so the caller should ask for what fits there. Any fiber may use a session.
pub struct Session {
    server: Arc<Shared>,
    connection: Option<Connection>,
    buffers: Arc<SpinLock<Buffers>>,
    output_max_bytes: Option<usize>,
}

impl Session {
    pub(crate) fn new(server: &Arc<Shared>, peer: Option<SocketAddr>) -> Self {
        let buffers = Arc::new(SpinLock::default());
        let client = server.new_client(peer.map(|peer| (peer, NO_ADDRESS)));
        Self {
            server: server.clone(),
            connection: Some(Connection::new(server.clone(), Box::new(Pipe(Arc::clone(&buffers))), client)),
            buffers,
            output_max_bytes: None,
        }
    }

    /// Leaves the session out of the client list, the statistics, the slow log and monitors.
    #[must_use]
    pub fn quiet(mut self) -> Self {
        if let Some(connection) = &mut self.connection {
            connection.client.is_quiet = true;
            connection.client.peer.details.lock().is_hidden = true;
        }
        self
    }

    /// Ends the session if the replies to one exchange pass this size.
    #[must_use]
    pub fn with_output_limit(self, bytes: usize) -> Self {
        Self { output_max_bytes: Some(bytes), ..self }
    }

    /// Whether the session has ended, as by `QUIT`, `CLIENT KILL` or the deletion of its user.
    pub fn is_closed(&self) -> bool {
        self.connection.as_ref().is_none_or(|connection| connection.client.peer.is_killed())
    }

    pub fn is_authenticated(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.client.is_authenticated)
    }

    /// Whether the session's user may run this command, for work that the caller does in its place.
    pub fn may(&self, words: &[&[u8]]) -> bool {
        let args = OwnedArgs::new(words);
        let client = self.connection.as_ref().map(|connection| &connection.client);
        let found = client.filter(|client| client.is_authenticated).zip(table().find(args.args()));
        found.is_some_and(|(client, row)| permit(&self.server, client, row, args.args()).is_ok())
    }

    /// Reads data in place of a command: if the user may run that, and under the locks of its keys. What it has seen is as
    /// durable as that command's reply would be. `read` is also given the test of whether the user may read a key.
    pub fn read_as<T>(
        &mut self,
        words: &[&[u8]],
        read: impl FnOnce(&mut Db, &dyn Fn(&[u8]) -> bool) -> Result<T>,
    ) -> Result<T> {
        let connection = self.connection.as_mut().ok_or("ERR the connection was closed")?;
        connection.adopt_fiber();
        let (args, peer) = (OwnedArgs::new(words), connection.peer.clone());
        let env = &mut Env { server: &self.server, client: &mut connection.client, out: &mut connection.out };
        memory::metered(&peer.account, || read_as(env, args.args(), read))
    }

    /// Sends bytes as a socket would, and returns all output so far, messages included.
    pub fn exchange(&mut self, input: Vec<u8>) -> Vec<u8> {
        *self.buffers.lock() = Buffers { input, taken: 0, output: Vec::new(), output_max_bytes: self.output_max_bytes };
        while let Some(connection) = &mut self.connection {
            connection.adopt_fiber();
            if connection.client.peer.is_killed() || connection.turn().is_err() {
                self.connection = None;
            }
            let buffers = self.buffers.lock();
            if buffers.taken == buffers.input.len() {
                break;
            }
        }
        core::mem::take(&mut *self.buffers.lock()).output
    }

    /// Runs commands as one pipeline. If the session ends, the missing replies are errors.
    pub fn pipeline<C: AsRef<[W]>, W: AsRef<[u8]>>(&mut self, commands: &[C]) -> Vec<Value> {
        let mut input = Vec::new();
        for command in commands.iter().map(C::as_ref) {
            input.extend([b"*", &*Digits::new(command.len() as i64), b"\r\n"].into_iter().flatten());
            for word in command.iter().map(W::as_ref) {
                for part in [b"$", &*Digits::new(word.len() as i64), b"\r\n", word, b"\r\n"] {
                    input.extend_from_slice(part);
                }
            }
        }
        let output = self.exchange(input);
        let mut rest = &output[..];
        let mut replies: Vec<Value> = core::iter::from_fn(|| Value::take(&mut rest)).collect();
        replies.resize(replies.len().max(commands.len()), Value::Error("ERR the connection was closed".into()));
        replies
    }

    /// Runs one command, and returns its first reply.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Value {
        self.pipeline(&[words]).swap_remove(0)
    }
}
