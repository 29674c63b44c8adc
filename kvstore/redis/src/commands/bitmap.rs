//! Strings as arrays of bits, in which bit 0 is the highest of the first byte. Large ones are read a window at a time.

use super::string::clamp_range;
use crate::limits::CHUNK_BYTES;
use crate::prelude::*;
use core::ops::{ControlFlow, Range};

const WINDOW_BYTES: usize = 8 * CHUNK_BYTES;
const BAD_OFFSET: &str = "ERR bit offset is not an integer or out of range";

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("setbit", 4, WRITE | ACCESS, Keys::ONE, setbit, "key offset 0|1", "Sets a bit, and returns the old one."),
    Command::data("getbit", 3, READ | FAST, Keys::ONE, getbit, "key offset", "Returns a bit."),
    Command::data("bitcount", -2, READ, Keys::ONE, bitcount, "key [start end [BYTE|BIT]]", "Counts the bits that are set."),
    Command::data("bitpos", -3, READ, Keys::ONE, bitpos, "key 0|1 [start [end [BYTE|BIT]]]", "Finds the first bit with a value."),
    Command::data("bitop", -4, WRITE | STORES, Keys::Range(2, -1, 1), bitop, "AND|OR|XOR|NOT destination key [key ...]", "Combines strings bit by bit."),
    Command::data("bitfield", -2, WRITE | ACCESS, Keys::ONE, |c, a| super::bitfield::bitfield(c, a, true),
        "key [GET type offset | SET type offset value | INCRBY type offset amount | OVERFLOW WRAP|SAT|FAIL] ...", "Reads and changes integers of any width."),
    Command::data("bitfield_ro", -2, READ | FAST, Keys::ONE, |c, a| super::bitfield::bitfield(c, a, false),
        "key [GET type offset ...]", "Reads integers of any width."),
];

/// A bit's position, given as `number` × `unit`.
pub fn offset(c: &Call, number: &[u8], unit: i64) -> Result<usize> {
    let bit = parse_integer(number).and_then(|number| number.checked_mul(unit));
    Ok(bit.filter(|&bit| bit >= 0 && bit / 8 < blob::len_max(c) as i64).ok_or(BAD_OFFSET)? as usize)
}

/// The bytes of `range`, with zeros where the string has none.
pub fn read_padded(c: &mut Call, entry: Option<&Entry>, range: Range<usize>) -> Result<Vec<u8>> {
    pavo_api::turn::spend(range.len());
    let mut bytes = Vec::with_capacity(range.len());
    if let Some(entry) = entry {
        blob::read(c, entry, range.start.min(blob::len(entry))..range.end.min(blob::len(entry)), &mut bytes)?;
    }
    bytes.resize(range.len(), 0);
    Ok(bytes)
}

fn setbit(c: &mut Call, a: Args) -> Result {
    let bit = offset(c, &a[2], 1)?;
    let is_on = parse_integer(&a[3])
        .filter(|value| (0..=1).contains(value))
        .ok_or("ERR bit is not an integer or out of range")?
        == 1;
    let entry = c.find_as(&a[1], Kind::String)?;
    let (at, mask) = (bit / 8, 0x80 >> (bit % 8));
    let old = read_padded(c, entry.as_ref(), at..at + 1)?[0];
    let new = if is_on { old | mask } else { old & !mask };
    if new != old || at >= entry.as_ref().map_or(0, blob::len) {
        blob::write(c, &a[1], entry.as_ref(), at, &[new])?;
        c.changed(event::STRING, "setbit", &a[1]);
    }
    c.out.integer((old & mask != 0).into());
    Ok(())
}

fn getbit(c: &mut Call, a: Args) -> Result {
    let bit = offset(c, &a[2], 1)?;
    let entry = c.find_as(&a[1], Kind::String)?;
    let byte = read_padded(c, entry.as_ref(), bit / 8..bit / 8 + 1)?[0];
    c.out.integer((byte >> (7 - bit % 8) & 1).into());
    Ok(())
}

/// The bits that the start, the end and the unit from index `at` on name.
fn bit_range(a: Args, at: usize, entry: &Entry) -> Result<Range<usize>> {
    let bound = |index: usize, default| if index < a.len() { a.int(index) } else { Ok(default) };
    let (start, end) = (bound(at, 0)?, bound(at + 1, -1)?);
    let unit = match &*a.word(at + 2) {
        "bit" => 1,
        word if word == "byte" || a.len() <= at + 2 => 8,
        _ => return Err(SYNTAX),
    };
    let range = clamp_range(start, end, (blob::len(entry) * 8 / unit) as u64);
    Ok(range.start as usize * unit..range.end as usize * unit)
}

/// Shows `visit` the bytes that hold `bits`, XORed with `flip` and then cleared outside `bits`, and where they start.
fn each_window(
    c: &mut Call,
    entry: &Entry,
    bits: Range<usize>,
    flip: u8,
    mut visit: impl FnMut(usize, &[u8]) -> ControlFlow<()>,
) -> Result {
    let bytes = bits.start / 8..bits.end.div_ceil(8);
    for start in bytes.clone().step_by(WINDOW_BYTES) {
        let end = bytes.end.min(start + WINDOW_BYTES);
        let mut window = read_padded(c, Some(entry), start..end)?;
        window.iter_mut().for_each(|byte| *byte ^= flip);
        if start == bytes.start {
            window[0] &= 0xff >> (bits.start % 8);
        }
        if end == bytes.end {
            window[end - start - 1] &= 0xff << (8 * end - bits.end);
        }
        if visit(start, &window).is_break() {
            break;
        }
    }
    Ok(())
}

fn bitcount(c: &mut Call, a: Args) -> Result {
    let mut count = 0;
    if let Some(entry) = c.find_as(&a[1], Kind::String)? {
        if !matches!(a.len(), 2 | 4 | 5) {
            return Err(SYNTAX);
        }
        let is_reversed = a.len() > 2 && a.int(2)?.max(a.int(3)?) < 0 && a.int(2)? > a.int(3)?;
        each_window(c, &entry, if is_reversed { 0..0 } else { bit_range(a, 2, &entry)? }, 0, |_, window| {
            let (words, rest) = window.as_chunks();
            let words = words.iter().map(|word| u64::from_ne_bytes(*word)).chain(rest.iter().map(|&byte| byte.into()));
            count += words.map(|word| i64::from(word.count_ones())).sum::<i64>();
            ControlFlow::Continue(())
        })?;
    }
    c.out.integer(count);
    Ok(())
}

fn bitpos(c: &mut Call, a: Args) -> Result {
    let seeks_zero = match a.int(2)? {
        bit @ (0 | 1) => bit == 0,
        _ => return Err("ERR The bit argument must be 1 or 0.".into()),
    };
    let Some(entry) = c.find_as(&a[1], Kind::String)? else {
        c.out.integer(if seeks_zero { 0 } else { -1 });
        return Ok(());
    };
    let bits = if a.len() <= 6 { bit_range(a, 3, &entry)? } else { return Err(SYNTAX) };
    // With no end given, a string goes on in zeros.
    let mut found = (seeks_zero && a.len() < 5 && !bits.is_empty()).then_some(bits.end);
    each_window(c, &entry, bits, if seeks_zero { 0xff } else { 0 }, |start, window| {
        let Some(index) = window.iter().position(|&byte| byte != 0) else { return ControlFlow::Continue(()) };
        found = Some(8 * (start + index) + window[index].leading_zeros() as usize);
        ControlFlow::Break(())
    })?;
    c.out.integer(found.map_or(-1, |bit| bit as i64));
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    And,
    Or,
    Xor,
    Not,
    /// The bits of the first string that no other has.
    OnlyFirst,
    /// The bits of the others that the first lacks.
    OnlyOthers,
    /// The bits of the first that some other has.
    FirstAndOthers,
    /// The bits that just one has.
    One,
}

fn combine(c: &mut Call, operation: Operation, sources: &[Option<Entry>], range: Range<usize>) -> Result<Vec<u8>> {
    let mut result = vec![if matches!(operation, Operation::And | Operation::Not) { 0xff } else { 0 }; range.len()];
    let mut seen = vec![0; if operation == Operation::One { range.len() } else { 0 }];
    for (index, source) in sources.iter().enumerate().rev() {
        c.pace()?;
        let pairs = result.iter_mut().zip(read_padded(c, source.as_ref(), range.clone())?);
        match (operation, index) {
            (Operation::And, _) | (Operation::FirstAndOthers, 0) => pairs.for_each(|(result, byte)| *result &= byte),
            (Operation::Xor | Operation::Not, _) => pairs.for_each(|(result, byte)| *result ^= byte),
            (Operation::OnlyFirst, 0) => pairs.for_each(|(result, byte)| *result = byte & !*result),
            (Operation::OnlyOthers, 0) => pairs.for_each(|(result, byte)| *result &= !byte),
            (Operation::One, _) => pairs.zip(&mut seen).for_each(|((result, byte), seen)| {
                (*result, *seen) = (*result & !byte | byte & !*seen, *seen | byte);
            }),
            _ => pairs.for_each(|(result, byte)| *result |= byte),
        }
    }
    Ok(result)
}

fn bitop(c: &mut Call, a: Args) -> Result {
    let operation = match &*a.word(1) {
        "and" => Operation::And,
        "or" => Operation::Or,
        "xor" => Operation::Xor,
        "not" if a.len() == 4 => Operation::Not,
        "not" => return Err("ERR BITOP NOT must be called with a single source key.".into()),
        "diff" if c.client.follows_primary => Operation::OnlyFirst,
        "diff1" if c.client.follows_primary => Operation::OnlyOthers,
        "andor" if c.client.follows_primary => Operation::FirstAndOthers,
        "one" if c.client.follows_primary => Operation::One,
        _ => return Err(SYNTAX),
    };
    let mut sources = c.buffer(a.len() - 3)?;
    for key in a.from(3) {
        sources.push(c.find_as(key, Kind::String)?);
    }
    let (key, len) = (a.at(2), sources.iter().flatten().map(blob::len).max().unwrap_or(0));
    if len > limits::WHOLE_STRING_MAX_BYTES {
        let mut starts = (0..len).step_by(CHUNK_BYTES);
        let id = blob::build(c, len, |c| {
            let Some(start) = starts.next() else { return Ok(None) };
            let mut chunk = combine(c, operation, &sources, start..len.min(start + CHUNK_BYTES))?;
            blob::trim_zeros(&mut chunk);
            Ok(Some((start / CHUNK_BYTES, chunk)))
        })?;
        blob::put_chunked(c, key, id, len, None)?;
    } else if len > 0 {
        let result = combine(c, operation, &sources, 0..len)?;
        blob::put(c, key, &result, None)?;
    }
    if len > 0 {
        c.changed(event::STRING, "set", key);
    } else if c.remove(key)? {
        c.changed(event::GENERIC, "del", key);
    }
    c.out.integer(len as i64);
    Ok(())
}
