//! The two ways in which a collection that is in the middle of a [`Removal`] gets to its end.

use super::codec::damaged;
use super::removal::{Removal, Step};
use super::stream::Stream;
use super::{Collection, Hash, List, Set, SortedSet, UNFINISHED, decode, rewrite};
use crate::prelude::*;
use pavo_store::limits::HEAD_MAX_BYTES;

#[inline]
pub fn is_unfinished(head: &Head) -> bool {
    head.kind != Kind::String && head.extra.first().is_some_and(|flags| flags & UNFINISHED != 0)
}

/// The key, even if its deadline has passed.
fn entry_of(c: &mut Call, key: &[u8]) -> Result<Option<Entry>> {
    c.record(key)?.map(Entry::decode).transpose()
}

/// Does all the steps as one change, for a command that must see the result. Gives the key as it is then.
#[cold]
pub(super) fn finish_in_batch<C: Collection>(c: &mut Call, entry: &Entry) -> Result<Option<Entry>> {
    let (_, key) = c.key_of_unfinished(entry.id.ok_or_else(damaged)?)?.ok_or_else(damaged)?;
    // The caller may have opened it once since it found `entry`.
    if let Some(entry) = entry_of(c, &key)?.filter(|entry| is_unfinished(&entry.head())) {
        // The caller may also be building a result.
        let result = c.rebuild.take();
        let finish = |c: &mut Call, collection: &mut C| Removal::resume(c, collection, |_, _| Step::ENDLESS);
        let finished = rewrite(c, &key, Some(&entry), entry.deadline, finish);
        c.rebuild = result;
        finished?;
    }
    entry_of(c, &key)
}

/// Does one step, if `key` holds the unfinished collection `id`. Says whether more are needed.
pub fn continue_removal(c: &mut Call, key: &[u8], id: u64) -> Result<bool> {
    let Some(entry) = entry_of(c, key)?.filter(|entry| entry.id == Some(id) && is_unfinished(&entry.head())) else {
        return Ok(false);
    };
    match entry.kind {
        Kind::List => step::<List>(c, key, &entry),
        Kind::Set => step::<Set>(c, key, &entry),
        Kind::SortedSet => step::<SortedSet>(c, key, &entry),
        Kind::Hash => step::<Hash>(c, key, &entry),
        Kind::Stream => step::<Stream>(c, key, &entry),
        Kind::String => Ok(false),
    }
}

fn step<C: Collection>(c: &mut Call, key: &[u8], entry: &Entry) -> Result<bool> {
    let mut collection: C = decode(c, Some(entry))?;
    Removal::resume(c, &mut collection, Step::start)?;
    let ((_, next_number), owed) = (collection.space().finish_writing(c)?, collection.space().owed);
    let head = Head { extra: &collection.summary().encode(next_number, owed), ..entry.head() };
    // To clients and replicas nothing happens, so this is no change to a key.
    c.txn.put(&c.keyspace().key(key), head.encode(&mut [0; HEAD_MAX_BYTES]), &collection.take_body())?;
    Ok(owed > 0)
}
