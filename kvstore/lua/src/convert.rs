//! Replies as Lua values, and Lua values as replies.

use crate::stack::{PIECE_BYTES, Stack, Type};
use crate::steps::STEP_BYTES;
use crate::text::Text;
use pavo_resp::{Aggregate, Protocol, Reply, Token};

const DEPTH_MAX: u32 = 1000;

/// Pushes the reply at the front of `bytes`.
pub fn push_reply(s: Stack, bytes: &mut &[u8]) {
    s.reserve(4);
    let mut field = None;
    match Token::take(bytes).unwrap_or(Token::Error(b"ERR the command gave no reply")) {
        Token::Integer(number) => s.push_number(number as f64),
        Token::Bulk(text) => s.push_bytes(text),
        Token::Boolean(truth) => s.push_bool(truth),
        Token::Missing => s.push_bool(false),
        Token::Null => s.push_nil(),
        Token::Status(text) => field = Some(("ok", text)),
        Token::Error(text) => field = Some(("err", text)),
        Token::BigNumber(text) => field = Some(("big_number", text)),
        Token::Double(text) => {
            s.push_number(str::from_utf8(text).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN));
            s.wrap("double");
        }
        Token::Verbatim(text) => {
            s.push_bytes(text.get(4..).unwrap_or_default());
            s.wrap("string");
            s.push_bytes(text.get(..3).unwrap_or_default());
            s.set_field(-2, "format");
            s.wrap("verbatim_string");
        }
        Token::Array(count) | Token::Push(count) => {
            s.new_array(u16::try_from(count).unwrap_or(u16::MAX));
            for index in 1..=count {
                push_reply(s, bytes);
                s.raw_set_index(-2, index as i32);
            }
        }
        token @ (Token::Map(count) | Token::Set(count)) => {
            let is_map = matches!(token, Token::Map(_));
            s.new_table();
            for _ in 0..count {
                push_reply(s, bytes);
                if is_map {
                    push_reply(s, bytes)
                } else {
                    s.push_bool(true)
                }
                s.raw_set(-3);
            }
            s.wrap(if is_map { "map" } else { "set" });
        }
    }
    if let Some((name, text)) = field {
        s.push_bytes(text);
        s.wrap(name);
    }
}

/// Pops a value and writes it as a reply.
pub fn write_reply(s: Stack, out: &mut Reply, depth: u32) {
    s.spend(4);
    match s.kind(-1) {
        // Tables that contain each other could otherwise take for ever.
        _ if out.overflowed() => {}
        _ if depth > DEPTH_MAX || !s.try_reserve(8) || s.context().is_too_deep() => {
            out.error("ERR reached lua stack limit")
        }
        Type::String => s.with_string(-1, |text| write_bulk(s, out, text)),
        Type::Number => out.integer(truncate(s.number(-1))),
        Type::Boolean if s.context().protocol.get() == Protocol::Resp3 => out.boolean(s.truth(-1)),
        Type::Boolean if s.truth(-1) => out.integer(1),
        Type::Table => write_table(s, out, depth),
        _ => out.null(),
    }
    s.pop(1);
}

fn write_bulk(s: Stack, out: &mut Reply, text: &[u8]) {
    out.bulk_header(text.len());
    if out.room(text.len() + 2) {
        for piece in text.chunks(PIECE_BYTES) {
            s.spend(piece.len() / STEP_BYTES);
            out.raw(piece);
        }
        out.raw(b"\r\n");
    }
}

/// As x86 converts, which is what Redis gives for numbers out of range.
fn truncate(number: f64) -> i64 {
    if number.abs() < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

fn write_table(s: Stack, out: &mut Reply, depth: u32) {
    let table = s.top();
    // It leaves the field on the stack if it has this type.
    let has = |name, kind| {
        s.set_top(table);
        s.field(table, name) == kind
    };
    let at = out.bytes().len();
    if has("err", Type::String) {
        s.with_string(-1, |text| out.error(text.strip_prefix(b"-").unwrap_or(text)));
    } else if has("ok", Type::String) {
        s.with_string(-1, |text| out.status(text));
    } else if has("double", Type::Number) {
        out.double(Text::<32>::of_number(s.number(-1), 17).bytes());
    } else if has("big_number", Type::String) {
        s.with_string(-1, |text| out.big_number(text));
    } else if has("verbatim_string", Type::Table)
        && s.field(-1, "format") == Type::String
        && s.field(-2, "string") == Type::String
    {
        let format = s.with_string(-2, |text| core::array::from_fn(|index| text.get(index).copied().unwrap_or(b' ')));
        s.with_string(-1, |text| out.verbatim_as(format, text));
    } else if let Some(kind) =
        [("map", Aggregate::Map), ("set", Aggregate::Set)].into_iter().find(|kind| has(kind.0, Type::Table))
    {
        let mut count = 0;
        s.push_nil();
        while s.next(table + 1) {
            s.push_copy(-2);
            write_reply(s, out, depth + 1);
            if kind.1 == Aggregate::Map {
                write_reply(s, out, depth + 1)
            } else {
                s.pop(1)
            }
            count += 1;
        }
        out.insert(at, |out| out.aggregate(kind.1, count));
    } else {
        let is_present = |index: &i32| {
            s.spend(1);
            s.set_top(table);
            s.raw_get_index(table, *index);
            !s.is_absent(-1)
        };
        let count = (1..).take_while(is_present).count();
        out.array(count);
        for index in 1..=count {
            s.raw_get_index(table, index as i32);
            write_reply(s, out, depth + 1);
        }
    }
    s.set_top(table);
    s.spend(out.bytes().len().saturating_sub(at) / STEP_BYTES);
}
