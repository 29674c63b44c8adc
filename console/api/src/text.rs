//! Any bytes as text, and back.
//!
//! Printable UTF-8 stands for itself. A backslash is `\\`; tab, line feed and return are `\t`, `\n` and `\r`; and
//! each byte of anything else is `\xNN`. That includes characters that are invisible or reorder their neighbours, so
//! that two keys never look alike for their sake.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;

fn is_hidden(character: char) -> bool {
    character.is_control()
        || (character.is_whitespace() && character != ' ')
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{ffff}')
}

pub fn escape(bytes: &[u8]) -> String {
    fn hex(text: &mut String, bytes: &[u8]) {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\\' | '\t' | '\n' | '\r' => text.extend(character.escape_default()),
                _ if is_hidden(character) => hex(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => text.push(character),
            }
        }
        hex(&mut text, chunk.invalid());
    }
    text
}

/// `None` if a backslash starts no escape.
pub fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.bytes();
    while let Some(byte) = rest.next() {
        bytes.push(match byte {
            b'\\' => match rest.next()? {
                b'\\' => b'\\',
                b't' => b'\t',
                b'n' => b'\n',
                b'r' => b'\r',
                b'x' => {
                    let mut digit = || char::from(rest.next()?).to_digit(16);
                    (digit()? << 4 | digit()?) as u8
                }
                _ => return None,
            },
            _ => byte,
        });
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_printable_text_stands_for_itself() {
        assert_eq!(escape("<b>café 鳥\"".as_bytes()), "<b>café 鳥\"");
        assert_eq!(escape(b"a\\b\n\0\xff\xc3"), r"a\\b\n\x00\xff\xc3");
        assert_eq!(escape("\u{202e}\u{a0}".as_bytes()), r"\xe2\x80\xae\xc2\xa0");
    }

    #[test]
    fn every_pair_of_bytes_comes_back() {
        for pair in (0..=u16::MAX).map(u16::to_be_bytes) {
            let bytes = [&pair[..], b"x41"].concat();
            assert_eq!(unescape(&escape(&bytes)), Some(bytes));
        }
    }

    #[test]
    fn a_broken_escape_is_refused() {
        assert!(["\\", "\\q", "\\x4", "\\xg0", "\\x+1"].iter().all(|text| unescape(text).is_none()));
    }
}
