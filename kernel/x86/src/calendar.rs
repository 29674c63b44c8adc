//! Dates as the real-time clock keeps them, and as the log shows them.

use core::fmt;

/// Seconds since 1970 for a UTC date from then on, or `None` if a field is out of range.
pub fn unix_seconds(year: u64, month: u64, day: u64, hour: u64, minute: u64, second: u64) -> Option<u64> {
    if year < 1970 || !(1..=12).contains(&month) || !(1..=31).contains(&day) || hour > 23 || minute > 59 || second > 59
    {
        return None;
    }
    // A year that starts in March has its leap day last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    Some(((days * 24 + hour) * 60 + minute) * 60 + second)
}

/// Milliseconds since 1970, shown as in RFC 3339. The alternate form has only the time of day.
pub struct Utc(pub u64);

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (millis, seconds) = (self.0 % 1000, self.0 / 1000);
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        if f.alternate() {
            return write!(f, "{hour:02}:{minute:02}:{second:02}");
        }
        let start = |year, month| unix_seconds(year, month, 1, 0, 0, 0).filter(|&start| start <= seconds);
        let years = (1970..=1970 + seconds / (365 * 86_400)).rev();
        let mut months = years.flat_map(|year| (1..=12).rev().map(move |month| (year, month)));
        let (year, month, start) =
            months.find_map(|(year, month)| Some((year, month, start(year, month)?))).ok_or(fmt::Error)?;
        let day = (seconds - start) / 86_400 + 1;
        write!(f, "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{millis:03}Z")
    }
}

#[cfg(test)]
mod tests {
    use super::{Utc, unix_seconds};
    use alloc::format;

    #[test]
    fn dates_are_shown() {
        assert_eq!(format!("{}", Utc(7)), "1970-01-01T00:00:00.007Z");
        assert_eq!(format!("{}", Utc(951_825_600_000)), "2000-02-29T12:00:00.000Z");
        assert_eq!(format!("{}", Utc(1_798_761_599_999)), "2026-12-31T23:59:59.999Z");
        assert_eq!(format!("{0} {0:#}", Utc(1000 << 31)), "2038-01-19T03:14:08.000Z 03:14:08");
    }

    #[test]
    fn known_dates() {
        assert_eq!(unix_seconds(1970, 1, 1, 0, 0, 0), Some(0));
        assert_eq!(unix_seconds(2000, 2, 29, 12, 0, 0), Some(951_825_600));
        assert_eq!(unix_seconds(2038, 1, 19, 3, 14, 8), Some(1 << 31));
        assert_eq!(unix_seconds(2026, 13, 1, 0, 0, 0), None);
    }
}
