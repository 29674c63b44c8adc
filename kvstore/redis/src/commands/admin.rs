//! Settings, saving, stopping, and what tools ask of any server.

use super::prelude::*;
use crate::execute::{BUSY, Shared, access, tls};
use crate::locks::{LockId, Mode};
use crate::settings::{Setting, SettingError};
use alloc::boxed::Box;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::runtime;
use pavo_data::types::keys;

const OPERATOR: u32 = ADMIN | NOSCRIPT;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("config|get", "2.0.0", -3), OPERATOR, config_get,
        "pattern [pattern ...]", "Returns the settings that match."),
    Command::plain(("config|set", "2.0.0", -4), OPERATOR, config_set,
        "name value [name value ...]", "Changes settings, all or none. Those that guard access are stored at once.")
        .secret(is_secret_value),
    Command::plain(("config|rewrite", "2.8.0", 2), OPERATOR, config_rewrite, "", "Stores the settings on the volume."),
    Command::plain(("config|resetstat", "2.0.0", 2), OPERATOR, config_resetstat,
        "", "Zeroes the counts of commands, errors and connections."),
    Command::plain(("save", "1.0.0", 1), OPERATOR | NO_MULTI, save,
        "", "Makes every write durable and spills L0, so that a restart replays no log."),
    Command::plain(("bgsave", "1.0.0", -1), OPERATOR, |env, a| save_later(env, a, "Background saving started"),
        "[SCHEDULE]", "Does `SAVE` in the background."),
    Command::plain(("bgrewriteaof", "1.0.0", 1), OPERATOR,
        |env, a| save_later(env, a, "Background append only file rewriting started"), "", "The same as `BGSAVE`."),
    Command::plain(("lastsave", "1.0.0", 1), FAST | DANGEROUS, lastsave,
        "", "Returns the time of the last `SAVE`, or of the start.").also_in(&["admin"]),
    Command::plain(("shutdown", "1.0.0", -1), OPERATOR | NO_MULTI | WHILE_BUSY, shutdown,
        "[NOSAVE|SAVE] [NOW] [FORCE]", "Makes every write durable, whatever the options, and stops the appliance."),
    Command::plain(("monitor", "1.0.0", 1), OPERATOR | NO_MULTI, monitor, "", "Shows every command as it runs."),
    Command::plain(("time", "2.6.0", 1), FAST, time, "", "Returns the time in seconds and microseconds."),
    Command::plain(("module|list", "4.0.0", 2), OPERATOR, module_list,
        "", "Returns an empty list, since there are no modules."),
    Command::data(("memory|usage", "4.0.0", -3), READ | HEAD_ONLY, &[key(2, RO)], memory_usage,
        "key [SAMPLES count]", "Adds up the sizes of all of a key's records. `SAMPLES` does nothing."),
];

/// If a word is missing or has been split in two, no argument can be told from a password.
fn is_secret_value(a: Args, index: usize) -> bool {
    let name = |at: usize| Setting::find(&a[at]).map(|(_, row)| row);
    index > 2
        && (!a.len().is_multiple_of(2)
            || if index % 2 == 1 { name(index - 1).is_none_or(|row| row.secret) } else { name(index).is_none() })
}

fn config_get(env: &mut Env, a: Args) -> Result {
    let settings = env.server.settings.lock().clone();
    let mut patterns = OwnedArgs::copy_of(a)?;
    patterns.make_lowercase();
    let is_wanted = |name: &&str| patterns.args().from(2).any(|pattern| glob::matches(pattern, name.as_bytes()));
    let found: Vec<_> = settings
        .iter()
        .flat_map(|(row, _, text)| row.names().filter(is_wanted).map(move |name| (name, text)))
        .collect();
    env.out.map(found.len());
    for (name, text) in found {
        env.out.bulk(name);
        env.out.bulk(text);
    }
    Ok(())
}

fn config_set(env: &mut Env, a: Args) -> Result {
    if !a.len().is_multiple_of(2) {
        return Err(SYNTAX);
    }
    let server = env.server;
    let _admin = server.locks.hold(LockId::ADMIN, Mode::Alone);
    let mut settings = server.settings.lock().clone();
    let failed = |at: usize, reason: &str| {
        Err(format!("ERR CONFIG SET failed (possibly related to argument '{}') - {reason}", lossy(&a[at])).into())
    };
    let mut named = Vec::new();
    for at in (2..a.len()).step_by(2) {
        let (index, row) = Setting::find(&a[at])
            .ok_or_else(|| format!("ERR Unknown option or number of arguments for CONFIG SET - '{}'", lossy(&a[at])))?;
        if row.boot_only {
            return failed(at, "can't set immutable config");
        }
        if named.contains(&index) {
            return failed(at, "duplicate parameter");
        }
        named.push(index);
    }
    for at in (2..a.len()).step_by(2) {
        if let Err(SettingError::Invalid { reason, .. }) = settings.set(&lossy(&a[at]), &a[at + 1]) {
            return failed(at, &reason);
        }
    }
    let of_tls = named.iter().position(|row| tls::ROWS.contains(row));
    let trial = match of_tls.map(|index| (index, server.tls.try_out(&settings, Some(&server.store)))) {
        Some((index, Err(reason))) => return failed(2 + 2 * index, &reason),
        trial => trial.and_then(|(_, trial)| trial.ok()),
    };
    access::store_settings(server, &settings, &named)?;
    trial.into_iter().for_each(|trial| server.tls.adopt(trial));
    server.apply(settings, false);
    server.tracking.shrink_to(server.setting(Id::TrackingTableMaxKeys) as usize);
    if named.contains(&(Id::RequirePass as usize)) || named.contains(&(Id::ProtectedMode as usize)) {
        server.protect();
    }
    env.out.ok();
    Ok(())
}

fn config_rewrite(env: &mut Env, _: Args) -> Result {
    let server = env.server;
    let _admin = server.locks.hold(LockId::ADMIN, Mode::Alone);
    access::store_all_settings(server)?;
    env.out.ok();
    Ok(())
}

fn config_resetstat(env: &mut Env, _: Args) -> Result {
    env.server.stats.reset();
    env.out.ok();
    Ok(())
}

fn checkpoint(server: &Shared) -> Result {
    server.store.checkpoint()?;
    server.stats.last_save_unix_seconds.store(runtime().unix_micros() / 1_000_000, Relaxed);
    Ok(())
}

fn save(env: &mut Env, _: Args) -> Result {
    checkpoint(env.server)?;
    env.out.ok();
    Ok(())
}

fn save_later(env: &mut Env, a: Args, answer: &str) -> Result {
    if a.len() > 2 || a.len() == 2 && !a.is(1, "schedule") {
        return Err(SYNTAX);
    }
    let server = env.server.clone();
    if server.stats.saves_running.swap(1, Relaxed) != 0 {
        return Err("ERR Background save already in progress".into());
    }
    let body = Box::new(move || {
        if let Err(error) = checkpoint(&server) {
            pavo_api::log!("the background save failed: {}", error.message());
        }
        server.stats.saves_running.store(0, Relaxed);
    });
    if runtime().spawn("redis-save", body).is_err() {
        env.server.stats.saves_running.store(0, Relaxed);
        return Err(Error::Memory);
    }
    env.out.status(answer);
    Ok(())
}

fn lastsave(env: &mut Env, _: Args) -> Result {
    env.out.integer(env.server.stats.last_save_unix_seconds.load(Relaxed) as i64);
    Ok(())
}

fn shutdown(env: &mut Env, a: Args) -> Result {
    let has = |word: &str| (1..a.len()).any(|index| a.is(index, word));
    let is_known = |index| matches!(&*a.word(index), "nosave" | "save" | "now" | "force" | "abort");
    if !(1..a.len()).all(is_known) || has("save") && has("nosave") || has("abort") && a.len() > 2 {
        return Err(SYNTAX);
    }
    if has("abort") {
        return Err("ERR No shutdown in progress.".into());
    }
    if env.server.is_busy() && !has("nosave") {
        return Err(BUSY);
    }
    // The connection's end tells the client that its writes are safe. If they cannot be made so, stopping loses no more.
    let _ = env.server.store.wait_durable(env.server.store.last_lsn());
    env.server.request_shutdown();
    env.client.is_closing = true;
    Ok(())
}

fn monitor(env: &mut Env, _: Args) -> Result {
    if !env.client.is_monitor {
        env.server.channels.set_monitor(env.client, true);
        env.out.ok();
    }
    Ok(())
}

fn time(env: &mut Env, _: Args) -> Result {
    let micros = runtime().unix_micros() as i64;
    env.out.array(2);
    [micros / 1_000_000, micros % 1_000_000].iter().for_each(|&part| env.out.bulk(&*Digits::new(part)));
    Ok(())
}

fn module_list(env: &mut Env, _: Args) -> Result {
    env.out.array(0);
    Ok(())
}

/// Adds up records without reading their bodies. `SAMPLES` is checked and has no use.
fn memory_usage(c: &mut Call, a: Args) -> Result {
    let mut options = a.options(3);
    while options.take("samples") {
        u64::try_from(options.int()?).map_err(|_| SYNTAX)?;
    }
    options.end()?;
    let entry = c.db.find(&a[2])?;
    c.forget_lookups();
    match entry {
        Some(entry) => c.out.integer(keys::stored_bytes(c.db, &a[2], &entry)? as i64),
        None => c.out.null(),
    }
    Ok(())
}
