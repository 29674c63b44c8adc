//! Waiting for file descriptors.
//!
//! epoll reports edges, so each descriptor's readiness is kept here: set by an event, and cleared only by a call that
//! would have blocked, or a read that took all there was.

use mio::unix::SourceFd;
use mio::{Events, Poll, Token};
use pavo_api::net::Interest;
use pavo_api::{FiberId, Instant};
use std::cell::RefCell;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

const EVENTS_MAX: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Readiness {
    readable: bool,
    writable: bool,
    /// The end of the input has come, and no event will say so again.
    has_ended: bool,
    waiter: Option<(FiberId, Interest)>,
}

impl Readiness {
    fn satisfies(&self, interest: Interest) -> bool {
        (self.readable && interest != Interest::Write) || (self.writable && interest != Interest::Read)
    }
}

struct Reactor {
    poll: Poll,
    events: Events,
    /// By descriptor.
    readiness: Vec<Readiness>,
}

thread_local!(static REACTOR: RefCell<Reactor> = RefCell::new(Reactor {
    poll: Poll::new().expect("an epoll instance can be made"),
    events: Events::with_capacity(EVENTS_MAX),
    readiness: Vec::new(),
}));

/// Unparks the fibers whose descriptors are ready, waiting up to `timeout` for one.
pub fn poll(timeout: Option<Duration>) {
    REACTOR.with_borrow_mut(|reactor| {
        match reactor.poll.poll(&mut reactor.events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return,
            result => result.expect("epoll works"),
        }
        for event in &reactor.events {
            let state = &mut reactor.readiness[event.token().0];
            state.has_ended |= event.is_read_closed() || event.is_error();
            state.readable |= event.is_readable() || state.has_ended;
            state.writable |= event.is_writable() || event.is_write_closed() || event.is_error();
            if let Some((fiber, _)) = state.waiter.filter(|&(_, interest)| state.satisfies(interest)) {
                pavo_fibers::unpark(fiber);
            }
        }
    });
}

/// A non-blocking descriptor that this thread's reactor watches until it is closed.
pub struct Watched<T>(pub T);

impl<T: AsRawFd> Watched<T> {
    pub fn new(source: T) -> io::Result<Self> {
        let fd = source.as_raw_fd();
        REACTOR.with_borrow_mut(|reactor| {
            reactor.readiness.resize(reactor.readiness.len().max(fd as usize + 1), Readiness::default());
            reactor.readiness[fd as usize] = Readiness::default();
            let both = mio::Interest::READABLE | mio::Interest::WRITABLE;
            reactor.poll.registry().register(&mut SourceFd(&fd), Token(fd as usize), both)
        })?;
        Ok(Self(source))
    }

    fn state<R>(&self, act: impl FnOnce(&mut Readiness) -> R) -> R {
        REACTOR.with_borrow_mut(|reactor| act(&mut reactor.readiness[self.0.as_raw_fd() as usize]))
    }

    /// Makes a call that reads or writes, as `interest` says, and notes if it would block.
    pub fn attempt<R>(&mut self, interest: Interest, call: impl FnOnce(&mut T) -> io::Result<R>) -> io::Result<R> {
        call(&mut self.0).inspect_err(|error| match (error.kind(), interest) {
            (ErrorKind::WouldBlock, Interest::Read) => self.state(|state| state.readable = false),
            (ErrorKind::WouldBlock, _) => self.state(|state| state.writable = false),
            _ => {}
        })
    }

    /// For a read of a stream that did not fill its buffer. It spares the call that would only find nothing.
    pub fn note_drained(&self) {
        self.state(|state| state.readable = state.has_ended);
    }

    pub fn wait(&self, interest: Interest, deadline: Option<Instant>) {
        if self.state(|state| state.satisfies(interest)) {
            return pavo_fibers::yield_now();
        }
        self.state(|state| state.waiter = Some((pavo_fibers::current(), interest)));
        pavo_fibers::park(deadline);
        self.state(|state| state.waiter = None);
    }
}

/// SIGINT and SIGTERM, which no longer end the process once this has been made.
pub struct StopSignals(Watched<UnixStream>);

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        let (receiver, sender) = UnixStream::pair()?;
        receiver.set_nonblocking(true)?;
        for signal in [libc::SIGINT, libc::SIGTERM] {
            signal_hook::low_level::pipe::register(signal, sender.try_clone()?)?;
        }
        Watched::new(receiver).map(Self)
    }

    pub fn wait(&mut self) {
        while self.0.attempt(Interest::Read, |pipe| pipe.read(&mut [0])).is_err() {
            self.0.wait(Interest::Read, None);
        }
    }
}
