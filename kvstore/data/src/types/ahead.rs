//! Gets the records of fields and members ready for commands that are yet to run. It needs no lock, and changes no result.

use super::collection::space::Tag;
use crate::codec::ELEMENT_PREFIX_BYTES;
use crate::db::Dataset;
use crate::prelude::*;
use pavo_store::limits::WARMED_MAX_KEYS;

/// A key, and a field or a member of it.
pub type Member<'a> = (&'a [u8], &'a [u8]);

type Prefix = [u8; ELEMENT_PREFIX_BYTES + 1];

/// For each member whose key is cached and has records of its own: its place among them, and how its record's key starts.
fn prefixes(dataset: &Dataset, database: usize, members: &[Member]) -> impl Iterator<Item = (usize, Prefix)> {
    let (space, mut last) = (dataset.keyspace(database), None::<(&[u8], Option<u64>)>);
    members.iter().enumerate().filter_map(move |(place, &(key, _))| {
        if last.is_none_or(|(last, _)| last != key) {
            last = Some((key, dataset.store.peek((&space.prefix_of(key), key), |head| Head::decode(head).ok()?.id)));
        }
        Some((place, Tag::Name.prefix(last?.1?)))
    })
}

/// See [`pavo_store::Store::warm`].
pub fn warm(dataset: &Dataset, database: usize, members: &[Member]) {
    let (mut found, mut count) = ([(0, Prefix::default()); WARMED_MAX_KEYS], 0);
    for prefix in prefixes(dataset, database, members) {
        (found[count], count) = (prefix, count + 1);
    }
    if count > 1 {
        dataset.store.warm(&mut found[..count].iter().map(|(place, prefix)| (&prefix[..], members[*place].1)));
    }
}

/// Reads them from the device side by side, and tells `on_miss` the place of each that needed it.
pub fn prefetch(dataset: &Dataset, database: usize, members: &[Member], bodies: bool, on_miss: &mut dyn FnMut(usize)) {
    let key_of = |(place, prefix): (usize, Prefix)| (place, [&prefix, members[place].1].concat());
    let found: Vec<_> = prefixes(dataset, database, members).map(key_of).collect();
    let keys: Vec<_> = found.iter().map(|(_, key)| &key[..]).collect();
    dataset.store.prefetch_noting(&keys, bodies, &mut |index| on_miss(found[index].0));
}
