//! The work that a large removal leaves on a collection: the rest of a [`Removal`], and debris. Neither changes the key.

use super::collection::removal::{Removal, Step};
use super::collection::{Collection, Summary, decode, rewrite};
use super::dictionary::{Hash, Set};
use super::list::List;
use super::sorted_set::SortedSet;
use super::stream::Stream;
use crate::codec::fields::damaged;
use crate::prelude::*;
use pavo_store::limits::HEAD_MAX_BYTES;

/// Does all the steps as one change, for work that must see the result. Gives the key as it is then.
#[cold]
pub(super) fn finish_in_batch<C: Collection>(db: &mut Db, entry: &Entry) -> Result<Option<Entry>> {
    let (_, key) = db.key_of_unfinished(entry.id.ok_or_else(damaged)?)?.ok_or_else(damaged)?;
    // The caller may have opened it once since it found `entry`.
    if let Some(entry) = db.entry(&key)?.filter(|entry| entry.head().is_unfinished()) {
        // The caller may also be building a result.
        let result = db.rebuild.take();
        let finish =
            &mut |db: &mut Db, collection: &mut C| Removal::resume(db, collection, |_, _| Step::ENDLESS).map(drop);
        let finished = rewrite(db, &key, Some(&(&entry).into()), entry.deadline, finish);
        db.rebuild = result;
        finished?;
    }
    db.entry(&key)
}

/// Does one step, if `key` holds the unfinished collection `id`. Says whether more are needed.
pub fn continue_removal(db: &mut Db, key: &[u8], id: u64) -> Result<bool> {
    let Some(entry) = db.entry(key)?.filter(|entry| entry.id == Some(id) && entry.head().is_unfinished()) else {
        return Ok(false);
    };
    match entry.kind {
        Kind::List => step::<List>(db, key, &entry),
        Kind::Set => step::<Set>(db, key, &entry),
        Kind::SortedSet => step::<SortedSet>(db, key, &entry),
        Kind::Hash => step::<Hash>(db, key, &entry),
        Kind::Stream => step::<Stream>(db, key, &entry),
        Kind::String => Ok(false),
    }
}

fn step<C: Collection>(db: &mut Db, key: &[u8], entry: &Entry) -> Result<bool> {
    let mut collection: C = decode(db, Some(&entry.into()))?;
    Removal::resume(db, &mut collection, Step::start)?;
    save_quietly(db, key, entry, &mut collection).map(|()| collection.space().owed > 0)
}

/// Deletes some of the debris of a key that is listed as having it. Says whether more is left.
pub fn reclaim(db: &mut Db, key: &[u8]) -> Result<bool> {
    let Some(entry) = db.entry(key)?.filter(|entry| entry.head().has_debris()) else {
        return Ok(db.txn.delete(&db.keyspace().debris_key(key)).map(|_| false)?);
    };
    match entry.kind {
        Kind::List => reclaim_some::<List>(db, key, &entry),
        Kind::Set => reclaim_some::<Set>(db, key, &entry),
        Kind::SortedSet => reclaim_some::<SortedSet>(db, key, &entry),
        Kind::Stream => reclaim_some::<Stream>(db, key, &entry),
        Kind::Hash | Kind::String => Err(damaged()),
    }
}

fn reclaim_some<C: Collection>(db: &mut Db, key: &[u8], entry: &Entry) -> Result<bool> {
    let mut collection: C = decode(db, Some(&entry.into()))?;
    let (step, before) =
        (Step::of_writes(db, collection.space(), limits::RECLAIM_STEP_WRITES), collection.space().debris);
    collection.space().owed = Summary::decode(&entry.head())?.2;
    collection.reclaim(db, step)?;
    // A reader of the metadata record waits until its last write is durable.
    if collection.space().debris != before {
        save_quietly(db, key, entry, &mut collection)?;
    }
    Ok(collection.space().debris > 0)
}

/// The removal has been announced already, so this is no change to a key.
fn save_quietly<C: Collection>(db: &mut Db, key: &[u8], entry: &Entry, collection: &mut C) -> Result {
    let (_, next_number) = collection.space().finish_writing(db)?;
    // These two are in the database's indexes, and may say more than is so.
    let summary = Summary { due: entry.head().due(), need: entry.head().need(), ..collection.summary() };
    let head = Head { extra: &summary.encode(next_number, collection.space()), ..entry.head() };
    if entry.head().has_debris() && !head.has_debris() {
        db.txn.delete(&db.keyspace().debris_key(key))?;
    }
    Ok(db.txn.put(&db.keyspace().key(key), head.encode(&mut [0; HEAD_MAX_BYTES]), collection.body())?)
}
