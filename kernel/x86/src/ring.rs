//! The newest lines of the log, and the buffer in which one is made.

use crate::limits::LOG_LINE_MAX_BYTES;
use core::fmt;

/// One line. Control characters become spaces, so no text can start a line of its own or drive a terminal.
pub struct Line {
    bytes: [u8; LOG_LINE_MAX_BYTES],
    len: usize,
}

impl Line {
    pub fn new(text: fmt::Arguments<'_>) -> Self {
        let mut line = Self { bytes: [0; _], len: 0 };
        // An error only says that the line was cut.
        let _ = fmt::write(&mut line, text);
        line
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).expect("only whole characters are added")
    }
}

impl fmt::Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars().map(|character| if character.is_control() { ' ' } else { character }) {
            let place = self.bytes.get_mut(self.len..self.len + character.len_utf8()).ok_or(fmt::Error)?;
            self.len += character.encode_utf8(place).len();
        }
        Ok(())
    }
}

/// Lines, each ended by a newline. New ones overwrite the oldest.
pub struct Ring<const BYTES: usize> {
    bytes: [u8; BYTES],
    written: usize,
}

impl<const BYTES: usize> Ring<BYTES> {
    pub const EMPTY: Self = Self { bytes: [0; BYTES], written: 0 };

    pub fn push(&mut self, line: &str) {
        for byte in line.bytes().chain([b'\n']) {
            self.bytes[self.written % BYTES] = byte;
            self.written += 1;
        }
    }

    /// The lines that are still whole, oldest first.
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let mut bytes = (self.written.saturating_sub(BYTES)..self.written).map(|at| self.bytes[at % BYTES]);
        if self.written > BYTES {
            bytes.find(|&byte| byte == b'\n');
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    #[test]
    fn a_line_stays_one_line_and_is_cut_between_characters() {
        assert_eq!(Line::new(format_args!("a\r\npavo: stopped\x1b")).as_str(), "a  pavo: stopped ");
        let long = Line::new(format_args!("x{}", "é".repeat(LOG_LINE_MAX_BYTES)));
        assert_eq!(long.as_str().len(), LOG_LINE_MAX_BYTES - 1);
    }

    #[test]
    fn the_ring_drops_whole_lines() {
        let mut ring = Ring::<12>::EMPTY;
        ["one", "two"].iter().for_each(|line| ring.push(line));
        assert_eq!(ring.bytes().collect::<Vec<_>>(), b"one\ntwo\n");
        ring.push("three");
        assert_eq!(ring.bytes().collect::<Vec<_>>(), b"two\nthree\n");
    }
}
