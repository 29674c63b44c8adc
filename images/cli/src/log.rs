//! What `pavo run` prints. Each line ends with its time, since programs know a line by how it starts.

use rustix::fs::fstat;
use std::env;
use std::fmt::Display;
use std::io::{stderr, stdout};
use std::os::fd::AsFd;
use std::time::SystemTime;

const DATE_BYTES: usize = "1970-01-01T00:00:00.000Z".len();

pub fn say(line: impl Display) {
    crate::say(format_args!("{line}{}", date_for(stdout())));
}

pub fn warn(line: impl Display) {
    crate::warn(format_args!("{line}{}", date_for(stderr())));
}

/// systemd's journal notes the time itself.
fn date_for(output: impl AsFd) -> String {
    let is_journal = |named: String| fstat(output).is_ok_and(|it| named == format!("{}:{}", it.st_dev, it.st_ino));
    if env::var("JOURNAL_STREAM").is_ok_and(is_journal) {
        return String::new();
    }
    format!(" [{}]", humantime::format_rfc3339_millis(SystemTime::now()))
}

/// A line of the guest without the time that it has added, so that one clock dates the whole log.
pub fn undated(line: &str) -> &str {
    let is_date = |date: &str| date.len() == DATE_BYTES && humantime::parse_rfc3339(date).is_ok();
    let parts = line.strip_suffix(']').and_then(|line| line.rsplit_once(" ["));
    parts.filter(|(_, date)| is_date(date)).map_or(line, |(text, _)| text)
}

#[cfg(test)]
mod tests {
    use super::undated;

    #[test]
    fn only_a_date_is_taken_off() {
        assert_eq!(undated("pavo: also on [::1]:6379 [2038-01-19T03:14:08.000Z]"), "pavo: also on [::1]:6379");
        assert_eq!(undated("pavo: script: a [b]"), "pavo: script: a [b]");
    }
}
