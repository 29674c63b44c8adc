//! `cmsgpack`: MessagePack, with the interface of lua-cmsgpack.

use crate::json::array_shape;
use crate::stack::{Stack, Type};
use core::ffi::c_int;

/// A table nested deeper is written as nil, which ends cycles.
const NESTING_MAX: u32 = 16;
const NIL: u8 = 0xc0;

pub fn open(s: Stack) {
    s.add_functions(&[("pack", pack), ("unpack", unpack), ("unpack_one", unpack_one), ("unpack_limit", unpack_limit)]);
}

fn pack(s: Stack) -> c_int {
    if s.top() == 0 {
        s.bad_argument(0, c"MessagePack pack needs input.");
    }
    s.context().start_writing();
    for index in 1..=s.top() {
        s.push_copy(index);
        write_value(s, 0);
    }
    s.push_written();
    1
}

/// Writes `tag`, then the low `bytes` of `value`.
fn write_tagged(s: Stack, tag: u8, value: u64, bytes: usize) {
    s.write(&[tag]);
    s.write(&value.to_be_bytes()[8 - bytes..]);
}

/// Lengths below `short_end` go in the tag. `wide` is the tag for 16 bits, and the next is for 32.
fn write_length(s: Stack, len: usize, short: u8, short_end: usize, wide: u8) {
    match len {
        _ if len < short_end => s.write(&[short | len as u8]),
        ..0x1_0000 => write_tagged(s, wide, len as u64, 2),
        _ => write_tagged(s, wide + 1, len as u64, 4),
    }
}

fn write_number(s: Stack, number: f64) {
    let whole = number as i64;
    if whole as f64 != number || number >= i64::MAX as f64 {
        return match number as f32 {
            narrow if f64::from(narrow) == number => write_tagged(s, 0xca, narrow.to_bits().into(), 4),
            _ => write_tagged(s, 0xcb, number.to_bits(), 8),
        };
    }
    if (-32..128).contains(&whole) {
        return s.write(&[whole as u8]);
    }
    let bits = if whole < 0 { 65 - whole.leading_ones() } else { 64 - whole.leading_zeros() };
    let bytes = bits.div_ceil(8).next_power_of_two();
    write_tagged(s, if whole < 0 { 0xd0 } else { 0xcc } + bytes.ilog2() as u8, whole as u64, bytes as usize);
}

/// Pops a value and writes it.
fn write_value(s: Stack, depth: u32) {
    s.reserve(4);
    match s.kind(-1) {
        Type::Boolean => s.write(&[0xc2 + u8::from(s.truth(-1))]),
        Type::Number => write_number(s, s.number(-1)),
        Type::String => s.with_string(-1, |text| {
            match text.len() {
                len @ 32..256 => write_tagged(s, 0xd9, len as u64, 1),
                len => write_length(s, len, 0xa0, 32, 0xda),
            }
            s.write(text);
        }),
        Type::Table if depth < NESTING_MAX => write_table(s, depth),
        _ => s.write(&[NIL]),
    }
    s.pop(1);
}

fn write_table(s: Stack, depth: u32) {
    if let Some((len, _)) = array_shape(s).filter(|(highest, count)| highest == count) {
        write_length(s, len as usize, 0x90, 16, 0xdc);
        for index in 1..=len {
            s.raw_get_index(-1, index as c_int);
            write_value(s, depth + 1);
        }
        return;
    }
    let mut pairs = 0;
    s.push_nil();
    while s.next(-2) {
        s.pop(1);
        pairs += 1;
    }
    write_length(s, pairs, 0x80, 16, 0xde);
    s.push_nil();
    while s.next(-2) {
        s.push_copy(-2);
        write_value(s, depth + 1);
        write_value(s, depth + 1);
    }
}

struct Reader<'a> {
    s: Stack<'a>,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> &'a [u8] {
        self.rest.split_off(..len).unwrap_or_else(|| self.s.fail(format_args!("Missing bytes in input.")))
    }

    fn unsigned(&mut self, bytes: usize) -> u64 {
        self.take(bytes).iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn value(&mut self) {
        let s = self.s;
        s.reserve(3);
        match self.take(1)[0] {
            tag @ (..0x80 | 0xe0..) => s.push_number(tag.cast_signed().into()),
            NIL => s.push_nil(),
            tag @ (0xc2 | 0xc3) => s.push_bool(tag == 0xc3),
            0xca => s.push_number(f32::from_bits(self.unsigned(4) as u32).into()),
            0xcb => s.push_number(f64::from_bits(self.unsigned(8))),
            tag @ 0xcc..=0xcf => s.push_number(self.unsigned(1 << (tag - 0xcc)) as f64),
            tag @ 0xd0..=0xd3 => {
                let bytes = 1 << (tag - 0xd0);
                let unused = 64 - 8 * bytes;
                s.push_number(((self.unsigned(bytes) << unused).cast_signed() >> unused) as f64);
            }
            tag @ (0xa0..=0xbf | 0xd9..=0xdb) => {
                let len = if tag < 0xd9 { u64::from(tag & 31) } else { self.unsigned(1 << (tag - 0xd9)) };
                s.push_bytes(self.take(len as usize));
            }
            tag @ (0x80..=0x9f | 0xdc..=0xdf) => {
                let len = if tag < 0xdc { u64::from(tag & 15) } else { self.unsigned(2 << (tag & 1)) };
                s.new_table();
                for index in 1..=len {
                    if matches!(tag, 0x90..=0xdd) {
                        s.push_number(index as f64)
                    } else {
                        self.value()
                    }
                    self.value();
                    s.raw_set(-3);
                }
            }
            _ => s.fail(format_args!("Bad data format in input.")),
        }
    }
}

/// Pushes up to `limit` values from `offset` on. With `reports`, the offset of the next comes first, or -1 at the end.
fn unpack_some(s: Stack, limit: i64, offset: i64, reports: bool) -> c_int {
    let text = s.check_text(1);
    if limit < 0 || offset < 0 {
        s.fail(format_args!("Invalid request to unpack with offset of {offset} and limit of {limit}."));
    }
    let Some(rest) = text.get(offset as usize..) else {
        s.fail(format_args!("Start offset {offset} greater than input length {}.", text.len()))
    };
    s.set_top(1);
    let mut reader = Reader { s, rest };
    while !reader.rest.is_empty() && i64::from(s.top()) <= limit {
        reader.value();
    }
    if reports {
        s.push_number(if reader.rest.is_empty() { -1.0 } else { (text.len() - reader.rest.len()) as f64 });
        s.insert(2);
    }
    s.top() - 1
}

fn unpack(s: Stack) -> c_int {
    unpack_some(s, i64::MAX, 0, false)
}

fn unpack_one(s: Stack) -> c_int {
    unpack_some(s, 1, s.integer_or(2, 0), true)
}

fn unpack_limit(s: Stack) -> c_int {
    match (s.check_number(2) as i64, s.integer_or(3, 0)) {
        (0, 0) => unpack(s),
        (limit, offset) => unpack_some(s, limit, offset, true),
    }
}
