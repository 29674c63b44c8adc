//! Short text that needs no destructor, and so may live while Lua is called.

use crate::ffi;
use core::ffi::c_int;
use core::fmt::{self, Write};

/// What does not fit is dropped.
pub struct Text<const BYTES: usize> {
    bytes: [u8; BYTES],
    len: usize,
}

impl<const BYTES: usize> Text<BYTES> {
    pub fn new(text: fmt::Arguments) -> Self {
        let mut short = Self { bytes: [0; BYTES], len: 0 };
        let _ = short.write_fmt(text);
        short
    }

    /// C's `%.{digits}g`, for up to 17 digits.
    pub fn of_number(number: f64, digits: c_int) -> Self {
        let mut bytes = [0; BYTES];
        // SAFETY: the arguments suit the format, and the length is the buffer's.
        let len = unsafe { ffi::snprintf(bytes.as_mut_ptr(), BYTES, c"%.*g".as_ptr(), digits, number) };
        Self { bytes, len: (len as usize).min(BYTES - 1) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl<const BYTES: usize> Write for Text<BYTES> {
    /// It fails once it is full, so that the rest is not even formatted.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let len = text.len().min(BYTES - self.len);
        self.bytes[self.len..][..len].copy_from_slice(&text.as_bytes()[..len]);
        self.len += len;
        if len == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
