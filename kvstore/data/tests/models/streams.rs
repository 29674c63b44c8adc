use crate::*;
use pavo_data::types::collection;
use pavo_data::types::stream::{self, EntryId, NewId, References, Threshold, Trim, entry_parts};
use std::collections::BTreeMap;

#[derive(Clone, Default)]
struct Stream {
    entries: BTreeMap<EntryId, Vec<Vec<u8>>>,
    last_millis: u64,
}

impl Model for Stream {
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let before = self.entries.len();
        let some_id = rng.choice(self.entries.keys()).copied().unwrap_or(EntryId::MAX);
        let trim = |threshold| Trim { threshold, approximate: None, references: References::Kept };
        let removed = match rng.u8(..10) {
            0..6 => {
                for field in names(rng) {
                    let (millis, parts) = (self.last_millis + rng.u64(..3), vec![field, name(rng)]);
                    let id = EntryId::new(millis, 0);
                    let addition =
                        stream::Addition { id: NewId::Exactly(id), message: None, trim: None, may_create: true };
                    let added = stream::add(db, KEY, addition, slices(&parts));
                    assert_eq!(added.is_ok(), millis > self.last_millis);
                    self.entries.extend(added.map(|_| (id, parts)));
                    self.last_millis = millis;
                }
                return Ok(());
            }
            6..8 => {
                self.entries.remove(&some_id);
                stream::remove(db, KEY, &[some_id, some_id, EntryId::MIN])?
            }
            8 => {
                self.entries = self.entries.split_off(&some_id);
                stream::trim(db, KEY, trim(Threshold::MinId(some_id)))?.count
            }
            _ => {
                let most = rng.usize(..before + 2);
                (most..before).for_each(|_| _ = self.entries.pop_first());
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
        Ok(())
    }
}

#[test]
fn a_stream_is_a_map_that_grows_at_its_end() {
    run::<Stream>();
}
