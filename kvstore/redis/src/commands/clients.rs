//! `CLIENT`.

use super::caching;
use super::client_filters::{self, Purpose};
use super::prelude::*;
use crate::clients::{Outcome, Peer, Replies};
use crate::execute::{Pause, blocking};
use pavo_api::{memory, runtime, turn};

const OTHERS: u32 = ADMIN | NOSCRIPT;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("client|id", "5.0.0", 2), NOSCRIPT | KEEPS_CACHING, id, "", "Returns the connection's id."),
    Command::plain(("client|getname", "2.6.9", 2), NOSCRIPT | KEEPS_CACHING, getname,
        "", "Returns the connection's name."),
    Command::plain(("client|setname", "2.6.9", 3), NOSCRIPT | KEEPS_CACHING, setname, "name", "Names the connection."),
    Command::plain(("client|info", "6.2.0", 2), NOSCRIPT | KEEPS_CACHING, info, "", "Describes the connection."),
    Command::plain(("client|list", "2.4.0", -2), OTHERS | KEEPS_CACHING, list,
        "[filter ...]", "Describes the connections that pass the filters, which are those of `CLIENT KILL`."),
    Command::plain(("client|kill", "2.4.0", -3), OTHERS | KEEPS_CACHING, kill,
        "address | [ID id ...] [TYPE type] [USER user] [ADDR address] [LADDR address] [IP address] [NAME name] \
         [LIB-NAME name] [LIB-VER version] [DB db] [FLAGS letters] [CAPA letters] [MAXAGE seconds] [IDLE seconds] \
         [SKIPME yes|no]", "Closes connections. But for the last three, a filter with `NOT-` before it is its opposite."),
    Command::plain(("client|unblock", "5.0.0", -3), OTHERS | NO_MULTI | KEEPS_CACHING, unblock,
        "id [TIMEOUT|ERROR]", "Ends another client's blocking command."),
    Command::plain(("client|pause", "3.0.0", -3), OTHERS | KEEPS_CACHING, pause,
        "ms [WRITE|ALL]", "Holds back all commands, or all writes and expiry."),
    Command::plain(("client|unpause", "6.2.0", 2), OTHERS | KEEPS_CACHING, unpause, "", "Ends a pause."),
    Command::plain(("client|reply", "3.2.0", 3), NOSCRIPT | KEEPS_CACHING, reply,
        "ON|OFF|SKIP", "Turns replies on or off."),
    Command::plain(("client|no-evict", "7.0.0", 3), OTHERS | KEEPS_CACHING, no_evict,
        "ON|OFF", "Keeps the connection from being closed to free memory for others."),
    Command::plain(("client|no-touch", "7.2.0", 3), NOSCRIPT | KEEPS_CACHING, no_touch,
        "ON|OFF", "Only sets a flag in `CLIENT LIST`, since Pavo keeps no times of access."),
    Command::plain(("client|setinfo", "7.2.0", 4), NOSCRIPT | KEEPS_CACHING, setinfo,
        "LIB-NAME|LIB-VER value", "Names the client's library, for `CLIENT LIST`."),
    Command::plain(("client|capa", "8.0.0", -3), NOSCRIPT | KEEPS_CACHING | WHILE_BUSY, capa,
        "capability [capability ...]", "With `redirect`, a replica answers a write with `-REDIRECT` and its primary."),
    Command::plain(("client|tracking", "6.0.0", -3), NOSCRIPT | KEEPS_CACHING, caching::tracking,
        "ON|OFF [REDIRECT id] [BCAST] [PREFIX prefix ...] [OPTIN] [OPTOUT] [NOLOOP]",
        "Asks to be told when keys that the client caches change."),
    Command::plain(("client|caching", "6.0.0", 3), NOSCRIPT | KEEPS_CACHING, caching::caching,
        "YES|NO", "Says whether the next command's keys are tracked."),
    Command::plain(("client|getredir", "6.0.0", 2), NOSCRIPT | KEEPS_CACHING, caching::getredir,
        "", "Returns the id of the client that gets the invalidations."),
    Command::plain(("client|trackinginfo", "6.2.0", 2), NOSCRIPT | KEEPS_CACHING, caching::trackinginfo,
        "", "Describes the connection's tracking."),
];

pub fn checked_name(name: &[u8]) -> Result<Vec<u8>> {
    if name.len() > limits::CLIENT_NAME_MAX_BYTES {
        return Err(format!("ERR a client's name has at most {} bytes", limits::CLIENT_NAME_MAX_BYTES).into());
    }
    let refusal = "ERR Client names cannot contain spaces, newlines or special characters.";
    Ok(name.iter().all(u8::is_ascii_graphic).then(|| name.into()).ok_or(refusal)?)
}

fn id(env: &mut Env, _: Args) -> Result {
    env.out.integer(env.client.peer.id as i64);
    Ok(())
}

fn getname(env: &mut Env, _: Args) -> Result {
    let name = env.client.peer.details.lock().name.clone();
    env.out.bulk_or_null(Some(name).filter(|name| !name.is_empty()));
    Ok(())
}

fn setname(env: &mut Env, a: Args) -> Result {
    env.client.peer.details.lock().name = checked_name(&a[2])?;
    env.out.ok();
    Ok(())
}

fn info(env: &mut Env, _: Args) -> Result {
    env.out.verbatim(env.client.peer.describe() + "\n");
    Ok(())
}

fn list(env: &mut Env, a: Args) -> Result {
    let peers = client_filters::select(env, a, Purpose::List)?;
    let mut lines = String::new();
    for peer in &peers {
        turn::spend(8 * turn::STEP_WORK);
        memory::check()?;
        lines += &(peer.describe() + "\n");
    }
    env.out.verbatim(lines);
    Ok(())
}

/// Closes a connection. The caller's own is closed after its reply.
pub fn close(env: &mut Env, peer: &Peer) {
    if peer.id == env.client.peer.id { env.client.is_closing = true } else { peer.kill() }
}

fn kill(env: &mut Env, a: Args) -> Result {
    if a.len() == 3 {
        let is_there = |peer: &Peer| peer.addresses.is_some_and(|(address, _)| address.to_string().as_bytes() == &a[2]);
        let found = env.server.peers.listed().into_iter().find(|peer| !peer.is_killed() && is_there(peer));
        close(env, &*found.ok_or("ERR No such client")?);
        env.out.ok();
        return Ok(());
    }
    if a.len() == 4 && a.is(2, "type") && a.is(3, "master") {
        // The link to the primary is not in the list of clients.
        env.out.integer(env.server.replication.break_link().into());
        return Ok(());
    }
    let mut peers = client_filters::select(env, a, Purpose::Kill)?;
    peers.retain(|peer| !peer.is_killed());
    peers.iter().for_each(|peer| close(env, peer));
    env.out.integer(peers.len() as i64);
    Ok(())
}

fn unblock(env: &mut Env, a: Args) -> Result {
    let outcome = match &*a.word(3) {
        _ if a.len() > 4 => return Err(SYNTAX),
        "error" => Outcome::Failed("UNBLOCKED client unblocked via CLIENT UNBLOCK".into()),
        word if word == "timeout" || a.len() == 3 => Outcome::TimedOut,
        _ => return Err("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR".into()),
    };
    let id = a.int(2)? as u64;
    let waiter = env.server.peers.by_id.lock().get(&id).and_then(|peer| peer.details.lock().blocked.clone());
    env.out.integer(waiter.is_some_and(|waiter| blocking::release(env.server, &waiter, outcome)).into());
    Ok(())
}

fn pause(env: &mut Env, a: Args) -> Result {
    if a.len() > 4 || a.len() == 4 && !a.is(3, "write") && !a.is(3, "all") {
        return Err("ERR CLIENT PAUSE mode must be WRITE or ALL".into());
    }
    let until = runtime().now() + a.options(2).timeout_ms()?.unwrap_or_default();
    env.server.set_pause(Some(Pause { until, is_total: !a.is(3, "write") }));
    if env.client.nesting == Nesting::None {
        // Writes that are under way end before the reply, and so do those of the blocked clients that they wake.
        drop(env.server.locks.hold_global());
        blocking::serve(env.server);
    }
    env.out.ok();
    Ok(())
}

fn unpause(env: &mut Env, _: Args) -> Result {
    env.server.set_pause(None);
    env.out.ok();
    Ok(())
}

fn reply(env: &mut Env, a: Args) -> Result {
    env.client.replies = match &*a.word(2) {
        "on" => Replies::On,
        "off" => Replies::Off,
        "skip" if env.client.replies == Replies::Off => Replies::Off,
        "skip" => Replies::SkipNext,
        _ => return Err(SYNTAX),
    };
    env.out.ok();
    Ok(())
}

fn is_on(a: Args) -> Result<bool> {
    a.options(2).choice(&[("on", true), ("off", false)]).ok_or(SYNTAX)
}

fn no_evict(env: &mut Env, a: Args) -> Result {
    is_on(a).map(|is_on| env.client.peer.details.lock().no_evict = is_on).map(|()| env.out.ok())
}

fn no_touch(env: &mut Env, a: Args) -> Result {
    env.client.no_touch = is_on(a)?;
    env.client.peer.details.lock().no_touch = env.client.no_touch;
    env.out.ok();
    Ok(())
}

#[cold]
fn setinfo(env: &mut Env, a: Args) -> Result {
    let (given, value) = (lossy(&a[2]), a.at(3));
    let part = a.options(2).choice(&[("lib-name", 0), ("lib-ver", 1)]);
    let part: usize = part.ok_or_else(|| format!("ERR Unrecognized option '{given}'"))?;
    if value.len() > limits::CLIENT_LIBRARY_MAX_BYTES {
        return Err(format!("ERR {given} has at most {} bytes", limits::CLIENT_LIBRARY_MAX_BYTES).into());
    } else if !value.iter().all(u8::is_ascii_graphic) {
        return Err(format!("ERR {given} cannot contain spaces, newlines or special characters.").into());
    }
    let value = String::from_utf8_lossy(value).into();
    env.client.peer.details.lock().library[part] = value;
    env.out.ok();
    Ok(())
}

fn capa(env: &mut Env, a: Args) -> Result {
    let takes_redirects = (2..a.len()).any(|index| a.is(index, "redirect"));
    env.client.peer.details.lock().takes_redirects |= takes_redirects;
    env.out.ok();
    Ok(())
}
