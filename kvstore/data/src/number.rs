//! Floating-point numbers, read and written as Redis does. Sums are those of C's `long double`.

use crate::error::{NOT_FLOAT, Result};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;
use rustc_apfloat::ieee::{Double, X87DoubleExtended};
use rustc_apfloat::{Float, Round, Status};

const NUMBER_MAX_BYTES: usize = 5 << 10;

/// Refuses spaces, NaN, and what overflows or underflows to zero.
pub fn parse_double(text: &[u8]) -> Option<f64> {
    // Most scores are counts or times, and a double holds any fifteen digits exactly.
    let digit = |sum: u64, byte: &u8| byte.is_ascii_digit().then(|| 10 * sum + u64::from(byte - b'0'));
    if (1..=15).contains(&text.len())
        && let Some(whole) = text.iter().try_fold(0, digit)
    {
        return Some(whole as f64);
    }
    match text {
        b"+inf" => Some(f64::INFINITY),
        b"-inf" => Some(f64::NEG_INFINITY),
        _ => match str::from_utf8(text).ok()?.parse::<f64>() {
            Ok(value) if value.is_normal() => Some(value),
            _ => parse_exactly::<Double>(text).map(|value| f64::from_bits(value.to_bits() as u64)),
        },
    }
}

fn parse_exactly<F: Float>(text: &[u8]) -> Option<F> {
    let mut text = str::from_utf8(text).ok().filter(|text| text.len() < NUMBER_MAX_BYTES)?.to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    if matches!(unsigned, "inf" | "infinity") {
        return Some(if text.starts_with('-') { -F::INFINITY } else { F::INFINITY });
    }
    if !unsigned.starts_with("0x") {
        // Rust's grammar is C's; the library's is looser.
        text.parse::<f64>().ok().filter(|value| !value.is_nan())?;
    } else if !unsigned.contains('p') {
        text.push_str("p0");
    }
    let parsed = F::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let lost = parsed.status.contains(Status::OVERFLOW) || parsed.value.is_zero() && parsed.status != Status::OK;
    (!lost).then_some(parsed.value)
}

pub fn format_double(value: f64) -> String {
    format!("{}", pavo_decimal::Double(value))
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

pub type LongDouble = X87DoubleExtended;

pub fn parse_long_double(text: &[u8]) -> Option<LongDouble> {
    parse_exactly(text)
}

pub fn is_long_double(text: &[u8]) -> bool {
    parse_long_double(text).is_some()
}

/// The sum as `INCRBYFLOAT` stores it.
pub fn add_long_doubles(left: &[u8], right: &[u8]) -> Result<String> {
    let [left, right] = [left, right].map(parse_long_double);
    format_long_double((left.ok_or(NOT_FLOAT)? + right.ok_or(NOT_FLOAT)?).value)
}

/// With up to 17 decimals, and no exponent.
pub fn format_long_double(value: LongDouble) -> Result<String> {
    if !value.is_finite() {
        return Err("ERR increment would produce NaN or Infinity".into());
    }
    let bits = value.to_bits();
    let size = fixed_point(bits as u64, ((bits >> 64) & 0x7fff) as i32 - 16383 - 63);
    Ok(if value.is_negative() && size != "0" { format!("-{size}") } else { size })
}

/// `mantissa` × 2^`exponent`, rounded to 17 decimals.
fn fixed_point(mantissa: u64, exponent: i32) -> String {
    const SCALE: u128 = 10u128.pow(17);
    if exponent < 0 {
        let (scaled, shift) = (u128::from(mantissa) * SCALE, exponent.unsigned_abs().min(127));
        let (floor, rest, half) = (scaled >> shift, scaled & ((1 << shift) - 1), 1 << (shift - 1));
        let rounded = floor + u128::from(rest > half || rest == half && floor % 2 == 1);
        return without_trailing_zeros(&format!("{}.{:017}", rounded / SCALE, rounded % SCALE)).into();
    }
    // Digits in base SCALE, lowest first.
    let mut limbs: Vec<u128> = Vec::new();
    let (mut carry, mut left) = (u128::from(mantissa), exponent);
    loop {
        while carry > 0 {
            limbs.push(carry % SCALE);
            carry /= SCALE;
        }
        if left == 0 {
            break;
        }
        let shift = left.min(64);
        left -= shift;
        for limb in &mut limbs {
            let wide = (*limb << shift) + carry;
            (*limb, carry) = (wide % SCALE, wide / SCALE);
        }
    }
    let mut text = format!("{}", limbs.pop().unwrap_or(0));
    for limb in limbs.iter().rev() {
        let _ = write!(text, "{limb:017}");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_read_as_redis_reads_them() {
        for (text, value) in [("1.5", 1.5), ("-.5e1", -5.0), ("+Inf", f64::INFINITY), ("0x10", 16.0), ("0.0", 0.0)] {
            assert_eq!(parse_double(text.as_bytes()), Some(value), "{text}");
        }
        for text in ["", " 1", "1 ", "nan", "1e400", "1e-400", "1e", ".", "--1", "0x", "1\0", "0xg"] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn doubles_are_written_as_redis_writes_them() {
        let cases = [
            (0.1, "0.1"),
            (-0.0, "-0"),
            (1e17, "100000000000000000"),
            (1e19, "1e+19"),
            (1e-5, "0.00001"),
            (1.5e-7, "1.5e-7"),
            (12345.6789012, "1.23456789012e+4"),
            (5e-324, "5e-324"),
            (f64::MAX, "1.7976931348623157e+308"),
            // One digit fewer would do.
            (-975.912371955786, "-975.9123719557861"),
        ];
        for (value, text) in cases {
            assert_eq!(format_double(value), text);
        }
    }

    #[test]
    fn sums_keep_extended_precision() {
        let sum = |left: &str, right: &str| add_long_doubles(left.as_bytes(), right.as_bytes()).ok();
        assert_eq!(sum("0.1", "0.2").unwrap(), "0.3");
        assert_eq!(sum("10.5", "-10.5").unwrap(), "0");
        assert_eq!(sum("17179869184", "1.5").unwrap(), "17179869185.5");
        assert_eq!(sum("0x1p100", "0").unwrap(), "1267650600228229401496703205376");
        assert_eq!(sum("1", "inf"), None);
    }
}
