//! Sorted sets whose scores are places.

mod sphere;

use super::collection::{self, Replaced, Walk, keep};
use super::sorted_set::SortedSet;
use crate::db::pace_comparison;
use crate::prelude::*;
pub use sphere::{Area, Place, Shape, centroid};

pub struct Search {
    pub area: Area,
    /// By distance. With a count, it is ascending unless it is given or `any` will do.
    pub descending: Option<bool>,
    pub count: Option<usize>,
    /// The first so many that are found, and not the nearest.
    pub any: bool,
}

pub struct Found {
    pub member: Vec<u8>,
    pub score: f64,
    /// In the area's unit.
    pub distance: f64,
}

impl Search {
    /// Calls `visit` with each member inside, its score and its distance, for as long as it says to go on.
    fn each(
        &self,
        db: &mut Db,
        set: &mut SortedSet,
        mut visit: impl FnMut(&mut Db, &[u8], f64, f64) -> Result<bool>,
    ) -> Result {
        let (area, mut walk) = (&self.area, Walk::new(0..0, false));
        for scores in area.score_ranges() {
            walk.restart(set.count_below(db, scores.start, false)?..set.count_below(db, scores.end, false)?);
            while let Some((member, score)) = walk.next_member(db, set)? {
                if let Some(metres) = area.metres_to(Place::from_score(score))
                    && !visit(db, member, score, metres / area.unit_metres)?
                {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// With a count, memory goes only to about twice so many, however many are inside.
    pub fn find(&self, db: &mut Db, set: &mut SortedSet) -> Result<Vec<Found>> {
        let count = self.count.unwrap_or(usize::MAX);
        let descending = self.descending.or((self.count.is_some() && !self.any).then_some(false));
        let order =
            |one: f64, other: f64| if descending == Some(true) { other.total_cmp(&one) } else { one.total_cmp(&other) };
        let shorten = |found: &mut Vec<Found>| {
            if descending.is_some() {
                found.sort_by(|one, other| {
                    pace_comparison(&[], &[]);
                    order(one.distance, other.distance)
                });
            }
            found.truncate(count);
        };
        let (mut found, mut worst) = (Vec::new(), None);
        self.each(db, set, |db, member, score, distance| {
            if worst.is_none_or(|worst| order(distance, worst).is_lt()) {
                found.push(Found { member: keep(db, member)?, score, distance });
            }
            if found.len() / 2 >= count {
                shorten(&mut found);
                worst = found.last().map(|last| last.distance);
            }
            Ok(!self.any || found.len() < count)
        })?;
        shorten(&mut found);
        Ok(found)
    }

    /// Stores what it finds, with their distances for scores or with their places.
    pub fn store(&self, db: &mut Db, key: &[u8], source: &mut SortedSet, stores_distance: bool) -> Result<Replaced> {
        let found = self.count.map(|_| self.find(db, source)).transpose()?;
        collection::store(db, key, |db, set: &mut SortedSet| {
            let mut put = |db: &mut Db, member: &[u8], score, distance| {
                set.put(db, member, None, if stores_distance { distance } else { score }).map(|()| true)
            };
            match &found {
                Some(found) => {
                    found.iter().try_for_each(|it| put(db, &it.member, it.score, it.distance).and(db.pace()))
                }
                None => self.each(db, source, put),
            }
        })
    }
}
