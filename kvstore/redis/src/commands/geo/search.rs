//! `GEOSEARCH` and the older commands that it replaced.

use super::sphere::{Area, Place, Shape};
use super::{parse_place, parse_unit, reply_distance, reply_place};
use crate::call::pace_comparison;
use crate::collections::{self, Collection, SortedSet, Walk, keep, open};
use crate::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    AroundPlace,
    AroundMember,
    Search,
}

pub fn radius_keys(a: Args, visit: &mut dyn FnMut(usize)) {
    visit(1);
    let (mut index, mut destination) = (5, None);
    while index + 1 < a.len() {
        if a.is(index, "store") || a.is(index, "storedist") {
            index += 1;
            destination = Some(index);
        }
        index += 1;
    }
    destination.into_iter().for_each(visit);
}

#[derive(Default)]
struct Query<'a> {
    /// With whether a member gave it.
    centre: Option<(Place, bool)>,
    /// With its unit in metres.
    shape: Option<(Shape, f64)>,
    with_distance: bool,
    with_score: bool,
    with_place: bool,
    descending: Option<bool>,
    count: Option<usize>,
    any: bool,
    destination: Option<&'a [u8]>,
    stores_distance: bool,
}

fn parse_circle(a: Args, index: usize) -> Result<(Shape, f64)> {
    match a.double(index).map_err(|_| "ERR need numeric radius")? {
        ..0.0 => Err("ERR radius cannot be negative".into()),
        radius => Ok((Shape::Circle { radius }, parse_unit(a, index + 1)?)),
    }
}

fn parse_box(a: Args, index: usize) -> Result<(Shape, f64)> {
    let width = a.double(index).map_err(|_| "ERR need numeric width")?;
    let height = a.double(index + 1).map_err(|_| "ERR need numeric height")?;
    if width < 0.0 || height < 0.0 {
        return Err("ERR height or width cannot be negative".into());
    }
    Ok((Shape::Box { width, height }, parse_unit(a, index + 2)?))
}

fn member_place(c: &mut Call, set: &SortedSet, member: &[u8]) -> Result<(Place, bool)> {
    let score = if set.is_empty() { Some(0.0) } else { set.score(c, member)? };
    Ok((Place::from_score(score.ok_or("ERR could not decode requested zset member")?), true))
}

impl<'a> Query<'a> {
    fn parse(c: &mut Call, a: Args<'a>, set: &SortedSet, form: Form, stores: bool) -> Result<Self> {
        let (mut query, is_search) = (Self::default(), form == Form::Search);
        let mut index = match form {
            Form::AroundPlace => {
                (query.centre, query.shape) = (Some((parse_place(a, 2)?, false)), Some(parse_circle(a, 4)?));
                6
            }
            Form::AroundMember if set.is_empty() => 5,
            Form::AroundMember => {
                (query.centre, query.shape) = (Some(member_place(c, set, &a[2])?), Some(parse_circle(a, 3)?));
                5
            }
            Form::Search => {
                query.destination = stores.then(|| a.at(1));
                2 + usize::from(stores)
            }
        };
        while index < a.len() {
            let (word, more) = (a.word(index), a.len() - index - 1);
            let from_member = query.centre.map(|(_, from_member)| from_member);
            let is_box = query.shape.map(|(shape, _)| matches!(shape, Shape::Box { .. }));
            index += 1;
            match &*word {
                "withdist" => query.with_distance = true,
                "withhash" => query.with_score = true,
                "withcoord" => query.with_place = true,
                "any" => query.any = true,
                "asc" | "desc" => query.descending = Some(&*word == "desc"),
                "count" if more >= 1 => {
                    let count = Some(a.int(index)?).filter(|&count| count > 0).ok_or("ERR COUNT must be > 0")?;
                    (query.count, index) = (Some(count as usize), index + 1);
                }
                "store" | "storedist" if more >= 1 && stores && !is_search => {
                    (query.destination, query.stores_distance, index) =
                        (a.get(index), &*word == "storedist", index + 1);
                }
                "storedist" if stores && is_search => query.stores_distance = true,
                "frommember" if more >= 1 && is_search && from_member != Some(false) => {
                    (query.centre, index) = (Some(member_place(c, set, &a[index])?), index + 1);
                }
                "fromlonlat" if more >= 2 && is_search && from_member != Some(true) => {
                    (query.centre, index) = (Some((parse_place(a, index)?, false)), index + 2);
                }
                "byradius" if more >= 2 && is_search && is_box != Some(true) => {
                    (query.shape, index) = (Some(parse_circle(a, index)?), index + 2);
                }
                "bybox" if more >= 3 && is_search && is_box != Some(false) => {
                    (query.shape, index) = (Some(parse_box(a, index)?), index + 3);
                }
                _ => return Err(SYNTAX),
            }
        }
        query.check(&lossy(&a[0]), is_search).map(|()| query)
    }

    fn extras(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_score) + usize::from(self.with_place)
    }

    fn check(&self, command: &str, is_search: bool) -> Result {
        Err(if self.destination.is_some() && self.extras() > 0 {
            let what = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            format!("ERR {what} is not compatible with WITHDIST, WITHHASH and WITHCOORD options").into()
        } else if is_search && self.centre.is_none() {
            format!("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for {command}").into()
        } else if is_search && self.shape.is_none() {
            format!("ERR exactly one of BYRADIUS and BYBOX can be specified for {command}").into()
        } else if self.any && self.count.is_none() {
            "ERR the ANY argument requires COUNT argument".into()
        } else {
            return Ok(());
        })
    }

    /// Calls `visit` with each member inside, its score and its distance, for as long as it says to go on.
    fn each(
        &self,
        c: &mut Call,
        set: &mut SortedSet,
        mut visit: impl FnMut(&mut Call, &[u8], f64, f64) -> Result<bool>,
    ) -> Result {
        let Some(((centre, _), (shape, unit_metres))) = self.centre.zip(self.shape) else { return Ok(()) };
        let (area, mut walk) = (Area { centre, shape, unit_metres }, Walk::new(0..0, false));
        for scores in area.score_ranges() {
            walk.restart(set.count_below(c, scores.start, false)?..set.count_below(c, scores.end, false)?);
            while let Some((member, score)) = walk.next_member(c, set)? {
                if let Some(metres) = area.metres_to(Place::from_score(score))
                    && !visit(c, member, score, metres / unit_metres)?
                {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// With a count, memory goes only to about twice so many, however many are inside.
    fn find(&self, c: &mut Call, set: &mut SortedSet) -> Result<Vec<Found>> {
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
        self.each(c, set, |c, member, score, distance| {
            if worst.is_none_or(|worst| order(distance, worst).is_lt()) {
                found.push(Found { member: keep(c, member)?, score, distance });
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
}

struct Found {
    member: Vec<u8>,
    score: f64,
    distance: f64,
}

pub fn search(c: &mut Call, a: Args, form: Form, stores: bool) -> Result {
    let mut source: SortedSet = open(c, &a[if form == Form::Search && stores { 2 } else { 1 }])?;
    let query = Query::parse(c, a, &source, form, stores)?;
    if let Some(destination) = query.destination {
        let name = if form == Form::Search { "geosearchstore" } else { "georadiusstore" };
        let found = query.count.map(|_| query.find(c, &mut source)).transpose()?;
        return collections::store(c, destination, (event::ZSET, name), |c, set: &mut SortedSet| {
            let mut put = |c: &mut Call, member: &[u8], score, distance| {
                set.put(c, member, None, if query.stores_distance { distance } else { score }).map(|()| true)
            };
            match &found {
                Some(found) => found.iter().try_for_each(|it| put(c, &it.member, it.score, it.distance).and(c.pace())),
                None => query.each(c, &mut source, put),
            }
        });
    }
    let found = query.find(c, &mut source)?;
    c.out.array(found.len());
    for Found { member, score, distance } in found {
        if query.extras() > 0 {
            c.out.array(1 + query.extras());
        }
        c.out.bulk(member);
        if query.with_distance {
            reply_distance(c.out, distance);
        }
        if query.with_score {
            c.out.integer(score as i64);
        }
        if query.with_place {
            reply_place(c.out, Place::from_score(score));
        }
        c.pace()?;
    }
    Ok(())
}
