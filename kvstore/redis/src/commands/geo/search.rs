//! `GEOSEARCH` and the older commands that it replaced.

use super::{parse_place, parse_unit, reply_distance, reply_place};
use crate::commands::outcomes::reply_replaced;
use crate::commands::prelude::*;
use crate::commands::restate;
use pavo_data::types::collection::{Collection, open};
use pavo_data::types::geo::{Area, Found, Place, Search, Shape, centroid};
use pavo_data::types::sorted_set::SortedSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    AroundPlace,
    AroundMember,
    Search,
}

/// The source, and the last `STORE` or `STOREDIST`.
pub fn locate(a: Args, visit: &mut dyn FnMut(usize, usize)) {
    visit(1, 0);
    let (mut options, mut destination) = (a.options(5), None);
    while let Some(option) = options.next() {
        if matches!(&*option, "store" | "storedist") && options.value().is_ok() {
            destination = Some(options.index() - 1);
        }
    }
    destination.into_iter().for_each(|index| visit(index, 1));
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

fn parse_circle(options: &mut Options) -> Result<(Shape, f64)> {
    match options.double().map_err(|_| "ERR need numeric radius")? {
        ..0.0 => Err("ERR radius cannot be negative".into()),
        radius => Ok((Shape::Circle { radius }, parse_unit(options)?)),
    }
}

fn parse_box(options: &mut Options) -> Result<(Shape, f64)> {
    let width = options.double().map_err(|_| "ERR need numeric width")?;
    let height = options.double().map_err(|_| "ERR need numeric height")?;
    if width < 0.0 || height < 0.0 {
        return Err("ERR height or width cannot be negative".into());
    }
    Ok((Shape::Box { width, height }, parse_unit(options)?))
}

#[cold]
fn parse_polygon(db: &mut Db, options: &mut Options) -> Result<Vec<Place>> {
    let count = options.int_or("ERR invalid number of vertices")?;
    if count < 3 || count as usize > options.left() / 2 {
        return Err("ERR GEOSEARCH BYPOLYGON must have at least 3 vertices".into());
    }
    let mut corners = db.buffer(count as usize)?;
    (0..count).try_for_each(|_| parse_place(options).map(|corner| corners.push(corner)))?;
    Ok(corners)
}

fn member_place(db: &mut Db, set: &mut SortedSet, member: &[u8]) -> Result<(Place, bool)> {
    let score = if set.is_empty() { Some(0.0) } else { set.score(db, member)? };
    Ok((Place::from_score(score.ok_or("ERR could not decode requested zset member")?), true))
}

impl<'a> Query<'a> {
    fn parse(db: &mut Db, a: Args<'a>, set: &mut SortedSet, form: Form, stores: bool) -> Result<Self> {
        let (mut query, is_search) = (Self::default(), form == Form::Search);
        let options = &mut a.options(2 + usize::from(is_search && stores));
        match form {
            Form::AroundPlace => query.centre = Some((parse_place(options)?, false)),
            Form::AroundMember if set.is_empty() => _ = options.several(3)?,
            Form::AroundMember => query.centre = Some(member_place(db, set, options.value()?)?),
            Form::Search => query.destination = stores.then(|| a.at(1)),
        }
        if query.centre.is_some() {
            query.shape = Some(parse_circle(options)?);
        }
        while let Some(option) = options.next() {
            let from_member = query.centre.map(|(_, from_member)| from_member);
            let is_box = query.shape.as_ref().map(|(shape, _)| matches!(shape, Shape::Box { .. }));
            let is_search =
                is_search && !(matches!(query.shape, Some((Shape::Polygon(_), _))) && option.starts_with(['b', 'f']));
            match (&*option, options.left()) {
                ("bypolygon", 2..) if is_search && from_member.is_none() && is_box.is_none() => {
                    let corners = parse_polygon(db, options)?;
                    (query.centre, query.shape) =
                        (Some((centroid(&corners), false)), Some((Shape::Polygon(corners), 1.0)));
                }
                ("withdist", _) => query.with_distance = true,
                ("withhash", _) => query.with_score = true,
                ("withcoord", _) => query.with_place = true,
                ("any", _) => query.any = true,
                ("asc" | "desc", _) => query.descending = Some(&*option == "desc"),
                ("count", 1..) => {
                    let count = Some(options.int()?).filter(|&count| count > 0).ok_or("ERR COUNT must be > 0")?;
                    query.count = Some(count as usize);
                }
                ("store" | "storedist", 1..) if stores && !is_search => {
                    (query.destination, query.stores_distance) = (Some(options.value()?), &*option == "storedist");
                }
                ("storedist", _) if stores && is_search => query.stores_distance = true,
                ("frommember", 1..) if is_search && from_member != Some(false) => {
                    query.centre = Some(member_place(db, set, options.value()?)?);
                }
                ("fromlonlat", 2..) if is_search && from_member != Some(true) => {
                    query.centre = Some((parse_place(options)?, false));
                }
                ("byradius", 2..) if is_search && is_box != Some(true) => query.shape = Some(parse_circle(options)?),
                ("bybox", 3..) if is_search && is_box != Some(false) => query.shape = Some(parse_box(options)?),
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

    /// Only a search of a set that is empty lacks its area, and finds nothing in any.
    fn search(&self) -> Search {
        let (centre, _) = self.centre.unwrap_or_default();
        let (shape, unit_metres) = self.shape.clone().unwrap_or((Shape::Circle { radius: 0.0 }, 1.0));
        Search {
            area: Area { centre, shape, unit_metres },
            descending: self.descending,
            count: self.count,
            any: self.any,
        }
    }
}

pub fn search(c: &mut Call, a: Args, form: Form, stores: bool) -> Result {
    c.count_next(1);
    let mut source: SortedSet = open(c.db, &a[if form == Form::Search && stores { 2 } else { 1 }])?;
    let query = Query::parse(c.db, a, &mut source, form, stores)?;
    if let Some(destination) = query.destination {
        let name = if form == Form::Search { "geosearchstore" } else { "georadiusstore" };
        let replaced = query.search().store(c.db, destination, &mut source, query.stores_distance)?;
        reply_replaced(c, event::ZSET, name, destination, replaced)?;
        return restate::value(c, destination);
    }
    let found = query.search().find(c.db, &mut source)?;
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
        c.db.pace()?;
    }
    Ok(())
}
