//! The filters of `CLIENT LIST` and `CLIENT KILL`.

use super::prelude::*;
use crate::clients::{Details, Peer};
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use core::net::SocketAddr;
use pavo_api::{memory, runtime, turn};
use pavo_data::limits::DATABASES;

/// The letters that Valkey has, of which some fit no client here.
const FLAGS: &[u8] = b"OSMPxbtRBdcuAUreTIiEN";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    List,
    Kill,
}

type Filter<'a> = Box<dyn Fn(&Peer, &Details) -> bool + 'a>;

fn ids<'a>(options: &mut Options, purpose: Purpose) -> Result<Filter<'a>> {
    let mut ids = BTreeSet::new();
    while let Some(id) = options.take_if(parse_integer).filter(|&id| id > 0 || purpose == Purpose::List) {
        ids.insert(id as u64);
        memory::check()?;
    }
    match purpose {
        _ if !ids.is_empty() => Ok(Box::new(move |peer, _| ids.contains(&peer.id))),
        _ if options.left() == 0 && parse_integer(options.last()).is_none() => Err(SYNTAX),
        Purpose::List => Err("ERR Invalid client ID".into()),
        Purpose::Kill => Err("ERR client-id should be greater than 0".into()),
    }
}

fn of_type<'a>(name: &[u8]) -> Result<Filter<'a>> {
    Ok(match &*Word::new(name) {
        "normal" => Box::new(|_, details| details.subscriptions == [0; 3] && !details.is_replica),
        "pubsub" => Box::new(|_, details| details.subscriptions != [0; 3]),
        "replica" | "slave" => Box::new(|_, details| details.is_replica),
        "master" | "primary" => Box::new(|_, _| false),
        _ => return Err(format!("ERR Unknown client type '{}'", lossy(name)).into()),
    })
}

fn seconds(name: &str, value: &[u8]) -> Result<u64> {
    match parse_integer(value) {
        Some(seconds @ 1..) => Ok(seconds as u64),
        Some(_) => Err(format!("ERR {name} should be greater than 0").into()),
        None => Err(format!("ERR {name} is not an integer or out of range").into()),
    }
}

#[cold]
fn filter<'a>(env: &Env, name: &str, value: &'a [u8]) -> Result<Filter<'a>> {
    let address = move |show: fn((SocketAddr, SocketAddr)) -> String| -> Filter<'a> {
        Box::new(move |peer, _| peer.addresses.is_some_and(|pair| show(pair).as_bytes() == value))
    };
    let known = |letters: &[u8]| match value.iter().all(|letter| letters.contains(letter)) && value.len() <= FLAGS.len()
    {
        true => Ok(()),
        false => Err(format!("ERR Unknown {name} found in the provided filter: {}", lossy(value))),
    };
    Ok(match name {
        "type" => of_type(value)?,
        "user" => {
            env.server.users.get(value).ok_or_else(|| format!("ERR No such user '{}'", lossy(value)))?;
            Box::new(move |_, details| details.user.name == value)
        }
        "addr" => address(|(address, _)| address.to_string()),
        "laddr" => address(|(_, address)| address.to_string()),
        "ip" => address(|(address, _)| address.ip().to_string()),
        "name" => Box::new(move |_, details| details.name == value),
        "lib-name" | "lib-ver" => {
            let part = usize::from(name == "lib-ver");
            Box::new(move |_, details| details.library[part].as_bytes() == value)
        }
        "db" => {
            let db = parse_integer(value).ok_or("ERR DB is not an integer or out of range")?;
            let db = u8::try_from(db).ok().filter(|&db| usize::from(db) < DATABASES);
            let db = db.ok_or("ERR DB number should be between 0 and 15")?;
            Box::new(move |peer, _| peer.db.load(core::sync::atomic::Ordering::Relaxed) == db)
        }
        "flags" => {
            known(FLAGS)?;
            Box::new(move |peer, details| value.iter().all(|letter| peer.flags(details).as_bytes().contains(letter)))
        }
        "capa" => known(b"r")
            .map(|()| Box::new(move |_: &Peer, details: &Details| value.is_empty() || details.takes_redirects))?,
        "maxage" => {
            let seconds = seconds(name, value)?;
            Box::new(move |peer, _| runtime().now().since(peer.created).as_secs() >= seconds)
        }
        "idle" => {
            let seconds = seconds(name, value)?;
            Box::new(move |peer, _| peer.idle(runtime().now()).as_secs() >= seconds)
        }
        _ => return Err(SYNTAX),
    })
}

/// The clients that pass all the filters from argument 2 on.
#[cold]
pub fn select(env: &Env, a: Args, purpose: Purpose) -> Result<Vec<Arc<Peer>>> {
    let (mut peers, mut options, mut skips_caller) =
        (env.server.peers.listed(), a.options(2), purpose == Purpose::Kill);
    while let Some(option) = options.next() {
        let opposite = option.strip_prefix("not-").filter(|name| !matches!(*name, "skipme" | "maxage" | "idle"));
        let passes = match opposite.unwrap_or(&option) {
            "skipme" => {
                skips_caller = options.choice(&[("yes", true), ("no", false)]).ok_or(SYNTAX)?;
                continue;
            }
            "id" => ids(&mut options, purpose)?,
            name => filter(env, name, options.value()?)?,
        };
        peers.retain(|peer| {
            turn::step();
            let details = peer.details.lock().clone();
            passes(peer, &details) == opposite.is_none()
        });
    }
    peers.retain(|peer| !skips_caller || peer.id != env.client.peer.id);
    Ok(peers)
}
