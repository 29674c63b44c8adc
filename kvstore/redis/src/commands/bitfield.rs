//! `BITFIELD`: integers of 1 to 64 bits at any offset of a string.

use super::bitmap::offset;
use super::prelude::*;
use pavo_data::types::string::bitfield::{self, Action, Field, Overflow};

const OVERFLOWS: &[(&str, Overflow)] =
    &[("wrap", Overflow::Wrap), ("sat", Overflow::Saturate), ("fail", Overflow::Fail)];
const BAD_TYPE: &str =
    "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.";

fn parse(db: &mut Db, mut options: Options) -> Result<Vec<Field>> {
    let (mut fields, mut overflow) = (db.buffer(options.left() / 3)?, Overflow::Wrap);
    while let Some(option) = options.next() {
        db.pace()?;
        match (&*option, options.left()) {
            ("overflow", 1..) => {
                overflow = options.choice(OVERFLOWS).ok_or("ERR Invalid OVERFLOW type specified")?;
                continue;
            }
            ("get", 2..) | ("set" | "incrby", 3..) => {}
            _ => return Err(SYNTAX),
        }
        let (is_signed, width) = match options.value()?.split_first().map(|(sign, width)| (sign, parse_integer(width)))
        {
            Some((b'i', Some(width @ 1..=64))) => (true, width),
            Some((b'u', Some(width @ 1..=63))) => (false, width),
            _ => return Err(BAD_TYPE.into()),
        };
        let offset = match options.value()? {
            [b'#', index @ ..] => offset(db, index, width)?,
            bit => offset(db, bit, 1)?,
        };
        let action = match &*option {
            "get" => Action::Get,
            "set" => Action::Set(options.int()?),
            _ => Action::Add(options.int()?),
        };
        fields.push(Field { is_signed, width: width as usize, offset, action, overflow });
    }
    Ok(fields)
}

pub fn bitfield(c: &mut Call, a: Args, may_write: bool) -> Result {
    let fields = parse(c.db, a.options(2))?;
    if !may_write && fields.iter().any(|field| field.action != Action::Get) {
        return Err("ERR BITFIELD_RO only supports the GET subcommand".into());
    }
    c.out.array(fields.len());
    let reply = |value| match value {
        Some(value) => c.out.integer(value),
        None => c.out.null(),
    };
    if bitfield::apply(c.db, &a[1], &fields, reply)? {
        c.changed(event::STRING, "setbit", &a[1]);
    }
    Ok(())
}
