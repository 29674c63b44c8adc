//! hiredis's reader, shown a short window of the input at a time.
//!
//! It is a reply parser, so it accepts more than a request may hold. Only the leading bulk strings of an array are
//! taken from it; whatever stops it is left to the caller, which knows the limits and the errors.

use crate::request::Span;
use alloc::vec::Vec;
use core::ffi::{c_int, c_void};
use core::ptr::{NonNull, null};

/// hiredis moves its buffer each time it has consumed 1 KiB, which a shorter window never lets it do.
pub(crate) const WINDOW_BYTES: usize = 1000;

#[repr(C)]
struct Found {
    spans: *mut Span,
    room: usize,
    announced: usize,
    arguments: usize,
    request: *const u8,
}

unsafe extern "C" {
    fn pavo_reader_new() -> Option<NonNull<c_void>>;
    fn pavo_reader_load(reader: NonNull<c_void>, bytes: *const u8, length: usize) -> c_int;
    fn pavo_reader_next(reader: NonNull<c_void>, found: *mut Found);
    fn redisReaderFree(reader: NonNull<c_void>);
}

pub(crate) struct Reader(NonNull<c_void>);

// SAFETY: a reader owns its heap memory and uses no thread's state.
unsafe impl Send for Reader {}

impl Reader {
    pub fn new() -> Option<Self> {
        // SAFETY: it has no preconditions.
        unsafe { pavo_reader_new() }.map(Self)
    }

    /// Starts over on a copy of `window`. A reader that refuses is of no further use.
    #[inline]
    pub fn load(&mut self, window: &[u8]) -> bool {
        // SAFETY: the reader is live, and copies the bytes.
        unsafe { pavo_reader_load(self.0, window.as_ptr(), window.len()) == 0 }
    }

    /// Reads one request, appending as many of its arguments as it finds and `spans` has spare capacity for.
    /// Returns how many the request announced.
    #[inline]
    pub fn next(&mut self, spans: &mut Vec<Span>) -> usize {
        let spare = spans.spare_capacity_mut();
        let mut found =
            Found { spans: spare.as_mut_ptr().cast(), room: spare.len(), announced: 0, arguments: 0, request: null() };
        // SAFETY: the callbacks use `found` only during the call, and fill the first `arguments <= room` spare spans.
        unsafe {
            pavo_reader_next(self.0, &raw mut found);
            spans.set_len(spans.len() + found.arguments);
        }
        found.announced
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // SAFETY: the reader is live, and is not used again.
        unsafe { redisReaderFree(self.0) }
    }
}
