//! Doubles, as replies show them.

use crate::{Digits, grisu};
use core::fmt::{Display, Formatter, Result};

/// Up to this, a whole number is written with all its digits.
const INTEGER_MAX: f64 = (1_u64 << 62) as f64;

/// The number, if it is written as an integer.
#[inline]
pub fn as_integer(value: f64) -> Option<i64> {
    Some(value as i64).filter(|&whole| value.abs() <= INTEGER_MAX && (whole as f64).to_bits() == value.to_bits())
}

/// Shows in few digits that read back as the same number, and in at most 32 bytes.
pub struct Double(pub f64);

impl Display for Double {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let (value, sign) = (self.0, if self.0.is_sign_negative() { "-" } else { "" });
        if let Some(whole) = as_integer(value) {
            return write!(f, "{whole}");
        } else if value.is_nan() {
            return f.write_str("nan");
        } else if value.is_infinite() || value == 0.0 {
            return write!(f, "{sign}{}", if value == 0.0 { "0" } else { "inf" });
        }
        let (digits, scale) = grisu::digits(value.abs());
        let digits = Digits::new(digits as i64);
        let digits = str::from_utf8(&digits).map_err(|_| core::fmt::Error)?;
        let point = digits.len() as i32 + scale;
        match scale {
            0..8 => write!(f, "{sign}{digits:0<width$}", width = point as usize),
            ..0 if scale > -7 || (point - 1).abs() < 4 => match usize::try_from(point) {
                Ok(point @ 1..) => write!(f, "{sign}{}.{}", &digits[..point], &digits[point..]),
                _ => write!(f, "{sign}0.{digits:0>width$}", width = -scale as usize),
            },
            _ => {
                let (first, rest) = digits.split_at(1);
                write!(f, "{sign}{first}{}{rest}e{:+}", if rest.is_empty() { "" } else { "." }, point - 1)
            }
        }
    }
}
