//! Numbers as LEB128, and byte strings behind their length.

use crate::error::{Error, Result};
use alloc::vec::Vec;
use arrayvec::ArrayVec;

const NUMBER_MAX_BYTES: usize = 10;

#[inline]
pub fn put_number(out: &mut impl Extend<u8>, mut number: u64) {
    while number >= 0x80 {
        out.extend([number as u8 | 0x80]);
        number >>= 7;
    }
    out.extend([number as u8]);
}

pub fn put_numbers<const N: usize>(out: &mut impl Extend<u8>, numbers: [u64; N]) {
    numbers.into_iter().for_each(|number| put_number(out, number));
}

/// As [`put_numbers`] for many, which it finds room for at once.
pub fn put_all_numbers(out: &mut Vec<u8>, numbers: &[u64]) {
    let start = out.len();
    out.resize(start + NUMBER_MAX_BYTES * numbers.len(), 0);
    let (room, mut len) = (&mut out[start..], 0);
    for mut number in numbers.iter().copied() {
        while number >= 0x80 {
            (room[len], len, number) = (number as u8 | 0x80, len + 1, number >> 7);
        }
        (room[len], len) = (number as u8, len + 1);
    }
    out.truncate(start + len);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// For a buffer on the stack that is sized for all that it may get.
#[inline]
pub fn put_slice<const N: usize>(out: &mut ArrayVec<u8, N>, bytes: &[u8]) {
    out.try_extend_from_slice(bytes).expect("the buffer has room");
}

/// Room for a key of two parts, which is on the stack unless it is long.
#[derive(Default)]
pub struct Joined {
    short: ArrayVec<u8, 160>,
    long: Vec<u8>,
}

impl Joined {
    #[inline]
    pub fn of<const N: usize>(&mut self, start: [u8; N], rest: &[u8]) -> &[u8] {
        self.short.clear();
        put_slice(&mut self.short, &start);
        if self.short.try_extend_from_slice(rest).is_ok() { &self.short } else { self.of_long(rest) }
    }

    #[cold]
    fn of_long(&mut self, rest: &[u8]) -> &[u8] {
        self.long = [&self.short, rest].concat();
        &self.long
    }
}

#[cold]
pub fn damaged() -> Error {
    Error::damaged("a record of a collection")
}

/// The bytes that have yet to be read.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn number(&mut self) -> Result<u64> {
        match *self.0 {
            [byte @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Ok(byte.into())
            }
            _ => self.long_number().ok_or_else(damaged),
        }
    }

    fn long_number(&mut self) -> Option<u64> {
        let mut number = 0;
        for (index, &byte) in self.0.iter().take(NUMBER_MAX_BYTES).enumerate() {
            number |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Some(number);
            }
        }
        None
    }

    #[inline]
    pub fn numbers<const N: usize>(&mut self) -> Result<[u64; N]> {
        let mut numbers = [0; N];
        for number in &mut numbers {
            *number = self.number()?;
        }
        Ok(numbers)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.number()? as usize;
        self.0.split_off(..len).ok_or_else(damaged)
    }
}
