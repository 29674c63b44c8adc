//! Fields that expire.
//!
//! Whoever removes one for that reports it, so that replicas are told. A write first removes those of its fields that have
//! expired, as a change of its own: a replica then does the same two things, and loses the key's deadline if the primary does.

use super::remove;
use crate::db::What;
use crate::prelude::*;
use crate::types::collection::{self, Collection, Names, Removed, each_name, keep, open};
use crate::types::dictionary::Hash;
use alloc::collections::BTreeSet;

/// As [`collection::edit`], for a change to these fields. None of them has expired when it runs.
#[inline]
pub(super) fn edit<'n, T>(
    db: &mut Db,
    key: &[u8],
    mut fields: impl Names<'n>,
    mut change: impl FnMut(&mut Db, &mut Hash) -> Result<T>,
) -> Result<T> {
    let mut is_cleared = false;
    loop {
        let attempt =
            |db: &mut Db, hash: &mut Hash| (is_cleared || !hash.is_due(db)).then(|| change(db, hash)).transpose();
        if let Some(value) = collection::edit(db, key, attempt)? {
            return Ok(value);
        }
        remove_if_expired(db, key, &mut fields)?;
        is_cleared = true;
    }
}

/// For a write that changes nothing else of these fields.
#[cold]
pub fn remove_expired(db: &mut Db, key: &[u8], fields: &[&[u8]]) -> Result {
    edit(db, key, fields.iter().copied(), |_, _| Ok(()))
}

#[cold]
fn remove_if_expired(db: &mut Db, key: &[u8], fields: &mut dyn Iterator<Item = &[u8]>) -> Result {
    let (hash, mut expired): (Hash, _) = (open(db, key)?, Vec::new());
    for field in fields {
        db.pace()?;
        if hash.describe(db, field)?.is_some_and(|(_, deadline)| db.has_passed(deadline)) {
            expired.push(keep(db, field)?);
        }
    }
    let removed = collection::edit(db, key, |db, hash: &mut Hash| {
        let before = hash.len();
        expired.iter().try_for_each(|field| hash.remove(db, field).and_then(|_| db.pace()))?;
        Ok(Removed::of(before - hash.len(), before))
    })?;
    report(db, key, removed, expired);
    Ok(())
}

fn report(db: &mut Db, key: &[u8], removed: Removed, names: Vec<Vec<u8>>) {
    if removed.count > 0 {
        db.report(What::FieldsExpired(removed.count, (removed.left > 0).then_some(names)), key);
    }
}

/// Removes a step's worth of the fields that have expired, and says whether there are more.
#[cold]
pub(in crate::types) fn reap(db: &mut Db, key: &[u8]) -> Result<bool> {
    let (removed, names, has_more) = collection::edit(db, key, |db, hash: &mut Hash| {
        let before = hash.len();
        if hash.expired_count(db)? == before && hash.abandon() {
            return Ok((Removed::of(before, before), Vec::new(), false));
        }
        let names = hash.remove_expired(db)?;
        Ok((Removed::of(names.len() as u64, before), names, hash.is_due(db)))
    })?;
    report(db, key, removed, names);
    Ok(has_more)
}

/// Which fields get a new deadline. One that has none counts as having the latest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Always,
    HasNone,
    HasOne,
    IsLater,
    IsSooner,
}

impl Condition {
    fn holds(self, old: Option<i64>, new: Option<i64>) -> bool {
        match self {
            Self::Always => true,
            Self::HasNone => old.is_none(),
            Self::HasOne => old.is_some(),
            Self::IsLater => new.unwrap_or(i64::MAX) > old.unwrap_or(i64::MAX),
            Self::IsSooner => new.unwrap_or(i64::MAX) < old.unwrap_or(i64::MAX),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Missing,
    Unchanged,
    Changed,
}

/// Gives fields a deadline, or none. If it has come they are removed instead, and the second result says so.
#[cold]
pub fn expire(
    db: &mut Db,
    key: &[u8],
    fields: &[&[u8]],
    deadline: Option<i64>,
    condition: Condition,
) -> Result<(Vec<Outcome>, Option<Removed>)> {
    let (has_come, mut outcomes) = (deadline.is_some_and(|deadline| db.has_come(deadline)), db.buffer(fields.len())?);
    let mut doomed = BTreeSet::new();
    edit(db, key, fields.iter().copied(), |db, hash| {
        outcomes.clear();
        each_name(db, hash, fields.iter().copied(), |db, hash, field| {
            let outcome = match hash.describe(db, field)?.filter(|_| !doomed.contains(field)) {
                None => Outcome::Missing,
                Some((_, old)) if !condition.holds(old, deadline) => Outcome::Unchanged,
                Some(_) if has_come => keep(db, field).map(|field| doomed.insert(field)).map(|_| Outcome::Changed)?,
                Some(_) => hash.set_deadline(db, field, deadline).map(|()| Outcome::Changed)?,
            };
            outcomes.push(outcome);
            Ok(())
        })
    })?;
    Ok((outcomes, has_come.then(|| remove_all(db, key, &doomed)).transpose()?))
}

fn remove_all(db: &mut Db, key: &[u8], fields: &BTreeSet<Vec<u8>>) -> Result<Removed> {
    let mut names = db.buffer(fields.len())?;
    names.extend(fields.iter().map(Vec::as_slice));
    remove(db, key, names.iter().copied())
}

/// Shows `visit` the value of each field, and removes it.
#[cold]
pub fn take(db: &mut Db, key: &[u8], fields: &[&[u8]], visit: &mut dyn FnMut(Option<&[u8]>)) -> Result<Removed> {
    let (mut hash, mut buffer, mut taken): (Hash, _, _) = (open(db, key)?, Vec::new(), BTreeSet::new());
    each_name(db, &mut hash, fields.iter().copied(), |db, hash, field| {
        let is_first = taken.insert(keep(db, field)?);
        hash.get(db, field, &mut buffer).map(|value| visit(value.filter(|_| is_first)))
    })?;
    remove_all(db, key, &taken)
}

/// Each field's deadline, or `None` if it is missing.
#[cold]
pub fn deadlines(db: &mut Db, key: &[u8], fields: &[&[u8]]) -> Result<Vec<Option<Option<i64>>>> {
    let (mut hash, mut deadlines): (Hash, _) = (open(db, key)?, db.buffer(fields.len())?);
    each_name(db, &mut hash, fields.iter().copied(), |db, hash, field| {
        hash.describe_alive(db, field).map(|found| deadlines.push(found.map(|(_, deadline)| deadline)))
    })?;
    Ok(deadlines)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Endless,
    Kept,
    Until(i64),
}

/// Gives each field the value in the same place, unless `must_exist` is wrong for any of them. If it does, says how many
/// fields the hash has then. A deadline that has come removes them.
pub fn set_expiring(
    db: &mut Db,
    key: &[u8],
    (fields, values): (&[&[u8]], &[&[u8]]),
    must_exist: Option<bool>,
    lifetime: Lifetime,
) -> Result<Option<u64>> {
    let has_come = matches!(lifetime, Lifetime::Until(deadline) if db.has_come(deadline));
    let len = edit(db, key, fields.iter().copied(), |db, hash| {
        let (mut is_allowed, mut values) = (true, values.iter());
        if let Some(must_exist) = must_exist {
            each_name(db, hash, fields.iter().copied(), |db, hash, field| {
                is_allowed = is_allowed && hash.contains(db, field)? == must_exist;
                Ok(())
            })?;
        }
        if is_allowed && !has_come {
            each_name(db, hash, fields.iter().copied(), |db, hash, field| {
                let value = values.next().expect("each field has a value");
                match lifetime {
                    Lifetime::Endless => hash.put(db, field, value).map(drop),
                    Lifetime::Kept => super::amend(db, hash, field, value).map(drop),
                    Lifetime::Until(deadline) => hash.put_until(db, field, value, Some(deadline)).map(drop),
                }
            })?;
        }
        Ok(is_allowed.then_some(hash.len()))
    })?;
    if has_come && len.is_some() { remove(db, key, fields.iter().copied()).map(|it| Some(it.left)) } else { Ok(len) }
}
