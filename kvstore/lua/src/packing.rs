//! `struct`: binary records, with the formats of Roberto Ierusalimschy's library of that name.

use crate::stack::{Stack, Type};
use core::ffi::c_int;

const INTEGER_MAX_BYTES: usize = 32;

pub fn open(s: Stack) {
    s.add_functions(&[("pack", pack), ("unpack", unpack), ("size", size)]);
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a size of 0: the whole string, or as many bytes as the number before it says.
    Bytes,
    ZeroEnded,
}

struct Format<'a> {
    s: Stack<'a>,
    rest: &'a [u8],
    is_big_endian: bool,
    alignment_max: usize,
}

impl<'a> Format<'a> {
    fn new(s: Stack<'a>) -> Self {
        Self { s, rest: s.check_text(1), is_big_endian: false, alignment_max: 1 }
    }

    fn number(&mut self, default: usize) -> usize {
        let len = self.s.span(self.rest, |byte| byte.is_ascii_digit());
        let digits = self.rest.split_off(..len).unwrap_or_default();
        let number = digits
            .iter()
            .inspect(|_| self.s.spend(1))
            .try_fold(0i32, |number, digit| number.checked_mul(10)?.checked_add((digit - b'0').into()));
        if len == 0 {
            default
        } else {
            number.unwrap_or_else(|| self.s.fail(format_args!("integral size overflow"))) as usize
        }
    }

    /// The next item, its size, and the padding that it needs at `offset`.
    fn next(&mut self, offset: usize) -> Option<(Item, usize, usize)> {
        let (item, size) = loop {
            self.s.spend(2);
            let letter = *self.rest.split_off_first()?;
            let integer = if letter.is_ascii_lowercase() { Item::Signed } else { Item::Unsigned };
            match letter {
                b' ' => {}
                b'>' | b'<' | b'=' => self.is_big_endian = letter == b'>',
                b'!' => match self.number(8) {
                    alignment if alignment.is_power_of_two() => self.alignment_max = alignment,
                    alignment => self.s.fail(format_args!("alignment {alignment} is not a power of 2")),
                },
                b'b' | b'B' => break (integer, 1),
                b'h' | b'H' => break (integer, 2),
                b'l' | b'L' | b'T' => break (integer, 8),
                b'i' | b'I' => match self.number(4) {
                    size @ ..=INTEGER_MAX_BYTES => break (integer, size),
                    size => {
                        self.s.fail(format_args!("integral size {size} is larger than limit of {INTEGER_MAX_BYTES}"))
                    }
                },
                b'f' => break (Item::Float, 4),
                b'd' => break (Item::Float, 8),
                b'x' => break (Item::Padding, 1),
                b'c' => break (Item::Bytes, self.number(1)),
                b's' => break (Item::ZeroEnded, 0),
                _ => self.s.fail(format_args!("bad argument #1 (invalid format option '{}')", letter.escape_ascii())),
            }
        };
        let alignment = if item == Item::Bytes { 1 } else { size.clamp(1, self.alignment_max) };
        Some((item, size, (alignment - (offset & (alignment - 1))) & (alignment - 1)))
    }

    /// Where the byte with this significance lies in a number of `size` bytes.
    fn place(&self, significance: usize, size: usize) -> usize {
        if self.is_big_endian { size - 1 - significance } else { significance }
    }
}

fn pack(s: Stack) -> c_int {
    let (mut format, mut argument) = (Format::new(s), 1);
    s.context().start_writing();
    while let Some((item, size, padding)) = format.next(s.context().written_len()) {
        s.write(&[0; INTEGER_MAX_BYTES][..padding]);
        argument += c_int::from(item != Item::Padding);
        let bits = match item {
            Item::Padding => 0,
            Item::Float if size == 4 => (s.check_number(argument) as f32).to_bits().into(),
            Item::Float => s.check_number(argument).to_bits(),
            Item::Signed | Item::Unsigned => s.check_number(argument) as i128 as u64,
            Item::Bytes | Item::ZeroEnded => {
                let text = s.check_text(argument);
                let kept = if size == 0 { Some(text) } else { text.get(..size) };
                s.write(kept.unwrap_or_else(|| s.bad_argument(argument, c"string too short")));
                s.write(if item == Item::ZeroEnded { b"\0" } else { b"" });
                continue;
            }
        };
        let mut bytes = [0; INTEGER_MAX_BYTES];
        (0..size)
            .zip(bits.to_le_bytes())
            .for_each(|(significance, byte)| bytes[format.place(significance, size)] = byte);
        s.write(&bytes[..size]);
    }
    s.push_written();
    1
}

fn unpack(s: Stack) -> c_int {
    let (mut format, data) = (Format::new(s), s.check_text(2));
    let mut at = match s.integer_or(3, 1) {
        ..1 => s.bad_argument(3, c"offset must be 1 or greater"),
        start => start as usize - 1,
    };
    s.set_top(2);
    while let Some((item, mut size, padding)) = format.next(at) {
        s.reserve(2);
        at = at.saturating_add(padding);
        let rest = data.get(at..).unwrap_or_else(|| s.bad_argument(2, c"data string too short"));
        if item == Item::ZeroEnded {
            size = 1 + s.span(rest, |byte| byte != 0);
            if size > rest.len() {
                s.fail(format_args!("unfinished string in data"));
            }
        } else if item == Item::Bytes && size == 0 {
            if s.top() == 2 || s.kind(-1) != Type::Number {
                s.fail(format_args!("format 'c0' needs a previous size"));
            }
            size = s.number(-1) as i64 as usize;
            s.pop(1);
        }
        let bytes = rest.get(..size).unwrap_or_else(|| s.bad_argument(2, c"data string too short"));
        let bits = || {
            (0..size.min(8)).fold(0, |bits, index| bits | u64::from(bytes[format.place(index, size)]) << (8 * index))
        };
        let unused = 64 - 8 * size.clamp(1, 8);
        match item {
            Item::Padding => {}
            Item::Unsigned => s.push_number(bits() as f64),
            Item::Signed => s.push_number(((bits() << unused).cast_signed() >> unused) as f64),
            Item::Float if size == 4 => s.push_number(f32::from_bits(bits() as u32).into()),
            Item::Float => s.push_number(f64::from_bits(bits())),
            Item::Bytes => s.push_bytes(bytes),
            Item::ZeroEnded => s.push_bytes(&bytes[..size - 1]),
        }
        at += size;
    }
    s.push_number(at as f64 + 1.0);
    s.top() - 2
}

fn size(s: Stack) -> c_int {
    let (mut format, mut total) = (Format::new(s), 0);
    while let Some((item, size, padding)) = format.next(total) {
        if matches!(item, Item::Bytes | Item::ZeroEnded) && size == 0 {
            s.bad_argument(1, c"options 's' and 'c0' have no fixed size");
        }
        total += padding + size;
    }
    s.push_number(total as f64);
    1
}
