use crate::debris::Cuts;
use crate::*;
use pavo_data::types::collection;
use pavo_data::types::stream::groups::{self, Position};
use pavo_data::types::stream::{self, EntryId, NewId, References, Threshold, Trim, entry_parts};
use std::collections::BTreeMap;

#[derive(Clone, Default)]
struct Stream {
    entries: BTreeMap<EntryId, Vec<Vec<u8>>>,
    last_millis: u64,
}

fn trim(threshold: Threshold) -> Trim {
    Trim { threshold, approximate: None, references: References::Kept }
}

impl Stream {
    fn add(&mut self, db: &mut Db, millis: u64, parts: Vec<Vec<u8>>) {
        let id = EntryId::new(millis, 0);
        let addition = stream::Addition { id: NewId::Exactly(id), message: None, trim: None, may_create: true };
        let added = stream::add(db, KEY, addition, slices(&parts));
        assert_eq!(added.is_ok(), millis > self.last_millis);
        self.entries.extend(added.map(|_| (id, parts)));
        self.last_millis = millis;
    }

    fn keep_last(&mut self, most: usize) {
        (most..self.entries.len()).for_each(|_| _ = self.entries.pop_first());
    }
}

impl Model for Stream {
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let before = self.entries.len();
        let some_id = rng.choice(self.entries.keys()).copied().unwrap_or(EntryId::MAX);
        let removed = match rng.u8(..12) {
            0..6 => {
                for field in names(rng) {
                    self.add(db, self.last_millis + rng.u64(..3), vec![field, name(rng)]);
                }
                return Ok(());
            }
            6..8 => {
                let (mut ids, near) = (vec![some_id, some_id, EntryId::MIN], some_id.millis().min(self.last_millis));
                ids.extend((0..rng.u8(..40)).map(|_| EntryId::new(near.saturating_sub(rng.u64(..60)), 0)));
                ids.iter().for_each(|id| _ = self.entries.remove(id));
                stream::remove(db, KEY, &ids)?
            }
            8 => {
                self.entries = self.entries.split_off(&some_id);
                stream::trim(db, KEY, trim(Threshold::MinId(some_id)))?.count
            }
            9 => {
                let (below, limit) = (self.entries.range(..some_id).count(), rng.usize(1..1000));
                let threshold =
                    if rng.bool() { Threshold::MinId(some_id) } else { Threshold::MaxLen((before - below) as u64) };
                let count = stream::trim(db, KEY, Trim { approximate: Some(limit as u64), ..trim(threshold) })?.count;
                assert!((count as usize..count as usize + 16).contains(&below.min(limit)), "it stops within a run");
                self.keep_last(before - count as usize);
                count
            }
            _ => {
                let most = rng.usize(..before + 2);
                self.keep_last(most);
                stream::trim(db, KEY, trim(Threshold::MaxLen(most as u64)))?.count
            }
        };
        assert_eq!(removed, (before - self.entries.len()) as u64);
        Ok(())
    }

    fn compare(&self, db: &mut Db) -> Result {
        let (stream, mut entries): (stream::Stream, _) = (collection::open(db, KEY)?, Vec::new());
        stream.each_entry(db, (EntryId::MIN..=EntryId::MAX, false), u64::MAX, |id, value| {
            entries.push((id, Vec::from_iter(entry_parts(value).map(Vec::from))));
        })?;
        assert_eq!((entries, stream.last.millis()), (Vec::from_iter(self.entries.clone()), self.last_millis));
        for id in (0..=self.last_millis).rev().step_by(17).take(200).map(|millis| EntryId::new(millis, 0)) {
            assert_eq!(stream.contains(db, id)?, self.entries.contains_key(&id));
        }
        Ok(())
    }
}

impl Cuts for Stream {
    const RECORDS_EACH: usize = 1;

    fn grow_and_cut(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        many_names(rng).into_iter().for_each(|value| self.add(db, self.last_millis + 1, vec![b"f".into(), value]));
        // With a group, it keeps its records when it loses every entry.
        groups::create(db, KEY, b"group", Position { last: None, entries_read: None }, false)?.ok().unwrap();
        let kept = if rng.u8(..3) == 0 { 0 } else { rng.usize(..1000) };
        self.keep_last(kept);
        stream::trim(db, KEY, trim(Threshold::MaxLen(kept as u64)))?;
        // The ids of the debris can then be used again.
        let lower = self.last_millis - 100;
        if kept == 0 && rng.bool() {
            self.last_millis = lower;
            stream::set_last(db, KEY, EntryId::new(lower, 0), None, None)?;
        }
        Ok(())
    }

    fn elements(db: &mut Db) -> Result<Vec<Vec<u8>>> {
        let (stream, mut ids): (stream::Stream, _) = (collection::open(db, KEY)?, Vec::new());
        stream.each_entry(db, (EntryId::MIN..=EntryId::MAX, false), u64::MAX, |id, _| ids.push(id.text()))?;
        Ok(ids)
    }

    fn keep_one(&mut self, db: &mut Db) -> Result {
        self.keep_last(1);
        groups::destroy(db, KEY, b"group")?.ok();
        stream::trim(db, KEY, trim(Threshold::MaxLen(1))).map(drop)
    }
}

#[test]
fn a_stream_hides_its_debris() {
    debris::run::<Stream>();
}

#[test]
fn a_stream_is_a_map_that_grows_at_its_end() {
    run::<Stream>();
}
