use crate::debris::Cuts;
use crate::*;
use pavo_data::types::sample::Sample;
use pavo_data::types::{Sink, hash, set};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Default)]
struct Hash(BTreeMap<Vec<u8>, Vec<u8>>);

impl Sink<&[u8]> for Hash {
    fn start(&mut self, _: u64) {}

    fn put(&mut self, field: &[u8], value: &[u8]) {
        assert_eq!(self.0.insert(field.into(), value.into()), None);
    }
}

impl Model for Hash {
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let fields = names(rng);
        match rng.u8(..8) {
            0..3 => {
                let (values, before) = (Vec::from_iter(fields.iter().map(|_| name(rng))), self.0.len());
                self.0.extend(fields.iter().cloned().zip(values.iter().cloned()));
                assert_eq!(hash::set(db, KEY, slices(&fields), slices(&values))?, (self.0.len() - before) as u64);
            }
            3..5 => {
                let count = fields.iter().filter_map(|field| self.0.remove(field)).count();
                let removed = hash::remove(db, KEY, slices(&fields))?;
                assert_eq!((removed.count, removed.left), (count as u64, self.0.len() as u64));
            }
            5 => {
                let old = self.0.get(&fields[0]).map_or(Ok(0), |value| String::from_utf8_lossy(value).parse::<i64>());
                assert_eq!(hash::add_integer(db, KEY, &fields[0], 7).ok(), old.clone().ok().map(|old| (old + 7, None)));
                self.0.extend(old.map(|old| (fields[0].clone(), (old + 7).to_string().into())));
            }
            _ => {
                let mut values = Vec::new();
                hash::get(db, KEY, slices(&fields), |value| values.push(value.map(Vec::from)))?;
                assert_eq!(values, Vec::from_iter(fields.iter().map(|field| self.0.get(field).cloned())));
            }
        }
        Ok(())
    }

    fn compare(&self, db: &mut Db) -> Result {
        let mut stored = Self::default();
        hash::all(db, KEY, true, &mut stored)?;
        assert_eq!((&stored.0, db.find(KEY)?.is_none()), (&self.0, self.0.is_empty()));
        Ok(())
    }
}

#[test]
fn a_hash_is_a_map() {
    run::<Hash>();
}

#[derive(Clone, Default)]
struct Set(BTreeSet<Vec<u8>>);

impl Model for Set {
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let members = names(rng);
        match rng.u8(..8) {
            0..3 => {
                let new = members.iter().filter(|&member| self.0.insert(member.clone())).count();
                assert_eq!(set::add(db, KEY, slices(&members))?, new as u64);
            }
            3..5 => {
                let count = members.iter().filter(|&member| self.0.remove(member)).count();
                assert_eq!(set::remove(db, KEY, slices(&members))?.count, count as u64);
            }
            5 => {
                let mut popped = Vec::new();
                set::pop(db, KEY, members.len() as u64, &mut popped)?;
                assert_eq!(popped.len(), members.len().min(self.0.len()));
                assert!(popped.iter().all(|(member, ())| self.0.remove(member)));
            }
            _ => {
                let mut found = Vec::new();
                set::contains(db, KEY, slices(&members), |is_there| found.push(is_there))?;
                assert_eq!(found, Vec::from_iter(members.iter().map(|member| self.0.contains(member))));
            }
        }
        Ok(())
    }

    fn compare(&self, db: &mut Db) -> Result {
        let mut members = Vec::new();
        set::members(db, KEY, &mut members)?;
        members.sort();
        assert_eq!((bytes_of(members), db.find(KEY)?.is_none()), (Vec::from_iter(self.0.clone()), self.0.is_empty()));
        assert!(scan(db)?.iter().eq(&self.0));
        let mut drawn = Vec::new();
        set::sample(db, KEY, Sample { wanted: 50, may_repeat: false }, &mut drawn)?;
        let drawn = BTreeSet::from_iter(bytes_of(drawn));
        assert!(drawn.len() == self.0.len().min(50) && drawn.is_subset(&self.0));
        Ok(())
    }
}

impl Cuts for Set {
    const RECORDS_EACH: usize = 2;

    fn grow_and_cut(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let (members, mut popped) = (many_names(rng), Vec::new());
        set::add(db, KEY, slices(&members))?;
        self.0.extend(members);
        let count = rng.usize(200..self.0.len());
        set::pop(db, KEY, count as u64, &mut popped)?;
        assert!(popped.len() == count && popped.iter().all(|(member, ())| self.0.remove(member)));
        Ok(())
    }

    fn elements(db: &mut Db) -> Result<Vec<Vec<u8>>> {
        scan(db)
    }

    fn keep_one(&mut self, db: &mut Db) -> Result {
        let len = pavo_data::types::collection::len(db, KEY, pavo_data::codec::Kind::Set)?;
        set::pop(db, KEY, len.saturating_sub(1), &mut Vec::new())?;
        scan(db).map(|left| self.0 = BTreeSet::from_iter(left))
    }
}

#[test]
fn a_set_hides_its_debris() {
    debris::run::<Set>();
}

#[test]
fn a_set_is_a_set() {
    run::<Set>();
}
