//! Integers of 1 to 64 bits at any offset of a string.

use super::bitmap::read_padded;
use crate::prelude::*;
use crate::types::string;

#[derive(Clone, Copy)]
pub enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Get,
    Set(i64),
    Add(i64),
}

#[derive(Clone, Copy)]
pub struct Field {
    pub is_signed: bool,
    pub width: usize,
    pub offset: usize,
    pub action: Action,
    pub overflow: Overflow,
}

impl Field {
    fn bytes(&self) -> core::ops::Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    /// The value that the low bits of `bits` stand for.
    fn wrap(&self, bits: i128) -> i128 {
        let unused = 128 - self.width;
        if self.is_signed { bits << unused >> unused } else { bits & ((1 << self.width) - 1) }
    }

    /// Redis takes a negative value as a very large one if the field is unsigned, or if the value is 2^63 or more below
    /// the greatest of a field of up to 63 bits.
    fn as_given(&self, value: i64) -> i128 {
        let is_far_below = self.width < 64 && ((1_i64 << (self.width - 1)) - 1).checked_sub(value).is_none();
        if self.is_signed && !is_far_below { value.into() } else { value.cast_unsigned().into() }
    }

    fn fit(&self, value: i128) -> Option<i128> {
        let end = 1 << (self.width - usize::from(self.is_signed));
        match self.overflow {
            Overflow::Wrap => Some(self.wrap(value)),
            Overflow::Saturate => Some(value.clamp(if self.is_signed { -end } else { 0 }, end - 1)),
            Overflow::Fail => (self.wrap(value) == value).then_some(value),
        }
    }

    /// Acts on the field's bytes, and gives its outcome.
    fn apply(&self, bytes: &mut [u8]) -> Option<i64> {
        let shift = 8 * self.bytes().end - self.offset - self.width;
        let bits = bytes.iter().fold(0, |bits, &byte| bits << 8 | i128::from(byte));
        let old = self.wrap(bits >> shift);
        let new = match self.action {
            Action::Get => old,
            Action::Set(value) => self.fit(self.as_given(value))?,
            Action::Add(amount) => self.fit(old + i128::from(amount))?,
        };
        let mask = ((1 << self.width) - 1) << shift;
        bytes.copy_from_slice(&(bits & !mask | new << shift & mask).to_be_bytes()[16 - bytes.len()..]);
        Some(if matches!(self.action, Action::Add(_)) { new } else { old } as i64)
    }
}

/// Acts on each field in turn, and says whether the string has changed. `visit` is shown the sum of an addition or else
/// the old value, or `None` for an overflow that fails.
pub fn apply(db: &mut Db, key: &[u8], fields: &[Field], mut visit: impl FnMut(Option<i64>)) -> Result<bool> {
    let (mut entry, mut has_changed) = (db.find_as(key, Kind::String)?, false);
    for field in fields {
        db.pace()?;
        let old = read_padded(db, entry.as_ref(), field.bytes())?;
        let mut new = old.clone();
        visit(field.apply(&mut new));
        // Even a write that fails makes the string long enough for it.
        if new != old || field.action != Action::Get && field.bytes().end > entry.as_ref().map_or(0, string::len) {
            string::write(db, key, entry.as_ref(), field.bytes().start, &new)?;
            db.forget_replaced();
            (entry, has_changed) = (db.find(key)?, true);
        }
    }
    Ok(has_changed)
}
