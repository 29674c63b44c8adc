//! Sizes as users write them: `512M`, `4G`, `1TiB`.

use std::fmt;
use std::str::FromStr;

const UNITS: [(&str, u32); 4] = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];

/// A number of bytes. Its units are powers of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    pub fn is_whole_mebibytes(self) -> bool {
        self.0.is_multiple_of(1 << 20)
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write a whole number and K, M, G or T, as in 512M";
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = unit.to_ascii_uppercase();
        let names = |letter| matches!(unit.strip_prefix(letter), Some("" | "B" | "IB"));
        let shift = match UNITS.iter().find(|(letter, _)| names(letter)) {
            _ if digits.is_empty() => return Err(FORM),
            Some(&(_, shift)) => shift,
            None if unit.is_empty() => 0,
            None => return Err(FORM),
        };
        digits.parse::<u64>().ok().and_then(|count| count.checked_mul(1 << shift)).map(Self).ok_or("it is too large")
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, shift)| self.0 != 0 && self.0.is_multiple_of(1 << shift)) {
            Some((letter, shift)) => write!(f, "{}{letter}", self.0 >> shift),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_unit_is_a_power_of_1024() {
        for text in ["2G", "2g", "2GB", "2GiB", "2048M", "2097152k", "2147483648"] {
            assert_eq!(text.parse(), Ok(Size(2 << 30)), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "G", "1.5G", "-1G", "1 G", "1X", "1GG", "1é", "16777216T", "99999999999999999999"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_size_is_shown_in_its_largest_exact_unit() {
        assert_eq!([1 << 40, 1536 << 20, 512, 0].map(|n| Size(n).to_string()), ["1T", "1536M", "512 bytes", "0 bytes"]);
    }
}
