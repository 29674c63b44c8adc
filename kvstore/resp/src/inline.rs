//! Inline commands: words on a line, with the quoting that redis-cli uses.

use crate::request::{ProtocolError, Span};

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn hex(digit: u8) -> Option<u8> {
    char::from(digit).to_digit(16).map(|value| value as u8)
}

/// Finds the word at or after `*at`, and removes its quoting in place.
pub(crate) fn next_word(line: &mut [u8], at: &mut usize) -> Result<Option<Span>, ProtocolError> {
    while line.get(*at).is_some_and(|&byte| is_space(byte)) {
        *at += 1;
    }
    if *at == line.len() {
        return Ok(None);
    }
    let start = *at;
    let mut end = start;
    let mut quote = None;
    loop {
        let (byte, used) = match (quote, &line[*at..]) {
            (None, [] | [b' ' | b'\t' | b'\r' | b'\n', ..]) => break,
            (None, &[opening @ (b'"' | b'\''), ..]) => {
                quote = Some(opening);
                *at += 1;
                continue;
            }
            (Some(_), []) => return Err(ProtocolError::UnbalancedQuotes),
            (Some(b'"'), &[b'\\', escaped, ref rest @ ..]) => match (escaped, rest) {
                (b'x', &[high, low, ..]) => hex(high).zip(hex(low)).map_or((b'x', 2), |(h, l)| (h << 4 | l, 4)),
                (b'n', _) => (b'\n', 2),
                (b'r', _) => (b'\r', 2),
                (b't', _) => (b'\t', 2),
                (b'b', _) => (8, 2),
                (b'a', _) => (7, 2),
                _ => (escaped, 2),
            },
            (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
            (Some(opening), &[byte, ref rest @ ..]) if byte == opening => {
                if rest.first().is_some_and(|&next| !is_space(next)) {
                    return Err(ProtocolError::UnbalancedQuotes);
                }
                *at += 1;
                break;
            }
            (_, &[byte, ..]) => (byte, 1),
        };
        line[end] = byte;
        end += 1;
        *at += used;
    }
    Ok(Some(Span::new(start, end - start)))
}
