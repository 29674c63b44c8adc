//! The id of a stream's entry.

use crate::codec::fields::damaged;
use crate::prelude::*;

/// Milliseconds in the high half, and a sequence number in the low.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(pub u128);

impl EntryId {
    pub const MIN: Self = Self(0);
    pub const MAX: Self = Self(u128::MAX);

    pub fn new(millis: u64, sequence: u64) -> Self {
        Self(u128::from(millis) << 64 | u128::from(sequence))
    }

    pub fn millis(self) -> u64 {
        (self.0 >> 64) as u64
    }

    pub fn sequence(self) -> u64 {
        self.0 as u64
    }

    pub fn halves(self) -> [u64; 2] {
        [self.millis(), self.sequence()]
    }

    pub fn from_halves([millis, sequence]: [u64; 2]) -> Self {
        Self::new(millis, sequence)
    }

    pub fn next(self) -> Option<Self> {
        self.0.checked_add(1).map(Self)
    }

    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }

    pub fn key(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    pub fn from_key(key: &[u8]) -> Result<Self> {
        key.try_into().map(|key| Self(u128::from_be_bytes(key))).map_err(|_| damaged())
    }

    pub fn text(self) -> Vec<u8> {
        let mut text = Vec::with_capacity(41);
        for half in self.halves() {
            match i64::try_from(half) {
                Ok(half) => text.extend_from_slice(&Digits::new(half)),
                Err(_) => text.extend_from_slice(format!("{half}").as_bytes()),
            }
            text.push(b'-');
        }
        text.pop();
        text
    }
}
