//! Mends the list of which keyspace each database names.

use super::Repair;
use crate::codec::{Garbage, Keyspace, Spaces, keys_counter};
use crate::limits::DATABASES;
use crate::prelude::*;
use core::cmp::Reverse;

impl Repair<'_> {
    /// Those that have a readable key or deadline.
    fn keyspaces(&self) -> Result<Vec<Keyspace>> {
        let (mut txn, mut found) = (self.dataset.store.begin(), Vec::new());
        for tag in [b'k', b'x'] {
            let mut from = vec![tag];
            loop {
                let mut cursor = txn.cursor(&from, Some(&[tag + 1]), Direction::Forward);
                let record = txn.next_past_damage(&mut cursor, &mut |_| {})?;
                let Some(&number) = record.and_then(|_| cursor.key()[1..].first_chunk()) else { break };
                found.push(Keyspace(u32::from_be_bytes(number)));
                from = prefix_end(&[&[tag][..], &number].concat());
            }
        }
        found.sort_unstable_by_key(|space| space.0);
        found.dedup();
        Ok(found)
    }

    /// Asks for the keyspaces that no database names to be swept, unless one of them may be being filled.
    pub(super) fn settle_databases(&mut self) -> Result {
        let found = if self.is_lossy { self.keyspaces()? } else { return Ok(()) };
        self.batch(0, |this, db| {
            let mut spaces = Spaces::load(&mut db.txn)?;
            let named = spaces.of;
            for space in found.into_iter().filter(|space| !named.contains(space)) {
                if spaces.pass(space) {
                    this.report.add("the keys that were written after a flush in the lost part of the log are lost");
                }
                if db.dataset.sweeper.staged.lock().is_empty() {
                    db.discard(Garbage::Keyspace(space))?;
                }
            }
            spaces.save(&mut db.txn)
        })
    }

    /// For format 1's list, which is a record like any other. Each database's count of keys is all that is left to go by.
    pub(super) fn infer_databases(&mut self) -> Result<Spaces> {
        let (mut txn, mut spaces, mut sizes) = (self.dataset.store.begin(), Spaces::default(), Vec::new());
        let (mut notes, mut flushed) = (txn.cursor(b"s", Some(Garbage::NOTES_END), Direction::Forward), Vec::new());
        while let Some(note) = txn.next_past_damage(&mut notes, &mut |_| {})? {
            flushed.extend(Garbage::decode(note.head()).ok().filter(|it| matches!(it, Garbage::Keyspace(_))));
        }
        for space in self.keyspaces()? {
            spaces.pass(space);
            let (mut cursor, mut size) =
                (txn.cursor(&space.prefix(), Some(&prefix_end(&space.prefix())), Direction::Forward), 0);
            while txn.next_past_damage(&mut cursor, &mut |_| {})?.is_some() {
                size += 1;
            }
            sizes.extend((!flushed.contains(&Garbage::Keyspace(space))).then_some((space, size)));
        }
        let mut counts: [_; DATABASES] =
            core::array::from_fn(|database| (txn.counter(keys_counter(database)), database));
        counts.sort_unstable_by_key(|&(count, _)| Reverse(count));
        for (count, database) in counts {
            let distance = |&(space, size): &(Keyspace, i64)| {
                (count.abs_diff(size), space.0 as usize != database, Reverse(space.0))
            };
            spaces.renew(database)?;
            if let Some(nearest) = (0..sizes.len()).min_by_key(|&at| distance(&sizes[at])).filter(|_| count > 0) {
                spaces.of[database] = sizes.swap_remove(nearest).0;
            }
        }
        self.report.add("the list of databases is lost: each got the keys whose number is nearest to what it counted");
        Ok(spaces)
    }
}
