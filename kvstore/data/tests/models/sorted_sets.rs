use crate::debris::Cuts;
use crate::*;
use pavo_data::types::sorted_set::{self, Adding, Bound, Query, Span};
use std::collections::BTreeMap;

type Scored = (Vec<u8>, f64);

#[derive(Clone, Default)]
struct SortedSet(BTreeMap<Vec<u8>, f64>);

impl SortedSet {
    fn in_order(&self) -> Vec<Scored> {
        let mut all = Vec::from_iter(self.0.clone());
        all.sort_by(|one, other| one.1.total_cmp(&other.1));
        all
    }

    fn remove(&mut self, members: &[Scored]) {
        members.iter().for_each(|(member, _)| _ = self.0.remove(member));
    }
}

fn range(db: &mut Db, span: Span) -> Result<Vec<Scored>> {
    let mut items = Vec::new();
    sorted_set::range(db, KEY, Query { span, reverse: false, skip: 0, most: u64::MAX }, &mut items).map(|()| items)
}

fn compare_limited_range(db: &mut Db, rng: &mut Rng, ordered: &[Scored]) -> Result {
    let min = f64::from(rng.i8(-44..40)) / 4.0;
    let (max, [has_min, has_max, reverse]) = (min + f64::from(rng.i8(-1..8)) / 4.0, [(); 3].map(|()| rng.bool()));
    let is_inside = |score| (min < score || has_min && min == score) && (score < max || has_max && score == max);
    let mut inside = Vec::from_iter(ordered.iter().filter(|item| is_inside(item.1)).cloned());
    if reverse {
        inside.reverse();
    }
    let [skip, most] = [(); 2].map(|()| if rng.u8(..12) == 0 { usize::MAX } else { rng.usize(..inside.len() + 3) });
    let (span, mut items) = (Span::Bounds(Bound::Score(min, has_min), Bound::Score(max, has_max)), Vec::new());
    sorted_set::range(db, KEY, Query { span, reverse, skip: skip as u64, most: most as u64 }, &mut items)?;
    assert_eq!(items, Vec::from_iter(inside.into_iter().skip(skip).take(most)));
    Ok(())
}

impl Model for SortedSet {
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        let (members, ordered) = (names(rng), self.in_order());
        let scores = Vec::from_iter((0..members.len() + 2).map(|_| f64::from(rng.i8(-40..40)) / 4.0));
        let (span, selected): (_, Vec<_>) = if rng.bool() {
            let (start, stop, places) = indexes(rng, ordered.len());
            (Span::Ranks(start, stop), places.iter().map(|&place| ordered[place].clone()).collect())
        } else {
            let within = ordered.iter().filter(|item| scores[0] < item.1 && item.1 <= scores[1]);
            (Span::Bounds(Bound::Score(scores[0], false), Bound::Score(scores[1], true)), within.cloned().collect())
        };
        match rng.u8(..14) {
            0..6 => {
                let (options, before) = (Adding { only_greater: rng.bool(), ..Adding::default() }, self.0.len());
                for (member, &score) in members.iter().zip(&scores) {
                    let old = self.0.entry(member.clone()).or_insert(score);
                    *old = if options.only_greater { old.max(score) } else { score };
                }
                let added = sorted_set::add(db, KEY, slices(&members), &scores[..members.len()], options)?;
                assert_eq!(added.new, (self.0.len() - before) as u64);
            }
            6 => {
                let count = members.iter().filter_map(|member| self.0.remove(member)).count();
                assert_eq!(sorted_set::remove(db, KEY, slices(&members))?.count, count as u64);
            }
            7 => {
                assert_eq!(sorted_set::remove_range(db, KEY, span)?.count, selected.len() as u64);
                self.remove(&selected);
            }
            8 => {
                let mut popped = Vec::new();
                sorted_set::pop(db, KEY, true, 5, &mut popped)?;
                assert_eq!(popped, Vec::from_iter(ordered.into_iter().rev().take(5)));
                self.remove(&popped);
            }
            9 => {
                let mut found = Vec::new();
                sorted_set::scores(db, KEY, slices(&members), |score| found.push(score))?;
                assert_eq!(found, Vec::from_iter(members.iter().map(|member| self.0.get(member).copied())));
                let rank = ordered.iter().position(|item| item.0 == members[0]);
                assert_eq!(
                    sorted_set::rank(db, KEY, &members[0], false)?.map(|(rank, _)| rank),
                    rank.map(|rank| rank as u64)
                );
            }
            10..12 => (0..20).try_for_each(|_| compare_limited_range(db, rng, &ordered))?,
            _ => assert_eq!((sorted_set::count(db, KEY, span)?, range(db, span)?), (selected.len() as u64, selected)),
        }
        Ok(())
    }

    fn compare(&self, db: &mut Db) -> Result {
        assert_eq!((range(db, Span::Ranks(0, -1))?, db.find(KEY)?.is_none()), (self.in_order(), self.0.is_empty()));
        assert!(scan(db)?.iter().eq(self.0.keys()));
        Ok(())
    }
}

impl Cuts for SortedSet {
    const RECORDS_EACH: usize = 1;

    fn grow_and_cut(&mut self, db: &mut Db, rng: &mut Rng) -> Result {
        // Few scores, so that many a member comes back with the one that it had.
        let members = many_names(rng);
        let scores = Vec::from_iter(members.iter().map(|_| f64::from(rng.i8(-1..2))));
        sorted_set::add(db, KEY, slices(&members), &scores, Adding::default())?;
        self.0.extend(members.into_iter().zip(scores));
        let (ordered, count) = (self.in_order(), rng.usize(200..self.0.len()));
        let start = rng.usize(..=ordered.len() - count);
        sorted_set::remove_range(db, KEY, Span::Ranks(start as i64, (start + count - 1) as i64))?;
        self.remove(&ordered[start..start + count]);
        Ok(())
    }

    fn elements(db: &mut Db) -> Result<Vec<Vec<u8>>> {
        scan(db)
    }

    fn keep_one(&mut self, db: &mut Db) -> Result {
        self.0 = BTreeMap::from([(b"last".into(), 99.0)]);
        sorted_set::add(db, KEY, slices(&[b"last".into()]), &[99.0], Adding::default())?;
        sorted_set::remove_range(db, KEY, Span::Ranks(0, -2)).map(drop)
    }
}

#[test]
fn a_sorted_set_hides_its_debris() {
    debris::run::<SortedSet>();
}

#[test]
fn a_sorted_set_is_a_map_in_the_order_of_its_scores() {
    run::<SortedSet>();
}
