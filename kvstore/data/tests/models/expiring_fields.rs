use crate::*;
use pavo_api::runtime;
use pavo_data::types::hash::{self, Condition, Lifetime, Outcome};
use pavo_data::types::keys::reap;
use std::collections::BTreeMap;
use std::time::Duration;

/// Each field's value and deadline.
#[derive(Clone, Default)]
struct Hash(BTreeMap<Vec<u8>, (Vec<u8>, Option<i64>)>);

impl Hash {
    fn at(&self, now: i64) -> Self {
        let alive = self.0.iter().filter(|(_, (_, deadline))| deadline.is_none_or(|deadline| deadline >= now));
        Self(alive.map(|(field, rest)| (field.clone(), rest.clone())).collect())
    }
}

impl Model for Hash {
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        runtime().sleep(Duration::from_secs(rng.u64(..3)));
        *self = self.at(db.now());
        let (owned, deadline) = (names(rng), db.now() + 1000 * rng.i64(1..40));
        let fields = Vec::from_iter(slices(&owned));
        match rng.u8(..10) {
            0..4 => {
                let values = Vec::from_iter(fields.iter().map(|_| name(rng)));
                let lifetime = [Lifetime::Endless, Lifetime::Kept, Lifetime::Until(deadline)][rng.usize(..4).min(2)];
                hash::set_expiring(db, KEY, (&fields, &Vec::from_iter(slices(&values))), None, lifetime)?;
                for (field, value) in owned.iter().zip(values) {
                    let deadline = match lifetime {
                        Lifetime::Endless => None,
                        Lifetime::Kept => self.0.get(field).and_then(|old| old.1),
                        Lifetime::Until(deadline) => Some(deadline),
                    };
                    self.0.insert(field.clone(), (value, deadline));
                }
            }
            4..7 => {
                let deadline = (rng.u8(..4) > 0).then_some(deadline);
                let mut change = |field: &Vec<u8>| self.0.get_mut(field).map(|old| old.1 = deadline);
                let wanted = owned.iter().map(|field| change(field).map_or(Outcome::Missing, |()| Outcome::Changed));
                assert_eq!(hash::expire(db, KEY, &fields, deadline, Condition::Always)?.0, Vec::from_iter(wanted));
            }
            7 => {
                let count = owned.iter().filter_map(|field| self.0.remove(field)).count();
                assert_eq!(hash::remove(db, KEY, slices(&owned))?.count, count as u64);
            }
            _ => {
                // Only the index of deadlines says that there is something to reap.
                for key in db.due(0, b"")?.keys {
                    while reap(db, &key)? {}
                }
                assert_eq!(
                    db.find(KEY)?.map_or(Ok(0), |entry| pavo_data::types::keys::len(&entry))?,
                    self.0.len() as u64
                );
            }
        }
        Ok(())
    }

    fn compare(&self, db: &mut Db) -> Result {
        let (alive, mut values) = (self.at(db.now()), Vec::new());
        let fields = Vec::from_iter(self.0.keys().map(Vec::as_slice));
        hash::get(db, KEY, fields.iter().copied(), |value| values.push(value.map(Vec::from)))?;
        let stored = values.into_iter().zip(hash::deadlines(db, KEY, &fields)?).map(|(value, due)| value.zip(due));
        assert_eq!(Vec::from_iter(stored), Vec::from_iter(fields.iter().map(|&field| alive.0.get(field).cloned())));
        assert_eq!(hash::len(db, KEY)?, alive.0.len() as u64);
        Ok(())
    }
}

#[test]
fn fields_go_at_their_deadlines_and_no_sooner() {
    run::<Hash>();
}

#[test]
fn a_field_that_is_due_is_not_counted_before_it_is_reaped() {
    for count in [3, 300] {
        let boot = |volume: Arc<SimVolume>| {
            let (dataset, owned) = (open(volume), Vec::from_iter((0..count).map(|it: u64| it.to_string().into())));
            let (fields, len) =
                (Vec::from_iter(slices(&owned)), || dataset.read(0, Role::User, |db| hash::len(db, KEY)));
            let fill = |db: &mut Db| {
                hash::set_expiring(db, KEY, (&fields, &fields), None, Lifetime::Endless)?;
                let deadline = db.now() + 500;
                hash::expire(db, KEY, &fields[..1], Some(deadline), Condition::Always).map(drop)
            };
            dataset.write(0, Role::User, fill).unwrap();
            assert_eq!(len().unwrap(), count);
            runtime().sleep(Duration::from_millis(600));
            assert_eq!(len().unwrap(), count - 1);

            let deadline = Some(pavo_data::db::unix_millis() + 500);
            let soon = |db: &mut Db| hash::expire(db, KEY, &fields[1..], deadline, Condition::Always);
            dataset.write(0, Role::User, soon).unwrap();
            runtime().sleep(Duration::from_millis(600));
            dataset.write(0, Role::User, |db| hash::remove_expired(db, KEY, &fields)).unwrap();
            assert!(dataset.read(0, Role::User, |db| db.find(KEY)).unwrap().is_none());
        };
        Sim::new(0, Config { volume_pages: 32 << 10, ..Config::default() }).boot(Cut::Never, boot).unwrap();
    }
}
