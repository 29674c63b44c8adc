use crate::*;
use pavo_data::db::KeyRange;
use pavo_data::types::{keys, string};
use pavo_store::Direction;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

const FAR_DEADLINE: i64 = 1 << 50;

/// Each key's value and deadline.
type Database = BTreeMap<Vec<u8>, (Vec<u8>, Option<i64>)>;

#[derive(Clone, Default)]
struct Keys([Database; 2]);

impl Model for Keys {
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let [key, new_key] = [(); 2].map(|()| vec![rng.u8(..8)]);
        let (database, entry) = (rng.usize(..2), db.find(&key)?);
        let is_free = !self.0[database].contains_key(&new_key);
        match (rng.u8(..8), entry) {
            (0, _) => assert_eq!(db.remove(&key)?, self.0[0].remove(&key).is_some()),
            (1, Some(entry)) if is_free => {
                keys::rename(db, &key, &entry, database, &new_key)?;
                let value = self.0[0].remove(&key).unwrap();
                self.0[database].insert(new_key, value);
            }
            (2, Some(entry)) if is_free => {
                keys::copy(db, &entry, database, &new_key)?;
                self.0[database].insert(new_key, self.0[0][&key].clone());
            }
            (3, Some(entry)) => {
                keys::expire_at(db, &key, &entry, FAR_DEADLINE)?;
                self.0[0].get_mut(&key).unwrap().1 = Some(FAR_DEADLINE);
            }
            (4, Some(entry)) => {
                keys::expire_at(db, &key, &entry, 1)?;
                self.0[0].remove(&key);
            }
            (5, _) => {
                db.in_database(1, |db| db.remove(&key))?;
                self.0[1].remove(&key);
            }
            _ => {
                let value = name(rng).repeat(rng.usize(1..40));
                string::put(db, &key, &value, None)?;
                self.0[0].insert(key, (value, None));
            }
        }
        Ok(())
    }

    fn compare(&self, db: &mut Db) -> Result {
        for (database, model) in self.0.iter().enumerate() {
            db.select(database);
            let mut listed = Vec::new();
            db.each_key(KeyRange { lower: b"", upper: None, direction: Direction::Forward }, None, |key, _| {
                listed.push(key.to_vec());
                ControlFlow::Continue(())
            })?;
            assert_eq!((listed, db.key_count(database)), (model.keys().cloned().collect(), model.len() as i64));
            for (key, wanted) in model {
                let entry = db.find(key)?.unwrap();
                assert!((string::read_all(db, &entry)?, entry.deadline) == *wanted);
            }
        }
        Ok(())
    }
}

#[test]
fn a_database_is_a_map() {
    run::<Keys>();
}
