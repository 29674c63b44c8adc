//! Conditions on what a string is, and the commands that delete by them.

use super::expiry::remove_at_once;
use super::prelude::*;
use pavo_data::WRONG_TYPE;
use pavo_data::types::string;

const DIGEST_BYTES: usize = 16;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("digest", "8.4.0", 2), READ | FAST, READS, digest, "key", "Returns a string's XXH3 hash."),
    Command::data(("delex", "8.4.0", -2), WRITE | FAST | FREES, &[key(1, RW | DELETE | VARIABLE)], delex,
        "key [IFEQ value|IFNE value|IFDEQ digest|IFDNE digest]", "Deletes a key, if its string meets the condition.")
        .stated(),
    Command::data(("delifeq", "9.0.0", 3), WRITE | FAST | FREES, &[key(1, RM | DELETE).needing(BOTH_RIGHTS)], delifeq,
        "key value", "Valkey's name for `DELEX IFEQ`.").stated(),
];

#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    operand: &'a [u8],
    is_of_digest: bool,
    must_equal: bool,
}

impl<'a> Comparison<'a> {
    pub fn of(option: &str, operand: Option<&'a [u8]>) -> Option<Self> {
        let place = ["ifeq", "ifne", "ifdeq", "ifdne"].iter().position(|&name| name == option)?;
        Some(Self { operand: operand?, is_of_digest: place >= 2, must_equal: place % 2 == 0 })
    }

    /// Whether it is the same option.
    pub fn is_like(self, other: Self) -> bool {
        (self.is_of_digest, self.must_equal) == (other.is_of_digest, other.must_equal)
    }

    /// The answer tells what the key holds, so the user must be allowed to read that.
    #[cold]
    pub fn holds(self, c: &mut Call, key: &[u8], entry: Option<&Entry>) -> Result<bool> {
        c.require_reading(key)?;
        let is_equal = match entry {
            None => false,
            Some(entry) if entry.kind != Kind::String => return Err(WRONG_TYPE),
            Some(entry) if !self.is_of_digest => string::equals(c.db, entry, self.operand)?,
            Some(_) if self.operand.len() != DIGEST_BYTES => {
                return Err("ERR must be exactly 16 hexadecimal characters".into());
            }
            Some(entry) => string::digest(c.db, entry)?.as_bytes().eq_ignore_ascii_case(self.operand),
        };
        Ok(is_equal == self.must_equal)
    }
}

fn digest(c: &mut Call, a: Args) -> Result {
    let digest = c.db.find_as(&a[1], Kind::String)?.map(|entry| string::digest(c.db, &entry)).transpose()?;
    c.out.bulk_or_null(digest);
    Ok(())
}

fn delete_if(c: &mut Call, key: &[u8], holds: bool) -> Result {
    c.out.integer(holds.into());
    if holds { remove_at_once(c, key) } else { Ok(()) }
}

#[cold]
fn delex(c: &mut Call, a: Args) -> Result {
    if !matches!(a.len(), 2 | 4) {
        return Err(wrong_arity("delex"));
    }
    c.count_next((a.len() > 2).into());
    let holds = match c.db.find(&a[1])? {
        None => false,
        Some(_) if a.len() == 2 => true,
        Some(entry) if entry.kind == Kind::String => Comparison::of(&a.word(2), a.get(3))
            .ok_or("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE")?
            .holds(c, &a[1], Some(&entry))?,
        Some(_) => return Err("ERR Key should be of string type if conditions are specified".into()),
    };
    delete_if(c, &a[1], holds)
}

fn delifeq(c: &mut Call, a: Args) -> Result {
    let holds = c.db.find_as(&a[1], Kind::String)?.map_or(Ok(false), |entry| string::equals(c.db, &entry, &a[2]))?;
    delete_if(c, &a[1], holds)
}
