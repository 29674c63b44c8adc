//! Mends one database: its values, its deadline index and its counters.

use super::Repair;
use super::stranded::SET_BACK;
use crate::collections::{self, Salvaged, readable};
use crate::layout::{KEY_PREFIX_BYTES, deadlines_counter, keys_counter, split_deadline_key};
use crate::limits::{CHUNK_BYTES, STEP_BYTES, STEP_RECORDS};
use crate::prelude::*;
use pavo_store::Gap;

/// Whether damage may have touched anything that the id owns.
fn is_harmed(c: &mut Call, id: u64) -> Result<bool> {
    let (prefix, mut is_harmed) = (element_key(id, &[]), false);
    let mut cursor = c.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward);
    while !is_harmed && let Some(record) = c.txn.next_past_damage(&mut cursor, &mut |_| is_harmed = true)? {
        is_harmed |= record.is_lost();
    }
    Ok(is_harmed)
}

/// A missing chunk would read as zeros, so a string is kept whole or not at all.
fn has_all_chunks(c: &mut Call, entry: &Entry, id: u64) -> Result<bool> {
    for index in 0..blob::len(entry).div_ceil(CHUNK_BYTES) {
        let chunk = readable(c.txn.get(&blob::chunk_key(id, index)).map_err(Error::from))?;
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
        (db, prefix): (usize, &[u8]),
        on_gap: impl Fn(&mut Self, &Gap),
        mut visit: impl FnMut(&mut Self, &mut Call, &[u8], Record) -> Result,
    ) -> Result {
        let (mut next, end) = (Some(prefix.to_vec()), prefix_end(prefix));
        while let Some(from) = next.take() {
            self.batch(db, |this, c| {
                let mut cursor = c.txn.cursor(&from, Some(&end), Direction::Forward);
                for _ in 0..STEP_RECORDS {
                    let Some(record) = c.txn.next_past_damage(&mut cursor, &mut |gap| on_gap(this, gap))? else {
                        return Ok(());
                    };
                    visit(this, c, cursor.key(), record)?;
                    if c.txn.bytes() >= STEP_BYTES {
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
    fn mend_key(&mut self, c: &mut Call, name: &[u8], entry: &Entry) -> Result<bool> {
        let db = c.client.db;
        if entry.id.is_some_and(|id| self.judge.has_set_back(id)) {
            self.report.key(db, name, SET_BACK);
        }
        let outcome = match entry.id {
            _ if !self.is_lossy => Salvaged::Whole,
            Some(id) if !entry.record.is_lost() && !is_harmed(c, id)? => Salvaged::Whole,
            Some(id) if entry.kind == Kind::String && has_all_chunks(c, entry, id)? => Salvaged::Whole,
            Some(_) => collections::salvage(c, name, entry)?,
            None if entry.record.is_lost() => Salvaged::Nothing,
            None => Salvaged::Whole,
        };
        match outcome {
            Salvaged::Whole => {
                if let Some(id) = entry.id.filter(|_| collections::is_unfinished(&entry.head())) {
                    c.note_unfinished(name, id)?;
                }
            }
            Salvaged::Part(lost) => self.report.key(db, name, lost),
            Salvaged::Nothing => {
                self.report.key(db, name, "lost");
                c.remove(name)?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn mend_database(&mut self, db: usize) -> Result {
        let (space, mut counts) = (self.server.keyspace(db), [0, 0]);
        let counted = self.server.store.begin().counter(keys_counter(db));
        let on_gap = |this: &mut Self, gap: &Gap| this.report.gap(db, &space.prefix(), gap);
        self.each_record((db, &space.prefix()), on_gap, |this, c, key, record| {
            let (name, entry @ Entry { deadline, .. }) = (&key[KEY_PREFIX_BYTES..], &Entry::decode(record)?);
            if this.mend_key(c, name, entry)? {
                counts = [counts[0] + 1, counts[1] + i64::from(deadline.is_some())];
                if let Some(listing) = deadline.map(|deadline| space.deadline_key(deadline, name))
                    && !matches!(c.txn.get(&listing), Ok(Some(_)))
                {
                    c.txn.put(&listing, &[], &[])?;
                }
            }
            Ok(())
        })?;
        self.each_record(
            (db, &space.deadlines_prefix()),
            |_, _| {},
            |this, c, key, _| {
                let (deadline, name) = split_deadline_key(key)?;
                let record = readable(c.record(name))?;
                if record.is_none() {
                    this.report.key(db, name, "lost");
                }
                let head = record.as_ref().and_then(Option::as_ref).map(|it| Head::decode(it.head())).transpose()?;
                if head.is_none_or(|head| head.deadline != Some(deadline)) {
                    c.txn.delete(key)?;
                }
                Ok(())
            },
        )?;
        if counts[0] < counted {
            self.report.add(format_args!("db {db}: has {} keys, of {counted} that it counted", counts[0]));
        }
        self.batch(db, |_, c| {
            for (counter, count) in [keys_counter(db), deadlines_counter(db)].into_iter().zip(counts) {
                c.txn.add(counter, count - c.txn.counter(counter));
            }
            Ok(())
        })
    }
}
