//! Replies. Callers say what they mean in RESP3's terms, and a RESP2 client gets the nearest form.
//!
//! Writing does not fail. When the buffer may not grow, it is marked as overflowed, and the caller cuts it back.

use crate::{Allowance, Need, reserve, shrink};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pavo_decimal::Digits;

/// A type byte, twenty digits and a line end.
const HEADER_MAX_BYTES: usize = 23;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    Array,
    /// Counted in pairs.
    Map,
    Set,
    Push,
}

pub struct Reply {
    pub protocol: Protocol,
    bytes: Vec<u8>,
    overflowed: bool,
    allowance: Arc<dyn Allowance>,
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.allowance.give_back(self.bytes.capacity());
    }
}

impl Reply {
    pub fn new(allowance: Arc<dyn Allowance>) -> Self {
        Self { protocol: Protocol::Resp2, bytes: Vec::new(), overflowed: false, allowance }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether something was left out since the last [`Self::truncate`].
    #[inline]
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        self.overflowed = false;
    }

    pub fn remove(&mut self, range: core::ops::Range<usize>) {
        self.bytes.drain(range);
    }

    #[inline]
    pub fn shrink_to(&mut self, bytes: usize) {
        shrink(&mut self.bytes, bytes, &*self.allowance);
    }

    /// Makes room for `bytes` more, or marks the overflow.
    #[inline]
    pub fn room(&mut self, bytes: usize) -> bool {
        self.bytes.capacity() - self.bytes.len() >= bytes || self.grow(bytes)
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> bool {
        self.overflowed = self.overflowed || !reserve(&mut self.bytes, bytes, Need::Reply, &*self.allowance);
        if self.overflowed {
            self.allowance.note_overflow();
        }
        !self.overflowed
    }

    /// Appends bytes that are already encoded.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        if self.room(bytes.len()) {
            self.bytes.extend_from_slice(bytes);
        }
    }

    #[inline]
    fn header(&mut self, kind: u8, value: i64) {
        if !self.room(HEADER_MAX_BYTES) {
            return;
        }
        // Copies of a fixed size are a few stores, where others are a call.
        let digit = |place: i64| b'0' + (value / place % 10) as u8;
        match value {
            0..10 => self.bytes.extend_from_slice(&[kind, digit(1), b'\r', b'\n']),
            10..100 => self.bytes.extend_from_slice(&[kind, digit(10), digit(1), b'\r', b'\n']),
            100..1000 => self.bytes.extend_from_slice(&[kind, digit(100), digit(10), digit(1), b'\r', b'\n']),
            _ => {
                self.bytes.push(kind);
                self.bytes.extend_from_slice(&Digits::new(value));
                self.bytes.extend_from_slice(b"\r\n");
            }
        }
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        if self.room(text.len() + 3) {
            self.bytes.push(kind);
            self.bytes.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    /// Line ends in `text` become spaces.
    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    /// `text` starts with its code, such as `ERR`. Line ends in it become spaces.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.header(b':', value);
    }

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        if self.room(HEADER_MAX_BYTES + bytes.len() + 2) {
            self.bulk_header(bytes.len());
            self.raw(bytes);
            self.raw(b"\r\n");
        }
    }

    /// The start of a bulk string, to be followed by `len` bytes and a line end.
    #[inline]
    pub fn bulk_header(&mut self, len: usize) {
        self.header(b'$', len as i64);
    }

    /// Lets `append` add up to `len` bytes straight to the buffer.
    #[inline]
    pub fn raw_with<E>(&mut self, len: usize, append: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<(), E> {
        if self.room(len + 2) { append(&mut self.bytes) } else { Ok(()) }
    }

    /// A missing string.
    #[inline]
    pub fn null(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"$-1\r\n") }
    }

    pub fn null_array(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"*-1\r\n") }
    }

    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    pub fn boolean(&mut self, value: bool) {
        if self.is_resp3() { self.line(b'#', if value { b"t" } else { b"f" }) } else { self.integer(value.into()) }
    }

    /// A floating-point number, already formatted.
    pub fn double(&mut self, text: impl AsRef<[u8]>) {
        if self.is_resp3() { self.line(b',', text.as_ref()) } else { self.bulk(text) }
    }

    /// An integer of any size, already formatted. Line ends in it become spaces.
    pub fn big_number(&mut self, text: &[u8]) {
        if self.is_resp3() {
            return self.line(b'(', text);
        }
        self.bulk_header(text.len());
        let kind = self.bytes.len();
        self.line(b'(', text);
        if !self.overflowed {
            self.bytes.remove(kind);
        }
    }

    /// Text meant to be shown as it is.
    pub fn verbatim(&mut self, text: impl AsRef<[u8]>) {
        self.verbatim_as(*b"txt", text);
    }

    pub fn verbatim_as(&mut self, format: [u8; 3], text: impl AsRef<[u8]>) {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        self.header(b'=', text.as_ref().len() as i64 + 4);
        self.raw(&format);
        self.raw(b":");
        self.raw(text.as_ref());
        self.raw(b"\r\n");
    }

    #[inline]
    pub fn aggregate(&mut self, kind: Aggregate, count: usize) {
        let (kind, count) = match (kind, self.protocol) {
            (Aggregate::Map, Protocol::Resp2) => (b'*', 2 * count),
            (Aggregate::Array, _) | (_, Protocol::Resp2) => (b'*', count),
            (Aggregate::Map, _) => (b'%', count),
            (Aggregate::Set, _) => (b'~', count),
            (Aggregate::Push, _) => (b'>', count),
        };
        self.header(kind, count as i64);
    }

    #[inline]
    pub fn array(&mut self, count: usize) {
        self.aggregate(Aggregate::Array, count);
    }

    pub fn map(&mut self, pairs: usize) {
        self.aggregate(Aggregate::Map, pairs);
    }

    pub fn set(&mut self, count: usize) {
        self.aggregate(Aggregate::Set, count);
    }

    /// Moves what `write` appends to offset `at`, for a header that is known only after its elements. Returns its size.
    pub fn insert(&mut self, at: usize, write: impl FnOnce(&mut Self)) -> usize {
        let before = self.bytes.len();
        write(self);
        let added = self.bytes.len() - before;
        self.bytes[at..].rotate_right(added);
        added
    }
}
