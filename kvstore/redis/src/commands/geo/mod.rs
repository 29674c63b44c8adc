//! Commands on sorted sets whose scores are places.

mod search;

use super::prelude::*;
use super::sorted_set::add;
use pavo_data::types::geo::Place;
use pavo_data::types::sorted_set::{self, Adding};
use search::{Form, locate, search};

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("geoadd", "3.2.0", -5), WRITE, UPDATES, geoadd,
        "key [NX|XX] [CH] longitude latitude member [longitude latitude member ...]", "Adds members at places."),
    Command::data(("geopos", "3.2.0", -2), READ, READS, |c, a| each_place(c, a, reply_place, Reply::null_array),
        "key [member ...]", "Gets members' longitudes and latitudes."),
    Command::data(("geohash", "3.2.0", -2), READ, READS,
        |c, a| each_place(c, a, |out, it| out.bulk(it.geohash()), Reply::null), "key [member ...]",
        "Gets members' geohashes."),
    Command::data(("geodist", "3.2.0", -4), READ, READS, geodist,
        "key member member [M|KM|FT|MI]", "Gets the distance between two members."),
    Command::data(("geosearch", "6.2.0", -7), READ, READS, |c, a| search(c, a, Form::Search, false),
        "key FROMMEMBER member|FROMLONLAT longitude latitude BYRADIUS radius unit|BYBOX width height unit [ASC|DESC] \
         [COUNT count [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]",
        "Finds the members in a circle or a box, or with `BYPOLYGON corners longitude latitude ...` in place of the \
         centre and the shape, in a polygon."),
    Command::data(("geosearchstore", "6.2.0", -8), WRITE, &[key(1, OW | UPDATE), key(2, RO | ACCESS)],
        |c, a| search(c, a, Form::Search, true),
        "destination source FROMMEMBER member|FROMLONLAT longitude latitude BYRADIUS radius unit|BYBOX width height unit \
         [ASC|DESC] [COUNT count [ANY]] [STOREDIST]", "Stores what `GEOSEARCH` finds.").stated(),
    Command::data(("georadius", "3.2.0", -6), WRITE,
        &[key(1, RO | ACCESS).needing(BOTH_RIGHTS), key_after("STORE", 6, OW | UPDATE).needing(BOTH_RIGHTS), key_after("STOREDIST", 6, OW | UPDATE)],
        |c, a| search(c, a, Form::AroundPlace, true),
        "key longitude latitude radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC] \
         [STORE key|STOREDIST key]", "Finds the members around a place.").stated().located_by(locate),
    Command::data(("georadius_ro", "3.2.10", -6), READ, READS, |c, a| search(c, a, Form::AroundPlace, false),
        "key longitude latitude radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC]",
        "`GEORADIUS` that cannot store."),
    Command::data(("georadiusbymember", "3.2.0", -5), WRITE,
        &[key(1, RO | ACCESS).needing(BOTH_RIGHTS), key_after("STORE", 5, OW | UPDATE).needing(BOTH_RIGHTS), key_after("STOREDIST", 5, OW | UPDATE)],
        |c, a| search(c, a, Form::AroundMember, true),
        "key member radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC] \
         [STORE key|STOREDIST key]", "Finds the members around a member.").stated().located_by(locate),
    Command::data(("georadiusbymember_ro", "3.2.10", -5), READ, READS, |c, a| search(c, a, Form::AroundMember, false),
        "key member radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC]",
        "`GEORADIUSBYMEMBER` that cannot store."),
];

fn parse_place(options: &mut Options) -> Result<Place> {
    let place @ Place { longitude, latitude } = Place { longitude: options.double()?, latitude: options.double()? };
    let invalid = || format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into();
    if place.is_valid() { Ok(place) } else { Err(invalid()) }
}

/// In metres.
fn parse_unit(options: &mut Options) -> Result<f64> {
    let unit = options.choice(&[("m", 1.0), ("km", 1000.0), ("ft", 0.3048), ("mi", 1609.34)]);
    Ok(unit.ok_or("ERR unsupported unit provided. please use M, KM, FT, MI")?)
}

fn reply_place(out: &mut Reply, place: Place) {
    out.array(2);
    for degrees in [place.longitude, place.latitude] {
        reply_double(out, degrees);
    }
}

fn reply_distance(out: &mut Reply, distance: f64) {
    out.bulk(format!("{distance:.4}"));
}

fn geoadd(c: &mut Call, a: Args) -> Result {
    let (mut options, mut adding, mut counts_changes) = (a.options(2), Adding::default(), false);
    loop {
        *match () {
            () if options.take("nx") => &mut adding.only_new,
            () if options.take("xx") => &mut adding.only_old,
            () if options.take("ch") => &mut counts_changes,
            () => break,
        } = true;
    }
    if options.left() == 0 || !options.left().is_multiple_of(3) || (adding.only_new && adding.only_old) {
        return Err(SYNTAX);
    }
    add(c, &a[1], (options, 3), (adding, counts_changes), |options| parse_place(options).map(Place::score))
}

fn each_place(c: &mut Call, a: Args, found: fn(&mut Reply, Place), missing: fn(&mut Reply)) -> Result {
    c.out.array(a.len() - 2);
    sorted_set::scores(c.db, &a[1], a.from(2), |score| match score {
        Some(score) => found(c.out, Place::from_score(score)),
        None => missing(c.out),
    })
}

fn geodist(c: &mut Call, a: Args) -> Result {
    let unit_metres = match a.len() {
        4 => 1.0,
        5 => parse_unit(&mut a.options(4))?,
        _ => return Err(SYNTAX),
    };
    let mut places = Vec::new();
    sorted_set::scores(c.db, &a[1], a.from(2).take(2), |score| places.extend(score.map(Place::from_score)))?;
    match places[..] {
        [from, to] => reply_distance(c.out, from.metres_to(to) / unit_metres),
        _ => c.out.null(),
    }
    Ok(())
}
