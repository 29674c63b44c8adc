//! Sums that must stay within bounds. Nothing here writes.

use super::{float_text_of, integer_of};
use crate::number::{LongDouble, format_long_double, parse_long_double};
use crate::prelude::*;
use rustc_apfloat::Float;

const OVERFLOW: &str = "ERR applied increment would overflow";

pub struct Increment<N> {
    pub amount: N,
    least: N,
    most: N,
}

pub struct Sum<N> {
    /// Whether it is to be stored. If not, it is the old number, and nothing was added.
    pub is_allowed: bool,
    pub value: N,
    pub added: N,
}

impl<N: PartialOrd> Increment<N> {
    /// `texts` are the amount and the two bounds, which have `defaults`.
    fn parse(texts: [Option<&[u8]>; 3], defaults: [N; 3], parse: fn(&[u8]) -> Option<N>, what: &str) -> Result<Self> {
        let mut texts = ["Increment", "LBOUND", "UBOUND"].into_iter().zip(texts);
        let [amount, least, most] = defaults.map(|default| match texts.next() {
            Some((name, Some(text))) => parse(text).ok_or_else(|| format!("ERR {name} is not {what}")),
            _ => Ok(default),
        });
        let increment = Self { amount: amount?, least: least?, most: most? };
        if increment.least > increment.most {
            Err("ERR LBOUND can't be greater than UBOUND".into())
        } else {
            Ok(increment)
        }
    }
}

impl Increment<i64> {
    pub fn of_integers(texts: [Option<&[u8]>; 3]) -> Result<Self> {
        Self::parse(texts, [1, i64::MIN, i64::MAX], parse_integer, "an integer or out of range")
    }

    /// A sum that is out of bounds becomes the nearest bound if it `saturates`.
    pub fn add_to(&self, string: Option<&Entry>, saturates: bool) -> Result<Sum<i64>> {
        let old = string.map_or(Ok(0), |entry| integer_of(&entry.record))?;
        let value = old.saturating_add(self.amount).clamp(self.least, self.most);
        if saturates || old.checked_add(self.amount) == Some(value) {
            Ok(Sum { is_allowed: true, value, added: value.checked_sub(old).ok_or(OVERFLOW)? })
        } else {
            Ok(Sum { is_allowed: false, value: old, added: 0 })
        }
    }
}

impl Increment<LongDouble> {
    #[cold]
    pub fn of_floats(texts: [Option<&[u8]>; 3]) -> Result<Self> {
        if texts[0].and_then(parse_long_double).is_some_and(Float::is_infinite) {
            return Err("ERR BYFLOAT increment cannot be Infinity".into());
        }
        let largest = LongDouble::largest();
        Self::parse(texts, [LongDouble::ZERO, -largest, largest], parse_long_double, "a valid float")
    }

    /// As for integers.
    #[cold]
    pub fn add_to(&self, db: &mut Db, string: Option<&Entry>, saturates: bool) -> Result<Sum<String>> {
        let old = parse_long_double(&float_text_of(db, string)?).ok_or(NOT_FLOAT)?;
        if old.is_infinite() {
            return Err("ERR value cannot be Infinity".into());
        }
        let sum = (old + self.amount).value;
        let bound = [(sum < self.least, self.least), (sum > self.most, self.most)].into_iter().find(|it| it.0);
        let is_allowed = saturates || bound.is_none();
        let value = if is_allowed { bound.map_or(sum, |it| it.1) } else { old };
        let added = format_long_double((value - old).value).map_err(|_| "ERR applied increment would be Infinity")?;
        Ok(Sum { is_allowed, value: format_long_double(value)?, added })
    }
}
