//! Commands on sorted sets whose scores are places.

mod search;
mod sphere;

use super::sorted_set::{Adding, add};
use crate::collections::{SortedSet, open};
use crate::prelude::*;
use search::{Form, radius_keys, search};
use sphere::Place;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("geoadd", -5, WRITE, Keys::ONE, geoadd,
        "key [NX|XX] [CH] longitude latitude member [longitude latitude member ...]", "Adds members at places."),
    Command::data("geopos", -2, READ, Keys::ONE, |c, a| each_place(c, a, reply_place, Reply::null_array),
        "key [member ...]", "Gets members' longitudes and latitudes."),
    Command::data("geohash", -2, READ, Keys::ONE, |c, a| each_place(c, a, |out, it| out.bulk(it.geohash()), Reply::null),
        "key [member ...]", "Gets members' geohashes."),
    Command::data("geodist", -4, READ, Keys::ONE, geodist,
        "key member member [M|KM|FT|MI]", "Gets the distance between two members."),
    Command::data("geosearch", -7, READ, Keys::ONE, |c, a| search(c, a, Form::Search, false),
        "key FROMMEMBER member|FROMLONLAT longitude latitude BYRADIUS radius unit|BYBOX width height unit [ASC|DESC] \
         [COUNT count [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]", "Finds the members in a circle or a box."),
    Command::data("geosearchstore", -8, WRITE | STORES, Keys::TWO, |c, a| search(c, a, Form::Search, true),
        "destination source FROMMEMBER member|FROMLONLAT longitude latitude BYRADIUS radius unit|BYBOX width height unit \
         [ASC|DESC] [COUNT count [ANY]] [STOREDIST]", "Stores what `GEOSEARCH` finds."),
    Command::data("georadius", -6, WRITE | ACCESS, Keys::Custom(radius_keys), |c, a| search(c, a, Form::AroundPlace, true),
        "key longitude latitude radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC] \
         [STORE key|STOREDIST key]", "Finds the members around a place."),
    Command::data("georadius_ro", -6, READ, Keys::ONE, |c, a| search(c, a, Form::AroundPlace, false),
        "key longitude latitude radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC]",
        "`GEORADIUS` that cannot store."),
    Command::data("georadiusbymember", -5, WRITE | ACCESS, Keys::Custom(radius_keys),
        |c, a| search(c, a, Form::AroundMember, true),
        "key member radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC] \
         [STORE key|STOREDIST key]", "Finds the members around a member."),
    Command::data("georadiusbymember_ro", -5, READ, Keys::ONE, |c, a| search(c, a, Form::AroundMember, false),
        "key member radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC]",
        "`GEORADIUSBYMEMBER` that cannot store."),
];

fn parse_place(a: Args, index: usize) -> Result<Place> {
    let place @ Place { longitude, latitude } = Place { longitude: a.double(index)?, latitude: a.double(index + 1)? };
    let invalid = || format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into();
    if place.is_valid() { Ok(place) } else { Err(invalid()) }
}

/// In metres.
fn parse_unit(a: Args, index: usize) -> Result<f64> {
    match &*a.word(index) {
        "m" => Ok(1.0),
        "km" => Ok(1000.0),
        "ft" => Ok(0.3048),
        "mi" => Ok(1609.34),
        _ => Err("ERR unsupported unit provided. please use M, KM, FT, MI".into()),
    }
}

fn reply_place(out: &mut Reply, place: Place) {
    out.array(2);
    for degrees in [place.longitude, place.latitude] {
        out.double(format!("{degrees:.17}").trim_end_matches('0').trim_end_matches('.'));
    }
}

fn reply_distance(out: &mut Reply, distance: f64) {
    out.bulk(format!("{distance:.4}"));
}

fn geoadd(c: &mut Call, a: Args) -> Result {
    let (mut options, mut first) = (Adding::default(), 2);
    loop {
        match &*a.word(first) {
            "nx" => options.only_new = true,
            "xx" => options.only_old = true,
            "ch" => options.counts_changes = true,
            _ => break,
        }
        first += 1;
    }
    if first == a.len() || !(a.len() - first).is_multiple_of(3) || (options.only_new && options.only_old) {
        return Err(SYNTAX);
    }
    add(c, a, options, (first, 3), |index| parse_place(a, index).map(Place::score))
}

fn each_place(c: &mut Call, a: Args, found: fn(&mut Reply, Place), missing: fn(&mut Reply)) -> Result {
    let set: SortedSet = open(c, &a[1])?;
    c.out.array(a.len() - 2);
    for member in a.from(2) {
        match set.score(c, member)? {
            Some(score) => found(c.out, Place::from_score(score)),
            None => missing(c.out),
        }
        c.pace()?;
    }
    Ok(())
}

fn geodist(c: &mut Call, a: Args) -> Result {
    let unit_metres = match a.len() {
        4 => 1.0,
        5 => parse_unit(a, 4)?,
        _ => return Err(SYNTAX),
    };
    let set: SortedSet = open(c, &a[1])?;
    match set.score(c, &a[2])?.zip(set.score(c, &a[3])?) {
        Some((from, to)) => {
            reply_distance(c.out, Place::from_score(from).metres_to(Place::from_score(to)) / unit_metres)
        }
        None => c.out.null(),
    }
    Ok(())
}
