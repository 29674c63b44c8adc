//! `cjson`, with the interface and the error messages of Lua CJSON 2.1. Its options last for one script.

use crate::limits::NUMERAL_MAX_BYTES;
use crate::stack::{PIECE_BYTES, Stack, Type};
use crate::text::Text;
use core::ffi::c_int;
use core::ptr::null;
use pavo_decimal::Digits;

#[derive(Clone, Copy, PartialEq)]
enum InvalidNumbers {
    Refuse,
    Write,
    WriteNull,
}

#[derive(Clone, Copy)]
pub struct Options {
    encode_depth_max: i64,
    decode_depth_max: i64,
    digits: i64,
    /// Whether an array that is too sparse becomes an object, and the ratio and length from which it is.
    sparse: (bool, i64, i64),
    encode_invalid: InvalidNumbers,
    decode_invalid: bool,
    keeps_buffer: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            encode_depth_max: 1000,
            decode_depth_max: 1000,
            digits: 14,
            sparse: (false, 2, 10),
            encode_invalid: InvalidNumbers::Refuse,
            decode_invalid: true,
            keeps_buffer: true,
        }
    }
}

pub fn open(s: Stack) {
    macro_rules! options {
        ($($name:ident: $body:expr,)*) => {{
            $(fn $name(s: Stack) -> c_int {
                let body: fn(Stack, &mut Options) = $body;
                let mut options = s.context().json.get();
                s.set_top(3);
                body(s, &mut options);
                s.context().json.set(options);
                s.top() - 3
            })*
            s.add_functions(&[$((stringify!($name), $name),)*]);
        }};
    }
    options! {
        encode_max_depth: |s, options| integer_option(s, 1, &mut options.encode_depth_max, 1, i32::MAX),
        decode_max_depth: |s, options| integer_option(s, 1, &mut options.decode_depth_max, 1, i32::MAX),
        encode_number_precision: |s, options| integer_option(s, 1, &mut options.digits, 1, 14),
        encode_keep_buffer: |s, options| switch_option(s, &mut options.keeps_buffer),
        decode_invalid_numbers: |s, options| switch_option(s, &mut options.decode_invalid),
        encode_invalid_numbers: |s, options| {
            if s.string(1) == Some(b"null") || s.is_absent(1) && options.encode_invalid == InvalidNumbers::WriteNull {
                options.encode_invalid = InvalidNumbers::WriteNull;
                return s.push_bytes(b"null");
            }
            let mut is_on = options.encode_invalid == InvalidNumbers::Write;
            switch_option(s, &mut is_on);
            options.encode_invalid = if is_on { InvalidNumbers::Write } else { InvalidNumbers::Refuse };
        },
        encode_sparse_array: |s, options| {
            switch_option(s, &mut options.sparse.0);
            integer_option(s, 2, &mut options.sparse.1, 0, i32::MAX);
            integer_option(s, 3, &mut options.sparse.2, 0, i32::MAX);
        },
    }
    s.add_functions(&[("encode", encode), ("decode", decode), ("new", new)]);
    s.push_pointer(null());
    s.set_field(-2, "null");
}

fn new(s: Stack) -> c_int {
    s.new_table();
    open(s);
    1
}

fn integer_option(s: Stack, index: c_int, option: &mut i64, min: i32, max: i32) {
    *option = s.integer_or(index, *option);
    if !(min.into()..=max.into()).contains(option) {
        s.fail(format_args!("bad argument #{index} (expected integer between {min} and {max})"));
    }
    s.push_number(*option as f64);
}

fn switch_option(s: Stack, option: &mut bool) {
    match (s.kind(1), s.string(1)) {
        (Type::Nil, _) => {}
        (Type::Boolean, _) => *option = s.truth(1),
        (_, Some(word @ (b"on" | b"off"))) => *option = word == b"on",
        _ => s.bad_argument(1, c"invalid option"),
    }
    s.push_bool(*option);
}

fn encode(s: Stack) -> c_int {
    if s.top() != 1 {
        s.bad_argument(1, c"expected 1 argument");
    }
    s.context().start_writing();
    write_value(s, &s.context().json.get(), 1);
    s.push_written();
    1
}

fn unfit(s: Stack, index: c_int, reason: &str) -> ! {
    s.fail(format_args!("Cannot serialise {}: {reason}", s.kind(index).name()))
}

/// Pops a value and writes it.
fn write_value(s: Stack, options: &Options, depth: i64) {
    match s.kind(-1) {
        Type::String => s.with_string(-1, |text| write_string(s, text)),
        Type::Number => write_number(s, options, -1),
        Type::Boolean => s.write(if s.truth(-1) { b"true" } else { b"false" }),
        Type::Nil | Type::LightPointer => s.write(b"null"),
        Type::Table if depth > options.encode_depth_max => {
            s.fail(format_args!("Cannot serialise, excessive nesting ({depth})"))
        }
        Type::Table => write_table(s, options, depth),
        _ => unfit(s, -1, "type not supported"),
    }
    s.pop(1);
}

#[inline(never)]
fn write_number(s: Stack, options: &Options, index: c_int) {
    s.spend(16);
    let number = s.number(index);
    match options.encode_invalid {
        _ if options.digits >= 10 && (number as i32 as f64).to_bits() == number.to_bits() => {
            s.write(&Digits::new(number as i64))
        }
        InvalidNumbers::Refuse if !number.is_finite() => unfit(s, index, "must not be NaN or Inf"),
        InvalidNumbers::WriteNull if !number.is_finite() => s.write(b"null"),
        _ if number.is_nan() => s.write(b"nan"),
        _ => s.write(Text::<32>::of_number(number, options.digits as c_int).bytes()),
    }
}

#[inline(never)]
fn write_string(s: Stack, text: &[u8]) {
    let is_special = |byte: &u8| matches!(byte, ..0x20 | 0x7f | b'"' | b'\\' | b'/');
    s.write(b"\"");
    for run in text.chunks(PIECE_BYTES).flat_map(|piece| piece.split_inclusive(is_special)) {
        let Some((&last, plain)) = run.split_last().filter(|(last, _)| is_special(last)) else {
            s.write(run);
            continue;
        };
        s.write(plain);
        match ESCAPES.iter().find(|escape| escape.0 == last) {
            Some(escape) => s.write(&[b'\\', escape.1]),
            None => s.write(Text::<6>::new(format_args!("\\u{last:04x}")).bytes()),
        }
    }
    s.write(b"\"");
}

/// A byte, and the letter that stands for it after a backslash.
const ESCAPES: [(u8, u8); 8] =
    [(b'"', b'"'), (b'\\', b'\\'), (b'/', b'/'), (8, b'b'), (b'\t', b't'), (b'\n', b'n'), (12, b'f'), (b'\r', b'r')];

/// The highest key and the number of keys of the table on top, if all are positive integers.
pub fn array_shape(s: Stack) -> Option<(i64, i64)> {
    let (mut highest, mut count) = (0, 0);
    s.push_nil();
    while s.next(-2) {
        let key = if s.kind(-2) == Type::Number { s.number(-2) } else { 0.0 };
        if key < 1.0 || f64::from(key as i32) != key {
            s.pop(2);
            return None;
        }
        (highest, count) = (highest.max(key as i64), count + 1);
        s.pop(1);
    }
    Some((highest, count))
}

fn write_table(s: Stack, options: &Options, depth: i64) {
    s.reserve(4);
    let (converts, ratio, safe) = options.sparse;
    let len = match array_shape(s) {
        Some((highest, count)) if ratio == 0 || highest <= count * ratio || highest <= safe => highest,
        Some(_) if !converts => unfit(s, -1, "excessively sparse array"),
        _ => 0,
    };
    if len > 0 {
        for index in 1..=len {
            s.write(if index == 1 { b"[" } else { b"," });
            s.raw_get_index(-1, index as c_int);
            write_value(s, options, depth + 1);
        }
        return s.write(b"]");
    }
    let mut separator: &[u8] = b"";
    s.write(b"{");
    s.push_nil();
    while s.next(-2) {
        s.write(core::mem::replace(&mut separator, b","));
        match s.kind(-2) {
            Type::String => s.with_string(-2, |text| write_string(s, text)),
            Type::Number => {
                s.write(b"\"");
                write_number(s, options, -2);
                s.write(b"\"");
            }
            _ => unfit(s, -2, "table key must be a number or string"),
        }
        s.write(b":");
        write_value(s, options, depth + 1);
    }
    s.write(b"}");
}

fn decode(s: Stack) -> c_int {
    if s.top() != 1 {
        s.bad_argument(1, c"expected 1 argument");
    }
    let mut reader = Reader { s, text: s.check_text(1), at: 0, options: s.context().json.get() };
    reader.value(1);
    if reader.peek().is_some() {
        reader.expected("the end");
    }
    1
}

struct Reader<'a> {
    s: Stack<'a>,
    text: &'a [u8],
    at: usize,
    options: Options,
}

impl Reader<'_> {
    fn peek(&mut self) -> Option<u8> {
        self.at += self.s.span(&self.text[self.at..], |byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        self.text.get(self.at).copied()
    }

    fn accept(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn refuse(&self, wanted: &str, found: &str) -> ! {
        self.s.fail(format_args!("Expected {wanted} but found {found} at character {}", self.at + 1))
    }

    fn expected(&self, wanted: &str) -> ! {
        let found = match &self.text[self.at..] {
            [] => "T_END",
            [b'{', ..] => "T_OBJ_BEGIN",
            [b'}', ..] => "T_OBJ_END",
            [b'[', ..] => "T_ARR_BEGIN",
            [b']', ..] => "T_ARR_END",
            [b':', ..] => "T_COLON",
            [b',', ..] => "T_COMMA",
            [b'"', ..] => "T_STRING",
            [b'-' | b'0'..=b'9', ..] => "T_NUMBER",
            rest if rest.starts_with(b"true") || rest.starts_with(b"false") => "T_BOOLEAN",
            rest if rest.starts_with(b"null") => "T_NULL",
            _ => "invalid token",
        };
        self.refuse(wanted, found)
    }

    fn value(&mut self, depth: i64) {
        self.s.spend(4);
        match self.peek() {
            Some(b'"') => self.string(),
            Some(opening @ (b'[' | b'{')) => self.table(opening == b'[', depth),
            _ => self.word(),
        }
    }

    fn table(&mut self, is_array: bool, depth: i64) {
        self.at += 1;
        if depth > self.options.decode_depth_max {
            self.s.fail(format_args!("Found too many nested data structures ({depth}) at character {}", self.at));
        }
        self.s.reserve(4);
        self.s.new_table();
        let closing = if is_array { b']' } else { b'}' };
        if self.accept(closing) {
            return;
        }
        for index in 1.. {
            if is_array {
                self.s.push_number(index.into());
            } else if self.peek() == Some(b'"') {
                self.string();
                if !self.accept(b':') {
                    self.expected("colon");
                }
            } else {
                self.expected("object key string");
            }
            self.value(depth + 1);
            self.s.raw_set(-3);
            if self.accept(closing) {
                return;
            }
            if !self.accept(b',') {
                self.expected(if is_array { "comma or array end" } else { "comma or object end" });
            }
        }
    }

    /// A number, a boolean or null.
    #[inline(never)]
    fn word(&mut self) {
        let rest = &self.text[self.at..];
        let len = self.s.span(rest, |byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
        match &rest[..len] {
            b"null" => self.s.push_pointer(null()),
            word @ (b"true" | b"false") => self.s.push_bool(word == b"true"),
            _ if len > NUMERAL_MAX_BYTES => self.refuse("value", "invalid token"),
            word => {
                let unsigned = word.strip_prefix(b"-").unwrap_or(word);
                let is_valid = matches!(unsigned, [b'0'] | [b'0', b'.' | b'e' | b'E', ..] | [b'1'..=b'9', ..]);
                let text = str::from_utf8(word).unwrap_or_default();
                let hex = || text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
                match text.parse().ok().or_else(|| hex().map(|number| number as f64)) {
                    Some(number) if is_valid || self.options.decode_invalid => self.s.push_number(number),
                    _ if matches!(word, [b'-' | b'0'..=b'9', ..]) => self.refuse("value", "invalid number"),
                    _ => self.expected("value"),
                }
            }
        }
        self.at += len;
    }

    #[inline(never)]
    fn string(&mut self) {
        self.at += 1;
        self.s.context().start_writing();
        loop {
            let rest = &self.text[self.at..];
            let len = self.s.span(rest, |byte| !matches!(byte, b'"' | b'\\' | 0));
            self.s.write(&rest[..len]);
            self.at += len;
            match rest[len..] {
                [b'"', ..] => break,
                [b'\\', b'u', ..] => {
                    let (character, len) =
                        self.unicode().unwrap_or_else(|| self.refuse("value", "invalid unicode escape code"));
                    self.s.write(character.encode_utf8(&mut [0; 4]).as_bytes());
                    self.at += len;
                }
                [b'\\', letter, ..] => {
                    let escape = ESCAPES.iter().find(|escape| escape.1 == letter);
                    self.s.write(&[escape.unwrap_or_else(|| self.refuse("value", "invalid escape code")).0]);
                    self.at += 2;
                }
                _ => self.refuse("value", "unexpected end of string"),
            }
        }
        self.at += 1;
        self.s.push_written();
    }

    /// The character that one `\uXXXX` or a pair of them stands for, and their length.
    fn unicode(&self) -> Option<(char, usize)> {
        let unit = |at: usize| {
            let digits = self.text.get(at..at + 6)?.strip_prefix(b"\\u")?;
            digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
        };
        let character = char::decode_utf16([unit(self.at)?].into_iter().chain(unit(self.at + 6))).next()?.ok()?;
        Some((character, 6 * character.len_utf16()))
    }
}
