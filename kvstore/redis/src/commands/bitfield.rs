//! `BITFIELD`: integers of 1 to 64 bits at any offset of a string.

use super::bitmap::{offset, read_padded};
use crate::prelude::*;

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Set(i64),
    Add(i64),
}

#[derive(Clone, Copy)]
struct Field {
    is_signed: bool,
    width: usize,
    offset: usize,
    action: Action,
    overflow: Overflow,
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

    /// Acts on the field's bytes, and returns the reply.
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

fn parse(c: &mut Call, a: Args) -> Result<Vec<Field>> {
    let (mut fields, mut overflow, mut at) = (c.buffer(a.len() / 3)?, Overflow::Wrap, 2);
    while at < a.len() {
        c.pace()?;
        let (word, left) = (a.word(at), a.len() - at - 1);
        if &*word == "overflow" && left >= 1 {
            overflow = match &*a.word(at + 1) {
                "wrap" => Overflow::Wrap,
                "sat" => Overflow::Saturate,
                "fail" => Overflow::Fail,
                _ => return Err("ERR Invalid OVERFLOW type specified".into()),
            };
            at += 2;
            continue;
        }
        if !matches!((&*word, left), ("get", 2..) | ("set" | "incrby", 3..)) {
            return Err(SYNTAX);
        }
        let (is_signed, width) = match a[at + 1].split_first().map(|(sign, width)| (sign, parse_integer(width))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width),
            Some((b'u', Some(width @ 1..=63))) => (false, width),
            _ => {
                return Err(
                    "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is."
                        .into(),
                );
            }
        };
        let offset =
            a[at + 2].strip_prefix(b"#").map_or_else(|| offset(c, &a[at + 2], 1), |index| offset(c, index, width))?;
        let action = match &*word {
            "get" => Action::Get,
            "set" => Action::Set(a.int(at + 3)?),
            _ => Action::Add(a.int(at + 3)?),
        };
        fields.push(Field { is_signed, width: width as usize, offset, action, overflow });
        at += if action == Action::Get { 3 } else { 4 };
    }
    Ok(fields)
}

pub fn bitfield(c: &mut Call, a: Args, may_write: bool) -> Result {
    let (key, fields) = (a.at(1), parse(c, a)?);
    if !may_write && fields.iter().any(|field| field.action != Action::Get) {
        return Err("ERR BITFIELD_RO only supports the GET subcommand".into());
    }
    let (mut entry, mut has_changed) = (c.find_as(key, Kind::String)?, false);
    c.out.array(fields.len());
    for field in fields {
        c.pace()?;
        let old = read_padded(c, entry.as_ref(), field.bytes())?;
        let mut new = old.clone();
        match field.apply(&mut new) {
            Some(value) => c.out.integer(value),
            None => c.out.null(),
        }
        // Even a write that fails makes the string long enough for it.
        if new != old || field.action != Action::Get && field.bytes().end > entry.as_ref().map_or(0, blob::len) {
            blob::write(c, key, entry.as_ref(), field.bytes().start, &new)?;
            c.forget_replaced();
            (entry, has_changed) = (c.find(key)?, true);
        }
    }
    if has_changed {
        c.changed(event::STRING, "setbit", key);
    }
    Ok(())
}
