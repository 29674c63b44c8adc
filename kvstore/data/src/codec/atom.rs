//! The items of Redis's packed encodings, and the little-endian numbers in them.

use crate::error::{Error, Result};
use pavo_decimal::{Digits, parse_integer};

pub const MALFORMED: Error = Error::text("ERR Bad data format");

/// An item of a listpack, a ziplist or an intset.
#[derive(Clone, Copy)]
pub enum Atom<'a> {
    Bytes(&'a [u8]),
    Integer(i64),
}

impl Atom<'_> {
    pub fn with_text<T>(self, take: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Bytes(bytes) => take(bytes),
            Self::Integer(number) => take(&Digits::new(number)),
        }
    }

    pub fn integer(self) -> Result<i64> {
        match self {
            Self::Bytes(bytes) => parse_integer(bytes).ok_or(MALFORMED),
            Self::Integer(number) => Ok(number),
        }
    }
}

pub(crate) fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    bytes.split_off(..len).ok_or(MALFORMED)
}

/// Takes a little-endian number of 1 to 8 bytes.
pub(crate) fn unsigned(bytes: &mut &[u8], len: usize) -> Result<u64> {
    Ok(take(bytes, len)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

pub(crate) fn signed(bytes: &mut &[u8], len: usize) -> Result<i64> {
    let spare_bits = 64 - 8 * len;
    Ok((unsigned(bytes, len)? << spare_bits) as i64 >> spare_bits)
}
