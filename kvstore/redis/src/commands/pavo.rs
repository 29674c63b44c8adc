//! Pavo's own commands.

use super::prelude::*;
use crate::clients::Snapshot;
use crate::execute::READ_ONLY;
use crate::locks::{LockId, Mode};
use core::ops::ControlFlow;
use pavo_data::db::KeyRange;

const OUTSIDE: u32 = NOSCRIPT | NO_MULTI;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("pavo.range", "7.0.0", -3), READ | OPTIMISTIC, &[], range,
        "min max [REV] [LIMIT count]",
        "Returns keys in order. A bound is `-`, `+`, `[key` or `(key`, as in `ZRANGEBYLEX`. It leaves out keys that the user may not read.")
        .also_in(&["keyspace"]),
    Command::plain(("pavo.priority|set", "7.0.0", 4), ADMIN | NOSCRIPT, priority_set,
        "prefix 0-255", "Gives the pages of keys with a prefix a cache priority; 0 stays longest. Stored at once."),
    Command::plain(("pavo.priority|del", "7.0.0", 3), ADMIN | NOSCRIPT, priority_del, "prefix", "Deletes a rule."),
    Command::plain(("pavo.priority|list", "7.0.0", 2), ADMIN | NOSCRIPT, priority_list,
        "", "Returns each rule as its prefix, priority, hits and misses."),
    Command::plain(("pavo.snapshot|create", "7.0.0", 3), ADMIN | OUTSIDE, create,
        "name", "Keeps the present state of every database, without copying it."),
    Command::plain(("pavo.snapshot|list", "7.0.0", 2), ADMIN | NOSCRIPT, list,
        "",
        "Returns each snapshot's name, time and LSN, the bytes that it holds, and whether it is a dump's temporary one."),
    Command::plain(("pavo.snapshot|read", "7.0.0", 3), DANGEROUS | OUTSIDE, read,
        "name", "Makes this connection read from a snapshot, with deadlines judged as of then."),
    Command::plain(("pavo.snapshot|live", "7.0.0", 2), FAST | OUTSIDE, live,
        "", "Returns this connection to the live data."),
    Command::plain(("pavo.snapshot|rollback", "7.0.0", 3), ADMIN | OUTSIDE | ALONE | MAY_WRITE, rollback,
        "name",
        "Returns every database to a snapshot. Settings, rules and users stay. The user must be able to read and write all keys.")
        .also_in(&["keyspace", "write"]),
    Command::plain(("pavo.snapshot|drop", "7.0.0", 3), ADMIN | OUTSIDE | FREES, drop_snapshot,
        "name", "Deletes a snapshot and frees its space."),
    Command::plain(("pavo.scrub|start", "7.0.0", 2), ADMIN | NOSCRIPT, start_scrub,
        "", "Starts reading the whole volume at full speed, in search of damage."),
    Command::plain(("pavo.scrub|report", "7.0.0", 2), ADMIN | NOSCRIPT, report_damage,
        "", "Returns a line for each damaged block that is known."),
    Command::plain(("pavo.repair", "7.0.0", 1), ADMIN | OUTSIDE | ALONE | MAY_WRITE, repair,
        "", "Gives up what is damaged, and lists it. Commands on data wait until it is done."),
];

/// The first name that is not before the bound, or `None` for after all. `beyond` is the bracket that excludes it.
fn bound(text: &[u8], beyond: u8) -> Result<Option<Vec<u8>>> {
    match text {
        b"-" => Ok(Some(Vec::new())),
        b"+" => Ok(None),
        [bracket, name @ ..] if *bracket == beyond => Ok(Some([name, &[0]].concat())),
        [b'[' | b'(', name @ ..] => Ok(Some(name.into())),
        _ => Err("ERR min or max not valid string range item".into()),
    }
}

fn range(c: &mut Call, a: Args) -> Result {
    if c.db.keyspace().has_slots() {
        return Err(
            "ERR PAVO.RANGE needs keys in the order of their names, and a cluster's are in that of their slots".into(),
        );
    }
    let (lower, upper) = (bound(&a[1], b'(')?, bound(&a[2], b'[')?);
    let (mut options, mut direction, mut limit) = (a.options(3), Direction::Forward, usize::MAX);
    while let Some(option) = options.next() {
        match &*option {
            "rev" => direction = Direction::Backward,
            "limit" => limit = usize::try_from(options.int()?).map_err(|_| "ERR LIMIT can't be negative")?,
            _ => return Err(SYNTAX),
        }
    }
    let (start, mut count) = (c.out.bytes().len(), 0);
    let rules = c.reading_rules();
    if let Some(lower) = lower.filter(|_| limit > 0) {
        c.db.each_key(KeyRange { lower: &lower, upper: upper.as_deref(), direction }, None, |name, kind| {
            if kind.is_some() && rules.as_ref().is_none_or(|rules| rules.allow_reading(Some(name))) {
                c.out.bulk(name);
                count += 1;
            }
            if count < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    c.out.insert(start, |out| out.array(count));
    Ok(())
}

fn change_rule(env: &Env, prefix: &[u8], priority: Option<u8>) -> Result<bool> {
    let _admin = env.server.locks.hold(LockId::ADMIN, Mode::Alone);
    let existed = env.server.priorities.change(&env.server.data, &env.server.stats, prefix, priority)?;
    let settings = env.server.settings.lock().clone();
    env.server.priorities.rank_classes(&env.server.data, &settings);
    Ok(existed)
}

fn priority_set(env: &mut Env, a: Args) -> Result {
    let priority = parse_integer(&a[3]).and_then(|number| u8::try_from(number).ok());
    change_rule(env, &a[2], Some(priority.ok_or("ERR a priority is an integer from 0 to 255")?))?;
    env.out.ok();
    Ok(())
}

fn priority_del(env: &mut Env, a: Args) -> Result {
    let existed = change_rule(env, &a[2], None)?;
    env.out.integer(existed.into());
    Ok(())
}

fn priority_list(env: &mut Env, _: Args) -> Result {
    let rules = env.server.priorities.list(&env.server.data, &env.server.stats);
    env.out.array(rules.len());
    for rule in rules {
        env.out.array(4);
        env.out.bulk(rule.prefix);
        [rule.priority.into(), rule.hits, rule.misses].iter().for_each(|&number: &u64| env.out.integer(number as i64));
    }
    Ok(())
}

fn create(env: &mut Env, a: Args) -> Result {
    env.server.create_snapshot(&a[2])?;
    env.out.ok();
    Ok(())
}

fn list(env: &mut Env, _: Args) -> Result {
    let snapshots = env.server.store.snapshots();
    env.out.array(snapshots.len());
    for snapshot in snapshots {
        env.out.map(5);
        env.out.bulk("name");
        env.out.bulk(&snapshot.name);
        let created = snapshot.created_unix_micros / 1_000_000;
        let numbers = [created, snapshot.lsn.0, snapshot.held_bytes, snapshot.is_temporary.into()];
        for (field, number) in ["created", "lsn", "held_bytes", "temporary"].into_iter().zip(numbers) {
            env.out.bulk(field);
            env.out.integer(number as i64);
        }
    }
    Ok(())
}

fn read(env: &mut Env, a: Args) -> Result {
    let found = env.server.store.snapshots().into_iter().find(|snapshot| snapshot.name[..] == a[2]);
    let created_millis = (found.ok_or(pavo_store::Error::NoSuchSnapshot)?.created_unix_micros / 1000) as i64;
    env.client.snapshot = Some(Snapshot { name: a[2].into(), created_millis });
    env.out.ok();
    Ok(())
}

fn live(env: &mut Env, _: Args) -> Result {
    env.client.snapshot = None;
    env.out.ok();
    Ok(())
}

fn rollback(env: &mut Env, a: Args) -> Result {
    let server = env.server;
    if !env.client.user.rules().allow_all_keys() {
        return Err("NOPERM a rollback changes every key, and this user has no permissions to access them all".into());
    }
    let _locks = (server.locks.hold_global(), server.locks.hold(LockId::UPKEEP, Mode::Alone));
    if server.replication.is_replica() {
        return Err(READ_ONLY);
    }
    if let Some(libraries) = crate::replication::kept::libraries(server, &a[2])? {
        crate::scripting::libraries::replace_all(server, &libraries)?;
    }
    let result = server.store.rollback(&a[2]);
    if !matches!(result, Err(pavo_store::Error::NoSuchSnapshot)) {
        env.client.blocking.has_signalled = true;
        if let Err(error) = pavo_api::memory::unmetered(|| server.after_rollback()) {
            // Database numbers would name the wrong keys from here on.
            pavo_api::log!("stopping, because the databases cannot be read after a rollback: {}", error.message());
            server.request_shutdown();
            server.peers.all().iter().for_each(|peer| super::clients::close(env, peer));
            return Err(error);
        }
    }
    result?;
    env.out.ok();
    Ok(())
}

fn drop_snapshot(env: &mut Env, a: Args) -> Result {
    env.server.store.drop_snapshot(&a[2])?;
    env.out.ok();
    Ok(())
}

fn start_scrub(env: &mut Env, _: Args) -> Result {
    env.server.store.start_scrub();
    env.out.ok();
    Ok(())
}

fn reply_lines(env: &mut Env, lines: Vec<String>) {
    env.out.array(lines.len());
    lines.iter().for_each(|line| env.out.bulk(line));
}

fn report_damage(env: &mut Env, _: Args) -> Result {
    reply_lines(env, env.server.store.damage());
    Ok(())
}

fn repair(env: &mut Env, _: Args) -> Result {
    env.client.blocking.has_signalled = true;
    let report = env.server.repair(&mut |_, _| {})?;
    reply_lines(env, report.lines().collect());
    Ok(())
}
