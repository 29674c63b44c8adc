//! Hashes. A field that has expired counts as missing at once, whenever it is removed.

mod expiry;

use super::Sink;
use super::collection::removal::remove_names;
use super::collection::space::Tag;
use super::collection::{self, Collection, Names, Removed, each_name, keep, open, open_entry};
use super::dictionary::Hash;
use super::sample::Sample;
use crate::limits::UNIFORM_HASH_MAX_FIELDS;
use crate::prelude::*;
use alloc::collections::BTreeSet;
use core::iter::once;
use expiry::edit;
pub(super) use expiry::reap;
pub use expiry::{Condition, Lifetime, Outcome, deadlines, expire, remove_expired, set_expiring, take};

/// Gives each field the value in the same place and no deadline, and says how many of the fields are new.
pub fn set<'n>(db: &mut Db, key: &[u8], fields: impl Names<'n>, values: impl Names<'n>) -> Result<u64> {
    edit(db, key, fields.clone(), |db, hash| {
        let (before, mut values) = (hash.len(), values.clone());
        each_name(db, hash, fields.clone(), |db, hash, field| {
            hash.put(db, field, values.next().expect("each field has a value")).map(drop)
        })?;
        Ok(hash.len() - before)
    })
}

/// Says whether the field was missing.
pub fn set_if_missing(db: &mut Db, key: &[u8], field: &[u8], value: &[u8]) -> Result<bool> {
    edit(db, key, once(field), |db, hash| Ok(!hash.contains(db, field)? && hash.put(db, field, value)?))
}

/// Gives a field a value, and gives the deadline that it keeps.
fn amend(db: &mut Db, hash: &mut Hash, field: &[u8], value: &[u8]) -> Result<Option<i64>> {
    let deadline = if hash.summary().due.is_some() { hash.describe(db, field)?.and_then(|it| it.1) } else { None };
    hash.put_until(db, field, value, deadline).map(|_| deadline)
}

/// Gives the sum, and the field's deadline.
pub fn add_integer(db: &mut Db, key: &[u8], field: &[u8], amount: i64) -> Result<(i64, Option<i64>)> {
    edit(db, key, once(field), |db, hash| {
        let old = hash.get(db, field, &mut Vec::new())?.map_or(Some(0), parse_integer);
        let old = old.ok_or("ERR hash value is not an integer")?;
        let sum = old.checked_add(amount).ok_or("ERR increment or decrement would overflow")?;
        amend(db, hash, field, &Digits::new(sum)).map(|deadline| (sum, deadline))
    })
}

/// Gives the sum as it is stored, and the field's deadline.
pub fn add_float(db: &mut Db, key: &[u8], field: &[u8], amount: &[u8]) -> Result<(String, Option<i64>)> {
    if !number::is_long_double(amount) {
        return Err(NOT_FLOAT);
    }
    number::add_long_doubles(b"0", amount).map_err(|_| "ERR value is NaN or Infinity")?;
    edit(db, key, once(field), |db, hash| {
        let mut buffer = Vec::new();
        let old = hash.get(db, field, &mut buffer)?.unwrap_or(b"0");
        if !number::is_long_double(old) {
            return Err("ERR hash value is not a float".into());
        }
        let sum = number::add_long_doubles(old, amount)?;
        amend(db, hash, field, sum.as_bytes()).map(|deadline| (sum, deadline))
    })
}

pub fn remove<'n>(db: &mut Db, key: &[u8], fields: impl Names<'n>) -> Result<Removed> {
    edit(db, key, fields.clone(), |db, hash| {
        let before = hash.len();
        remove_names(db, hash, fields.clone()).map(|count| Removed::of(count, before))
    })
}

pub fn len(db: &mut Db, key: &[u8]) -> Result<u64> {
    match db.find_as(key, Kind::Hash)? {
        Some(entry) if db.has_passed(entry.head().due()) => {
            open_entry(db, &entry).and_then(|mut it| alive(db, &mut it))
        }
        entry => entry.map_or(Ok(0), |entry| collection::len_of(&entry)),
    }
}

fn alive(db: &mut Db, hash: &mut Hash) -> Result<u64> {
    Ok(hash.len() - hash.expired_count(db)?)
}

/// Shows `visit` the value of each field.
pub fn get<'n>(db: &mut Db, key: &[u8], fields: impl Names<'n>, mut visit: impl FnMut(Option<&[u8]>)) -> Result {
    let (mut hash, mut buffer): (Hash, _) = (open(db, key)?, Vec::new());
    each_name(db, &mut hash, fields, |db, hash, field| hash.show(db, field, &mut buffer, &mut visit))
}

pub fn value_len(db: &mut Db, key: &[u8], field: &[u8]) -> Result<Option<usize>> {
    Ok(open::<Hash>(db, key)?.describe_alive(db, field)?.map(|(len, _)| len))
}

/// Gives `sink` each field with its value. Unless `with_values`, those may be left empty.
pub fn all(db: &mut Db, key: &[u8], with_values: bool, sink: &mut impl for<'v> Sink<&'v [u8]>) -> Result {
    let mut hash: Hash = open(db, key)?;
    sink.start(alive(db, &mut hash)?);
    let mut fields = hash.names(db, with_values)?;
    while let Some((field, value)) = fields.next(db, &hash)? {
        sink.put(field, value);
    }
    Ok(())
}

/// Gives `sink` random fields. Unless `with_values`, their values are left empty.
pub fn sample(
    db: &mut Db,
    key: &[u8],
    sample: Sample,
    with_values: bool,
    sink: &mut impl for<'v> Sink<&'v [u8]>,
) -> Result {
    let (mut hash, mut buffer): (Hash, _) = (open(db, key)?, Vec::new());
    let len = alive(db, &mut hash)?;
    let count = sample.count(len);
    sink.start(count);
    let mut give = |db: &mut Db, hash: &Hash, field: &[u8]| {
        let value = if with_values { hash.get(db, field, &mut buffer)? } else { None };
        sink.put(field, value.unwrap_or_default());
        Ok(())
    };
    if hash.summary().indexed && len > UNIFORM_HASH_MAX_FIELDS && count <= len / UNIFORM_HASH_MAX_FIELDS {
        let mut fields = BTreeSet::new();
        // Where the names are so uneven that the same few keep coming, the walk below takes over.
        for turn in 0..4 * count {
            if fields.len() as u64 == count {
                break;
            }
            let field = wander(db, &mut hash)?;
            if len == hash.len() || hash.contains(db, &field)? {
                fields.insert((if sample.may_repeat { turn } else { 0 }, keep(db, &field)?));
            }
        }
        if fields.len() as u64 == count {
            return fields.iter().try_for_each(|(_, field)| db.pace().and_then(|()| give(db, &hash, field)));
        }
    }
    let mut names = hash.names(db, false)?;
    if sample.may_repeat && count > 1 {
        let mut fields = Vec::new();
        while let Some((field, _)) = names.next(db, &hash)? {
            fields.push(keep(db, field)?);
        }
        return sample.ranks(db, len, |db, rank| give(db, &hash, &fields[rank as usize]));
    }
    let mut passed = 0;
    sample.ranks(db, len, |db, rank| {
        while let Some((field, _)) = names.next(db, &hash)? {
            passed += 1;
            if passed > rank {
                return give(db, &hash, field);
            }
        }
        Err(Error::damaged("the length of a hash"))
    })
}

/// A field found by taking a random branch wherever the names part. Any can come, but not all equally often.
fn wander(db: &mut Db, hash: &mut Hash) -> Result<Vec<u8>> {
    const TRIES_PER_BRANCH: usize = 8;
    let space = hash.space();
    let seek = |db: &mut Db, prefix: &[u8], from: &[u8], direction| {
        let mut records = space.records_with_prefix(Tag::Name, prefix, from, direction);
        records.next(db, space)?.map(|(name, _)| name.to_vec()).ok_or(Error::damaged("the length of a hash"))
    };
    let (mut low, mut high) = (seek(db, &[], &[], Direction::Forward)?, seek(db, &[], &[], Direction::Backward)?);
    while low != high {
        let shared = low.iter().zip(&high).take_while(|(low, high)| low == high).count();
        // A name that ends here is a branch of its own, which is taken as often as one of the ten digits would be.
        if low.len() == shared && db.random(11) == 0 {
            break;
        }
        let least = low.get(shared).copied().unwrap_or(0);
        for _ in 0..TRIES_PER_BRANCH {
            let target = [&high[..shared], &[least + db.random(u64::from(high[shared] - least) + 1) as u8]].concat();
            low = seek(db, &[], &target, Direction::Forward)?;
            if low.starts_with(&target) {
                break;
            }
        }
        high = seek(db, &low[..=shared], &[], Direction::Backward)?;
    }
    Ok(low)
}
