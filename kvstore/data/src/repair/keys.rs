//! Mends one database: its values, its indexes and its counters.

use super::Repair;
use super::stranded::SET_BACK;
use crate::codec::{KEY_PREFIX_BYTES, deadlines_counter, keys_counter};
use crate::db::chunk_key;
use crate::limits::{CHUNK_BYTES, STEP_BYTES, STEP_RECORDS};
use crate::prelude::*;
use crate::types::salvage::{Salvaged, readable, salvage};
use crate::types::string;
use pavo_store::Gap;

/// Whether damage may have touched anything that the id owns.
fn is_harmed(db: &mut Db, id: u64) -> Result<bool> {
    let (prefix, mut is_harmed) = (element_key(id, &[]), false);
    let mut cursor = db.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward);
    while !is_harmed && let Some(record) = db.txn.next_past_damage(&mut cursor, &mut |_| is_harmed = true)? {
        is_harmed |= record.is_lost();
    }
    Ok(is_harmed)
}

/// A missing chunk would read as zeros, so a string is kept whole or not at all.
fn has_all_chunks(db: &mut Db, entry: &Entry, id: u64) -> Result<bool> {
    for index in 0..string::len(entry).div_ceil(CHUNK_BYTES) {
        let chunk = readable(db.txn.get(&chunk_key(id, index)).map_err(Error::from))?;
        if chunk.is_none_or(|chunk| chunk.is_some_and(|record| record.is_lost())) {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Repair<'_> {
    /// Shows `visit` each readable record that starts with `prefix`, in as many batches as it takes.
    pub(super) fn each_record(
        &mut self,
        (database, prefix): (usize, &[u8]),
        on_gap: impl Fn(&mut Self, &Gap),
        mut visit: impl FnMut(&mut Self, &mut Db, &[u8], Record) -> Result,
    ) -> Result {
        let (mut next, end) = (Some(prefix.to_vec()), prefix_end(prefix));
        while let Some(from) = next.take() {
            self.batch(database, |this, db| {
                let mut cursor = db.txn.cursor(&from, Some(&end), Direction::Forward);
                for _ in 0..STEP_RECORDS {
                    let Some(record) = db.txn.next_past_damage(&mut cursor, &mut |gap| on_gap(this, gap))? else {
                        return Ok(());
                    };
                    visit(this, db, cursor.key(), record)?;
                    if db.txn.bytes() >= STEP_BYTES {
                        break;
                    }
                }
                next = Some([cursor.key(), &[0]].concat());
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Says whether the key is still there.
    fn mend_key(&mut self, db: &mut Db, name: &[u8], entry: &Entry) -> Result<bool> {
        let database = db.selected();
        if entry.id.is_some_and(|id| self.judge.has_set_back(id)) {
            self.report.key(database, name, SET_BACK);
        }
        let outcome = match entry.id {
            _ if !self.is_lossy => Salvaged::Whole,
            Some(id) if !entry.record.is_lost() && !is_harmed(db, id)? => Salvaged::Whole,
            Some(id) if entry.kind == Kind::String && has_all_chunks(db, entry, id)? => Salvaged::Whole,
            Some(_) => salvage(db, name, entry)?,
            None if entry.record.is_lost() => Salvaged::Nothing,
            None => Salvaged::Whole,
        };
        match outcome {
            Salvaged::Whole => {
                if let Some(id) = entry.id.filter(|_| entry.head().is_unfinished()) {
                    db.note_unfinished(name, id)?;
                }
            }
            Salvaged::Part(lost) => self.report.key(database, name, lost),
            Salvaged::Nothing => {
                self.report.key(database, name, "lost");
                db.remove(name)?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn mend_database(&mut self, database: usize) -> Result {
        let (space, mut counts) = (self.dataset.keyspace(database), [0, 0]);
        let counted = self.dataset.store.begin().counter(keys_counter(database));
        let on_gap = |this: &mut Self, gap: &Gap| this.report.gap(database, space, gap);
        self.each_record((database, &space.prefix()), on_gap, |this, db, key, record| {
            let (name, entry @ Entry { deadline, .. }) = (space.name_in(key), &Entry::decode(record)?);
            if this.mend_key(db, name, entry)? {
                counts = [counts[0] + 1, counts[1] + i64::from(deadline.is_some())];
                // A salvage may have changed it.
                let listing = db.entry(name)?.map(|entry| entry.head().listing()).unwrap_or_default();
                for index_key in space.index_keys(listing, name).into_iter().flatten() {
                    if !matches!(db.txn.get(&index_key), Ok(Some(_))) {
                        db.txn.put(&index_key, &[], &[])?;
                    }
                }
            }
            Ok(())
        })?;
        for (prefix, skipped) in [(space.deadlines_prefix(), size_of::<i64>()), (space.needs_prefix(), 1)] {
            self.each_record(
                (database, &prefix),
                |_, _| {},
                |this, db, key, _| {
                    let name = key.get(KEY_PREFIX_BYTES + skipped..).ok_or(Error::damaged("an index of keys"))?;
                    let record = readable(db.record(name))?;
                    if record.is_none() && prefix == space.deadlines_prefix() {
                        this.report.key(database, name, "lost");
                    }
                    let head =
                        record.as_ref().and_then(Option::as_ref).map(|it| Head::decode(it.head())).transpose()?;
                    let wanted = space.index_keys(head.map(|head| head.listing()).unwrap_or_default(), name);
                    if !wanted.iter().flatten().any(|wanted| wanted == key) {
                        db.txn.delete(key)?;
                    }
                    Ok(())
                },
            )?;
        }
        if counts[0] < counted {
            self.report.add(format_args!("db {database}: has {} keys, of {counted} that it counted", counts[0]));
        }
        self.batch(database, |_, db| {
            for (counter, count) in [keys_counter(database), deadlines_counter(database)].into_iter().zip(counts) {
                db.txn.add(counter, count - db.txn.counter(counter));
            }
            Ok(())
        })
    }
}
