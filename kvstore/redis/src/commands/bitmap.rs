//! Commands on strings as arrays of bits.

use super::prelude::*;
use core::ops::Range;
use pavo_data::types::string;
use pavo_data::types::string::bitmap::{self, Operation};

const BAD_OFFSET: &str = "ERR bit offset is not an integer or out of range";

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("setbit", "2.2.0", 4), WRITE, READS_AND_UPDATES, setbit,
        "key offset 0|1", "Sets a bit, and returns the old one."),
    Command::data(("getbit", "2.2.0", 3), READ | FAST, READS, getbit, "key offset", "Returns a bit."),
    Command::data(("bitcount", "2.6.0", -2), READ, READS, bitcount,
        "key [start end [BYTE|BIT]]", "Counts the bits that are set."),
    Command::data(("bitpos", "2.8.7", -3), READ, READS, bitpos,
        "key 0|1 [start [end [BYTE|BIT]]]", "Finds the first bit with a value."),
    Command::data(("bitop", "2.6.0", -4), WRITE, &[key(2, OW | UPDATE), keys_from(3, RO | ACCESS)], bitop,
        "AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE destination key [key ...]", "Combines strings bit by bit."),
    Command::data(("bitfield", "3.2.0", -2), WRITE, &[key(1, RW | ACCESS | UPDATE | VARIABLE)],
        |c, a| super::bitfield::bitfield(c, a, true),
        "key [GET type offset | SET type offset value | INCRBY type offset amount | OVERFLOW WRAP|SAT|FAIL] ...",
        "Reads and changes integers of any width."),
    Command::data(("bitfield_ro", "6.0.0", -2), READ | FAST, READS, |c, a| super::bitfield::bitfield(c, a, false),
        "key [GET type offset ...]", "Reads integers of any width."),
];

/// A bit's position, given as `number` × `unit`.
pub fn offset(db: &Db, number: &[u8], unit: i64) -> Result<usize> {
    let bit = parse_integer(number).and_then(|number| number.checked_mul(unit));
    Ok(bit.filter(|&bit| bit >= 0 && bit / 8 < string::len_max(db) as i64).ok_or(BAD_OFFSET)? as usize)
}

fn setbit(c: &mut Call, a: Args) -> Result {
    let bit = offset(c.db, &a[2], 1)?;
    let value = parse_integer(&a[3]).filter(|value| (0..=1).contains(value));
    let (was_on, changes) =
        bitmap::set(c.db, &a[1], bit, value.ok_or("ERR bit is not an integer or out of range")? == 1)?;
    if changes {
        c.changed(event::STRING, "setbit", &a[1]);
    }
    c.out.integer(was_on.into());
    Ok(())
}

fn getbit(c: &mut Call, a: Args) -> Result {
    bitmap::get(c.db, &a[1], offset(c.db, &a[2], 1)?).map(|is_on| c.out.integer(is_on.into()))
}

/// A start and an end, and the bits in their unit.
#[derive(Clone, Copy)]
struct Bounds(i64, i64, usize);

impl Bounds {
    /// What is missing stands for the whole string.
    fn parse(mut options: Options) -> Result<Self> {
        if options.left() > 3 {
            return Err(SYNTAX);
        }
        let mut bound = |default| if options.left() > 0 { options.int() } else { Ok(default) };
        let bounds = Self(bound(0)?, bound(-1)?, options.choice(&[("bit", 1), ("byte", 8)]).unwrap_or(8));
        options.end().map(|()| bounds)
    }

    fn bits_of(self, entry: &Entry) -> Range<usize> {
        let Self(start, end, unit) = self;
        let range = string::clamp_range(start, end, (string::len(entry) * 8 / unit) as u64);
        range.start as usize * unit..range.end as usize * unit
    }
}

fn bitcount(c: &mut Call, a: Args) -> Result {
    let bounds @ Bounds(start, end, _) = if a.len() == 3 { Err(SYNTAX) } else { Bounds::parse(a.options(2)) }?;
    let entry = c.db.find_as(&a[1], Kind::String)?.filter(|_| !(start < 0 && end < start));
    let count = entry.map_or(Ok(0), |entry| bitmap::count(c.db, &entry, bounds.bits_of(&entry)))?;
    c.out.integer(count as i64);
    Ok(())
}

fn bitpos(c: &mut Call, a: Args) -> Result {
    let is_on = match a.int(2)? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err("ERR The bit argument must be 1 or 0.".into()),
    };
    // Redis looks at the unit before the end.
    if a.len() == 6 && a.int(3).is_ok() && !a.is(5, "bit") && !a.is(5, "byte") {
        return Err(SYNTAX);
    }
    let (bounds, has_end) = (Bounds::parse(a.options(3))?, a.len() > 4);
    let Some(entry) = c.db.find_as(&a[1], Kind::String)? else {
        c.out.integer(if is_on { -1 } else { 0 });
        return Ok(());
    };
    let bits = bounds.bits_of(&entry);
    // With no end given, a string goes on in zeros.
    let beyond = (!is_on && !has_end && !bits.is_empty()).then_some(bits.end);
    let found = bitmap::position(c.db, &entry, bits, is_on)?.or(beyond);
    c.out.integer(found.map_or(-1, |bit| bit as i64));
    Ok(())
}

fn bitop(c: &mut Call, a: Args) -> Result {
    let operation = match &*a.word(1) {
        "and" => Operation::And,
        "or" => Operation::Or,
        "xor" => Operation::Xor,
        "not" if a.len() == 4 => Operation::Not,
        "not" => return Err("ERR BITOP NOT must be called with a single source key.".into()),
        name @ ("diff" | "diff1" | "andor") if a.len() == 4 => {
            return Err(
                format!("ERR BITOP {} must be called with at least two source keys.", name.to_uppercase()).into()
            );
        }
        "diff" => Operation::OnlyFirst,
        "diff1" => Operation::OnlyOthers,
        "andor" => Operation::FirstAndOthers,
        "one" => Operation::One,
        _ => return Err(SYNTAX),
    };
    c.count_next(a.len() - 3);
    let (key, len) = (a.at(2), bitmap::store(c.db, &a[2], operation, a.from(3))?);
    if len > 0 {
        c.changed(event::STRING, "set", key);
    } else if c.db.remove(key)? {
        c.changed(event::GENERIC, "del", key);
    }
    c.out.integer(len as i64);
    // Only Redis 8.2 and later have the others.
    if matches!(&*a.word(1), "and" | "or" | "xor" | "not") { Ok(()) } else { super::restate::value(c, key) }
}
