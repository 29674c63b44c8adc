//! A connection's input: bytes in, requests out, with arguments left where they arrived.
//!
//! ```text
//!  | done with | parsed, waiting to run | being parsed | not looked at | free |
//!                                       ^start         ^cursor         ^end
//! ```
//!
//! hiredis's reader takes each request as far as its window goes. The rest, which is a large or half-sent body or an
//! error, goes past it one argument at a time. The buffer grows only once the bytes that came have filled it, never for a
//! length that was only announced.

use crate::reader::{Reader, WINDOW_BYTES};
use crate::{Allowance, Need, inline, reserve, shrink};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_decimal::parse_integer;

/// The longest inline command, or line that announces a length.
pub const LINE_MAX_BYTES: usize = 64 << 10;
const STRANGER_ARGUMENTS_MAX: usize = 10;
const STRANGER_BULK_MAX_BYTES: usize = 16 << 10;
const BUFFER_USUAL_BYTES: usize = 16 << 10;
/// Keeps offsets within a [`Span`].
const BUFFER_MAX_BYTES: usize = 1 << 30;
const READ_USUAL_BYTES: usize = 2 << 10;
/// For when memory is short. It is less than a usual read, so that the buffer keeps trying for its usual size.
const BUFFER_MIN_BYTES: usize = 1536;
const BODY_STEP_BYTES: usize = 64 << 10;

/// Input after which the connection cannot go on. The text is what follows `-ERR `.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("Protocol error: invalid multibulk length")]
    Count,
    #[error("Protocol error: invalid bulk length")]
    Length,
    #[error("Protocol error: expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    #[error("Protocol error: too big mbulk count string")]
    CountLine,
    #[error("Protocol error: too big bulk count string")]
    LengthLine,
    #[error("Protocol error: too big inline request")]
    InlineLine,
    #[error("Protocol error: unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("Protocol error: unauthenticated multibulk length")]
    StrangerCount,
    #[error("Protocol error: unauthenticated bulk length")]
    StrangerLength,
    #[error("Protocol error: the request needs more memory than this client may use")]
    Memory,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// At least 1 KiB.
    pub bulk_max_bytes: usize,
    /// A longer argument is announced with [`Stop::LargeBody`]. At least 1 KiB.
    pub large_bytes: usize,
    /// Parsing stops when this many requests wait to run.
    pub requests_max: usize,
    /// A client that has not authenticated may send only small requests.
    pub authenticated: bool,
}

/// Why [`Requests::parse`] stopped. Requests before that point are waiting to run in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    NeedsBytes,
    Enough,
    /// The next argument has this many bytes. Answer with [`Requests::keep_body`] or [`Requests::divert_body`].
    LargeBody(usize),
    /// An argument is being diverted: see [`Requests::body`].
    Diverting,
    Failed(ProtocolError),
}

/// Where an argument lies, from the start of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Span {
    start: u32,
    len: u32,
}

impl Span {
    pub fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    fn end(self) -> usize {
        self.start as usize + self.len as usize
    }
}

/// A command's name and arguments.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Request<'a> {
    pub fn new(bytes: &'a [u8], spans: &'a [Span]) -> Self {
        Self { bytes, spans }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// The request that some of its arguments make.
    pub fn part(self, arguments: core::ops::Range<usize>) -> Self {
        Self { spans: &self.spans[arguments], ..self }
    }

    /// No less than its size in the protocol, and found at once.
    #[inline]
    pub fn size_bound(&self) -> usize {
        let extent =
            self.spans.first().zip(self.spans.last()).map_or(0, |(first, last)| last.end() - first.start as usize);
        extent + 16 * (self.spans.len() + 1)
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| &self.bytes[span.start as usize..span.end()])
    }
}

struct Parsed {
    start: usize,
    spans: core::ops::Range<usize>,
}

#[derive(Clone, Copy)]
enum State {
    Between,
    Header,
    Announced(usize),
    Body(usize),
    Diverted(usize),
    Failed(ProtocolError),
}

pub struct Requests {
    /// Its length is its capacity.
    buffer: Vec<u8>,
    start: usize,
    cursor: usize,
    end: usize,
    state: State,
    /// Arguments that the request being parsed still lacks.
    missing: usize,
    spans: Vec<Span>,
    /// Where the spans of the request being parsed begin.
    first_span: usize,
    parsed: Vec<Parsed>,
    /// How many of `parsed` have run.
    done: usize,
    reader: Option<Reader>,
    allowance: Arc<dyn Allowance>,
}

impl Drop for Requests {
    fn drop(&mut self) {
        let (spans, parsed) = (self.spans.capacity() * size_of::<Span>(), self.parsed.capacity() * size_of::<Parsed>());
        self.allowance.give_back(self.buffer.capacity() + spans + parsed);
    }
}

impl Requests {
    pub fn new(allowance: Arc<dyn Allowance>) -> Self {
        Self {
            buffer: Vec::new(),
            start: 0,
            cursor: 0,
            end: 0,
            state: State::Between,
            missing: 0,
            spans: Vec::new(),
            first_span: 0,
            parsed: Vec::new(),
            done: 0,
            reader: None,
            allowance,
        }
    }

    #[inline]
    fn first_needed(&self) -> usize {
        self.parsed.get(self.done).map_or(self.start, |request| request.start)
    }

    /// Bytes received for requests that have not run.
    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        self.end - self.first_needed()
    }

    /// Room to read into, to be followed by [`Self::filled`]. It is empty if no more memory may be had for that need.
    #[inline]
    pub fn space(&mut self, need: Need) -> &mut [u8] {
        if self.buffered_bytes() == 0 {
            (self.start, self.cursor, self.end) = (0, 0, 0);
        }
        if self.buffer.len() - self.end < READ_USUAL_BYTES {
            self.make_space(need);
        }
        &mut self.buffer[self.end..]
    }

    fn make_space(&mut self, need: Need) {
        // Moving only when that frees a good share keeps the cost linear.
        if self.first_needed() >= self.buffered_bytes() / 4 {
            self.compact();
        }
        let (size, room) = (self.buffer.len(), self.buffer.len() - self.end);
        if room >= READ_USUAL_BYTES
            || size < BUFFER_USUAL_BYTES && self.lengthen(BUFFER_USUAL_BYTES - size, Need::Speed)
            || room > 0 && size < BUFFER_USUAL_BYTES
        {
            return;
        }
        // Clients that each got a part of what they need would only hold each other up.
        let rest_of_body = match self.state {
            State::Body(len) => (self.cursor + len + 2).saturating_sub(size).min(BODY_STEP_BYTES),
            _ => 0,
        };
        if !self.lengthen(rest_of_body + BUFFER_MIN_BYTES, need) {
            self.compact();
        }
    }

    fn lengthen(&mut self, bytes: usize, need: Need) -> bool {
        let has_grown =
            self.buffer.len() < BUFFER_MAX_BYTES && reserve(&mut self.buffer, bytes, need, &*self.allowance);
        self.buffer.resize(self.buffer.capacity(), 0);
        has_grown
    }

    fn compact(&mut self) {
        let gone = self.first_needed();
        if gone > 0 {
            self.buffer.copy_within(gone..self.end, 0);
            self.parsed[self.done..].iter_mut().for_each(|request| request.start -= gone);
            self.start -= gone;
            self.cursor -= gone;
            self.end -= gone;
        }
    }

    #[inline]
    pub fn filled(&mut self, bytes: usize) {
        self.end += bytes;
    }

    /// Gives up all memory but that of the bytes that came.
    pub fn shrink_to_fit(&mut self) {
        self.reader = None;
        self.shrink_to(0, 0);
    }

    /// Gives up the memory that an unusually large request needed.
    #[inline]
    pub fn shrink_to_usual(&mut self) {
        if self.buffer.len() > 2 * BUFFER_USUAL_BYTES || self.spans.capacity() > 1024 {
            self.shrink_to(BUFFER_USUAL_BYTES, 256);
        }
    }

    fn shrink_to(&mut self, bytes: usize, items: usize) {
        self.compact();
        self.buffer.truncate(self.end.max(bytes));
        shrink(&mut self.buffer, 0, &*self.allowance);
        shrink(&mut self.spans, items, &*self.allowance);
        shrink(&mut self.parsed, items, &*self.allowance);
    }

    #[inline]
    fn request(&self, parsed: &Parsed) -> Request<'_> {
        Request::new(&self.buffer[parsed.start..], &self.spans[parsed.spans.clone()])
    }

    /// The requests that wait to run. None is empty.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = Request<'_>> {
        self.parsed[self.done..].iter().map(|parsed| self.request(parsed))
    }

    #[inline]
    pub fn front(&self) -> Option<Request<'_>> {
        self.parsed.get(self.done).map(|parsed| self.request(parsed))
    }

    #[inline]
    pub fn pop_front(&mut self) {
        self.done += 1;
        if self.done == self.parsed.len() {
            self.parsed.clear();
            self.done = 0;
            self.spans.drain(..self.first_span);
            self.first_span = 0;
        }
    }

    /// The arguments so far of the request being parsed.
    pub fn partial(&self) -> Request<'_> {
        Request::new(&self.buffer[self.start..], &self.spans[self.first_span..])
    }

    /// Lets the announced argument gather in the buffer like any other.
    pub fn keep_body(&mut self) {
        if let State::Announced(len) = self.state {
            self.state = State::Body(len);
        }
    }

    /// Hands the announced argument to the caller as it arrives. In the request it will be empty.
    pub fn divert_body(&mut self) {
        if let State::Announced(len) = self.state {
            self.state = State::Diverted(len);
        }
    }

    /// What has arrived of the diverted argument, and whether that is all the rest of it.
    pub fn body(&self) -> (&[u8], bool) {
        let State::Diverted(left) = self.state else { return (&[], false) };
        let here = left.min(self.end - self.cursor);
        (&self.buffer[self.cursor..][..here], here == left)
    }

    /// Drops the first `bytes` of [`Self::body`].
    pub fn consume_body(&mut self, bytes: usize) {
        let State::Diverted(left) = self.state else { return };
        self.buffer.copy_within(self.cursor + bytes..self.end, self.cursor);
        self.end -= bytes;
        self.state = if bytes == left { State::Body(0) } else { State::Diverted(left - bytes) };
    }

    /// Parses what has arrived.
    pub fn parse(&mut self, limits: &Limits) -> Stop {
        self.parse_until_stop(limits).unwrap_or_else(|error| {
            self.state = State::Failed(error);
            Stop::Failed(error)
        })
    }

    fn parse_until_stop(&mut self, limits: &Limits) -> Result<Stop, ProtocolError> {
        // The reader is in step with `start` while that is below this offset.
        let mut window_end = 0;
        loop {
            let advanced = match self.state {
                State::Between if self.start == self.end => false,
                State::Between if self.parsed.len() - self.done >= limits.requests_max => return Ok(Stop::Enough),
                State::Between if self.buffer[self.start] != b'*' => {
                    window_end = 0;
                    self.inline()?
                }
                State::Between => self.through_reader(&mut window_end, limits)? || self.count(limits)?,
                State::Header => self.header(limits)?,
                State::Body(len) => self.whole_body(len)?,
                State::Announced(len) => return Ok(Stop::LargeBody(len)),
                State::Diverted(_) => return Ok(Stop::Diverting),
                State::Failed(error) => return Err(error),
            };
            if !advanced {
                return Ok(Stop::NeedsBytes);
            }
        }
    }

    /// Whether the reader got at least one argument.
    #[inline]
    fn through_reader(&mut self, window_end: &mut usize, limits: &Limits) -> Result<bool, ProtocolError> {
        if self.start >= *window_end {
            if self.reader.is_none() {
                self.reader = Reader::new();
            }
            let end = self.end.min(self.start + WINDOW_BYTES);
            if !self.reader.as_mut().is_some_and(|reader| reader.load(&self.buffer[self.start..end])) {
                self.reader = None;
            }
            *window_end = end;
        }
        if !reserve(&mut self.spans, 32, Need::Request, &*self.allowance) {
            return Err(ProtocolError::Memory);
        }
        let announced = self.reader.as_mut().map_or(0, |reader| reader.next(&mut self.spans));
        let Some(last) = self.spans[self.first_span..].last() else {
            *window_end = 0;
            return Ok(false);
        };
        self.cursor = self.start + last.end() + 2;
        self.missing = checked_count(announced as i64, limits)? - (self.spans.len() - self.first_span);
        if self.missing > 0 {
            *window_end = 0;
        }
        self.after_argument()
    }

    /// The line at the cursor, without its end.
    fn line(&self, too_long: ProtocolError) -> Result<Option<&[u8]>, ProtocolError> {
        let rest = &self.buffer[self.cursor..self.end];
        match rest.iter().take(LINE_MAX_BYTES + 1).position(|&byte| byte == b'\r') {
            Some(len) => Ok((len + 2 <= rest.len()).then(|| &rest[..len])),
            None if rest.len() > LINE_MAX_BYTES => Err(too_long),
            None => Ok(None),
        }
    }

    fn count(&mut self, limits: &Limits) -> Result<bool, ProtocolError> {
        let Some(line) = self.line(ProtocolError::CountLine)? else { return Ok(false) };
        let count = checked_count(parse_integer(&line[1..]).ok_or(ProtocolError::Count)?, limits)?;
        self.cursor += line.len() + 2;
        self.missing = count;
        self.after_argument()
    }

    fn header(&mut self, limits: &Limits) -> Result<bool, ProtocolError> {
        let Some(line) = self.line(ProtocolError::LengthLine)? else { return Ok(false) };
        let [b'$', digits @ ..] = line else { return Err(ProtocolError::NotBulk(self.buffer[self.cursor])) };
        let len = parse_integer(digits).and_then(|len| usize::try_from(len).ok());
        let len = len.filter(|&len| len <= limits.bulk_max_bytes).ok_or(ProtocolError::Length)?;
        if !limits.authenticated && len > STRANGER_BULK_MAX_BYTES {
            return Err(ProtocolError::StrangerLength);
        }
        self.cursor += line.len() + 2;
        self.state = if len > limits.large_bytes { State::Announced(len) } else { State::Body(len) };
        Ok(true)
    }

    fn whole_body(&mut self, len: usize) -> Result<bool, ProtocolError> {
        if self.end - self.cursor < len + 2 {
            return Ok(false);
        }
        self.push_span(Span::new(self.cursor - self.start, len))?;
        self.cursor += len + 2;
        self.missing -= 1;
        self.after_argument()
    }

    fn inline(&mut self) -> Result<bool, ProtocolError> {
        let rest = &self.buffer[self.start..self.end];
        let Some(len) = rest.iter().take(LINE_MAX_BYTES + 1).position(|&byte| byte == b'\n') else {
            return if rest.len() > LINE_MAX_BYTES { Err(ProtocolError::InlineLine) } else { Ok(false) };
        };
        let mut at = 0;
        while let Some(word) = inline::next_word(&mut self.buffer[self.start..][..len], &mut at)? {
            self.push_span(word)?;
        }
        self.cursor = self.start + len + 1;
        self.after_argument()
    }

    fn push_span(&mut self, span: Span) -> Result<(), ProtocolError> {
        reserve(&mut self.spans, 1, Need::Request, &*self.allowance)
            .then(|| self.spans.push(span))
            .ok_or(ProtocolError::Memory)
    }

    /// Ends the request if it lacks nothing. One with no arguments is skipped.
    #[inline]
    fn after_argument(&mut self) -> Result<bool, ProtocolError> {
        if self.missing > 0 {
            self.state = State::Header;
            return Ok(true);
        }
        if self.spans.len() > self.first_span {
            if !reserve(&mut self.parsed, 1, Need::Request, &*self.allowance) {
                return Err(ProtocolError::Memory);
            }
            self.parsed.push(Parsed { start: self.start, spans: self.first_span..self.spans.len() });
        }
        self.first_span = self.spans.len();
        self.start = self.cursor;
        self.state = State::Between;
        Ok(true)
    }
}

#[inline]
fn checked_count(count: i64, limits: &Limits) -> Result<usize, ProtocolError> {
    match count.max(0) as usize {
        count if count > i32::MAX as usize => Err(ProtocolError::Count),
        count if count > STRANGER_ARGUMENTS_MAX && !limits.authenticated => Err(ProtocolError::StrangerCount),
        count => Ok(count),
    }
}
