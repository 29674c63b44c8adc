use crate::debris::Cuts;
use crate::*;
use pavo_data::types::list::{self, End};

#[derive(Clone, Default)]
struct List(Vec<Vec<u8>>);

impl List {
    fn push(&mut self, end: End, element: Vec<u8>) {
        self.0.insert(if end == End::Left { 0 } else { self.0.len() }, element);
    }

    fn pop(&mut self, end: End) -> Option<Vec<u8>> {
        if end == End::Left && !self.0.is_empty() { Some(self.0.remove(0)) } else { self.0.pop() }
    }
}

impl Model for List {
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let [end, other] = [(); 2].map(|()| if rng.bool() { End::Left } else { End::Right });
        let (element, (start, stop, places)) = (name(rng), indexes(rng, self.0.len()));
        let pivot = rng.choice(&self.0).unwrap_or(&element).clone();
        let selected = Vec::from_iter(places.iter().map(|&place| self.0[place].clone()));
        let mut items = Vec::new();
        match rng.u8(..24) {
            0..8 => {
                let elements = names(rng);
                elements.iter().for_each(|element| self.push(end, element.clone()));
                assert_eq!(list::push(db, KEY, end, slices(&elements), true)?, self.0.len() as u64);
            }
            8..10 => {
                let popped = Vec::from_iter((0..rng.u64(1..40)).map_while(|_| self.pop(end)));
                let removed = list::pop_many(db, KEY, end, popped.len().max(1) as u64, &mut items)?;
                assert_eq!((bytes_of(items), removed.left), (popped, self.0.len() as u64));
            }
            10 => {
                let moved = self.pop(end).inspect(|element| self.push(other, element.clone()));
                assert_eq!(list::transfer(db, (KEY, end), (KEY, other))?.map(|it| it.0), moved);
            }
            11..13 => {
                if let Some(place) = self.0.iter().position(|each| *each == pivot) {
                    self.0.insert(place + usize::from(end == End::Right), element.clone());
                }
                assert_eq!(list::insert(db, KEY, end, &pivot, &element)?, Some(self.0.len() as u64));
            }
            13..15 => {
                let place = match end {
                    End::Left => self.0.iter().position(|each| *each == pivot),
                    End::Right => self.0.iter().rposition(|each| *each == pivot),
                };
                let removed = place.map(|place| self.0.remove(place));
                assert_eq!(list::remove(db, KEY, &pivot, 1, end)?.count, removed.iter().len() as u64);
            }
            15..17 if !self.0.is_empty() => {
                let place = rng.usize(..self.0.len());
                list::set(db, KEY, place as i64, &element)?;
                self.0[place] = element;
            }
            17 => {
                assert_eq!(list::trim(db, KEY, start, stop)?.left, selected.len() as u64);
                self.0 = selected;
            }
            // Enough for several leaves to pass through an end, and at times for a level to come or go.
            18..20 => {
                for _ in 0..rng.usize(..200) {
                    let element = vec![rng.u8(..); rng.usize(..140)];
                    list::push(db, KEY, end, [&element[..]].into_iter(), true)?;
                    self.push(end, element);
                }
            }
            20..22 => {
                for _ in 0..rng.usize(..400) {
                    assert_eq!(list::pop(db, KEY, end)?.map(|it| it.0), self.pop(end));
                }
            }
            _ => {
                list::range(db, KEY, start, stop, &mut items)?;
                assert_eq!(bytes_of(items), selected);
            }
        }
        Ok(())
    }

    fn compare(&self, db: &mut Db) -> Result {
        let mut items = Vec::new();
        list::range(db, KEY, 0, -1, &mut items)?;
        assert_eq!((&bytes_of(items), db.find(KEY)?.is_none()), (&self.0, self.0.is_empty()));
        Ok(())
    }
}

impl Cuts for List {
    const RECORDS_EACH: usize = 0;

    fn grow_and_cut(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let elements = many_names(rng);
        list::push(db, KEY, End::Right, slices(&elements), true)?;
        self.0.extend(elements);
        let kept = rng.usize(1..1000);
        let start = rng.usize(..=self.0.len() - kept);
        self.0 = self.0[start..start + kept].into();
        list::trim(db, KEY, start as i64, (start + kept - 1) as i64).map(drop)
    }

    fn elements(db: &mut Db) -> Result<Vec<Vec<u8>>> {
        let mut items = Vec::new();
        list::range(db, KEY, 0, -1, &mut items).map(|()| bytes_of(items))
    }

    fn keep_one(&mut self, db: &mut Db) -> Result {
        self.0 = vec![b"last".into()];
        list::push(db, KEY, End::Right, slices(&[b"last".into()]), true)?;
        list::trim(db, KEY, -1, -1).map(drop)
    }
}

#[test]
fn a_list_hides_its_debris() {
    debris::run::<List>();
}

#[test]
fn a_list_is_a_vector() {
    run::<List>();
}
