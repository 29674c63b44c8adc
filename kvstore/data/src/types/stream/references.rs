//! Removals that look at what the groups have pending.

use super::{EntryId, Group, Stream, Threshold, Trim};
use crate::prelude::*;
use crate::types::collection::edit;

/// What a removal does about an entry that a group has yet to acknowledge.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum References {
    /// The entry goes, and stays pending.
    Kept,
    /// The entry goes, and is no longer pending.
    Dropped,
    /// The entry stays.
    Respected,
}

/// What a removal did besides taking entries from the start of the stream.
#[derive(Default)]
pub struct Traces {
    /// Entries that went though an older one may have stayed, or that were named.
    pub deleted: Vec<EntryId>,
    /// Each group's name, and the entries that are no longer pending for it.
    pub acknowledged: Vec<(Vec<u8>, Vec<EntryId>)>,
}

fn note(db: &mut Db, ids: &mut Vec<EntryId>, id: EntryId) -> Result {
    db.charge(2 * size_of::<EntryId>()).map(|()| ids.push(id))
}

/// All the groups of a stream, and what has been acknowledged in each.
struct Groups(Vec<(Group, Vec<EntryId>)>);

impl Groups {
    fn open(db: &mut Db, stream: &Stream) -> Result<Self> {
        Ok(Self(stream.all_groups(db)?.into_iter().map(|group| (group, Vec::new())).collect()))
    }

    /// Whether any has yet to get the entry, or to acknowledge it.
    fn refer_to(&self, db: &mut Db, stream: &mut Stream, id: EntryId) -> Result<bool> {
        for (group, _) in &self.0 {
            db.pace()?;
            if group.last < id || group.pending(db, stream, id)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// In the group of this name, or in all. Says whether the entry was pending.
    fn acknowledge(&mut self, db: &mut Db, stream: &mut Stream, name: Option<&[u8]>, id: EntryId) -> Result<bool> {
        let mut was_pending = false;
        for (group, ids) in self.0.iter_mut().filter(|(group, _)| name.is_none_or(|name| name == group.name)) {
            db.pace()?;
            let mut owner = None;
            if group.pending_count() > 0 && group.acknowledge(db, stream, id, &mut owner)? {
                owner.map_or(Ok(()), |owner| owner.save(db, stream))?;
                was_pending = note(db, ids, id).map(|()| true)?;
            }
        }
        Ok(was_pending)
    }

    /// Does what `references` asks before the entry goes, and says whether it may.
    fn let_go(&mut self, db: &mut Db, stream: &mut Stream, id: EntryId, references: References) -> Result<bool> {
        match references {
            References::Kept => Ok(true),
            References::Dropped => self.acknowledge(db, stream, None, id).map(|_| true),
            References::Respected => self.refer_to(db, stream, id).map(|is_referred_to| !is_referred_to),
        }
    }

    fn save(self, db: &mut Db, stream: &mut Stream, deleted: Vec<EntryId>) -> Result<Traces> {
        let changed = self.0.into_iter().filter(|(_, ids)| !ids.is_empty());
        let acknowledged = changed.map(|(group, ids)| group.save(db, stream).map(|()| (group.name, ids)));
        Ok(Traces { deleted, acknowledged: acknowledged.collect::<Result<_>>()? })
    }
}

impl Stream {
    /// As [`Self::trim`], for one that does not keep references. `~` only limits its work. As in Redis, it ends with the
    /// first run that the threshold does not take whole, whatever had to stay.
    #[cold]
    pub(super) fn trim_with_groups(&mut self, db: &mut Db, trim: Trim) -> Result<(u64, Traces)> {
        let (mut groups, mut deleted, mut leading) = (Groups::open(db, self)?, Vec::new(), 0);
        let delivered = groups.0.iter().map(|(group, _)| group.last).min().unwrap_or(EntryId::MAX);
        let is_beyond = |len: u64, id: EntryId| match trim.threshold {
            _ if trim.references == References::Respected && id > delivered => true,
            Threshold::MaxLen(most) => len <= most,
            Threshold::MinId(least) => id >= least,
        };
        let (mut records, mut run, mut is_last_run) = (self.records(EntryId::MIN..=EntryId::MAX, false), None, false);
        let (mut count, mut has_kept) = (0, false);
        while let Some((key, stored)) = records.next(db, &self.space)?
            && let (id, len) = (EntryId::from_key(key)?, self.len - count)
            && !is_beyond(len, id)
        {
            if run.replace(stored.ordinal) != Some(stored.ordinal) {
                let (live, last) = self.run_from(db, id)?;
                if is_last_run || trim.approximate.is_some_and(|limit| count + live > limit) {
                    break;
                }
                is_last_run = is_beyond(len + 1 - live, last);
            }
            let may_go = groups.let_go(db, self, id, trim.references)?;
            (count, has_kept) = (count + u64::from(may_go), has_kept || !may_go);
            if !has_kept {
                leading += 1;
            } else if may_go {
                note(db, &mut deleted, id)?;
            }
        }
        // A trim does not count as a deletion.
        let max_deleted = self.max_deleted;
        deleted.iter().try_for_each(|&id| self.delete(db, id).and_then(|_| db.pace()))?;
        self.max_deleted = max_deleted;
        let traces = groups.save(db, self, deleted)?;
        self.remove_first(db, leading).map(|()| (count, traces))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Missing,
    Deleted,
    ReferredTo,
}

/// Deletes entries. With a group, it first acknowledges each there, and one that was not pending counts as missing.
#[cold]
pub fn delete(
    db: &mut Db,
    key: &[u8],
    group: Option<&[u8]>,
    ids: &[EntryId],
    references: References,
) -> Result<(Vec<Fate>, Traces)> {
    edit(db, key, |db, stream: &mut Stream| {
        let (mut groups, mut fates, mut deleted) = (Groups::open(db, stream)?, db.buffer(ids.len())?, Vec::new());
        for &id in ids {
            db.pace()?;
            fates.push(if group.is_some() && !groups.acknowledge(db, stream, group, id)? {
                Fate::Missing
            } else if !groups.let_go(db, stream, id, references)? {
                Fate::ReferredTo
            } else if stream.delete(db, id)? {
                note(db, &mut deleted, id).map(|()| Fate::Deleted)?
            } else if group.is_some() {
                Fate::Deleted
            } else {
                Fate::Missing
            });
        }
        Ok((fates, groups.save(db, stream, deleted)?))
    })
}
