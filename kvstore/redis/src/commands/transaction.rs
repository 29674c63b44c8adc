//! `MULTI` and `EXEC`. The queued commands run as one batch, under the locks of all their keys.

use super::prelude::*;
use crate::clients::{Charge, Queued, Watched};
use crate::execute::transaction::discard;
use crate::execute::{
    READ_ONLY, extend_plan, is_undone_with_batch, prefetch, reply_nested_error, run_nested, transact_or_alone,
};
use crate::locks::{Mode, Plan};
use core::sync::atomic::Ordering::SeqCst;
use pavo_api::turn;

const CONTROL: u32 = NOSCRIPT | IMMEDIATE;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("multi", "1.2.0", 1), CONTROL | FAST | WHILE_BUSY, multi, "", "Starts queueing commands."),
    Command::plain(("exec", "1.2.0", 1), CONTROL | RUNS_QUEUE, exec,
        "", "Runs the queued commands as one batch, which a power cut keeps or loses whole."),
    Command::plain(("discard", "2.0.0", 1), CONTROL | FAST | WHILE_BUSY, discard_command,
        "", "Drops the queued commands."),
    Command::batch(("watch", "2.2.0", -2), CONTROL | FAST | WHILE_BUSY, &[keys_from(1, RO)], watch,
        "key [key ...]", "Makes the next `EXEC` fail if a key changes."),
    Command::plain(("unwatch", "2.2.0", 1), NOSCRIPT | FAST | WHILE_BUSY, unwatch, "", "Stops watching all keys."),
];

fn multi(env: &mut Env, _: Args) -> Result {
    if env.client.queue.is_some() {
        return Err("ERR MULTI calls can not be nested".into());
    }
    env.client.queue = Some(Default::default());
    env.client.peer.details.lock().queued = Some(0);
    env.out.ok();
    Ok(())
}

fn discard_command(env: &mut Env, _: Args) -> Result {
    env.client.queue.as_ref().ok_or("ERR DISCARD without MULTI")?;
    discard(env.server, env.client);
    env.out.ok();
    Ok(())
}

fn exec(env: &mut Env, _: Args) -> Result {
    let queue = env.client.queue.take().ok_or("ERR EXEC without MULTI")?;
    let db = env.client.db;
    let result = if queue.is_spoiled {
        Err("EXECABORT Transaction discarded because of previous errors.".into())
    } else {
        run_queue(env, queue.commands)
    };
    if result.is_err() {
        env.client.select(db);
    }
    discard(env.server, env.client);
    result.map_err(|error| match error.message().starts_with("BUSY ") {
        true => format!("EXECABORT Transaction discarded because of: {}", error.message()).into(),
        false => error,
    })
}

fn run_queue(env: &mut Env, mut commands: Vec<Queued>) -> Result {
    let mut plan = Plan::new(Mode::Shared, Mode::Shared);
    let (mut keys, ahead) = (Vec::new(), env.server.setting(Id::ReadAhead) as usize);
    for Queued { row, args, .. } in &commands {
        extend_plan(row, args.args(), &mut plan);
        turn::spend(turn::STEP_WORK / 4);
        row.each_key(args.args(), |index| keys.extend(args.args().get(index).filter(|_| keys.len() < ahead)));
        // These may find that they need the global lock, and not every transaction can start over.
        if row.has(OPTIMISTIC | DANGEROUS) && row.has(READ | WRITE) {
            plan.global = Mode::Alone;
        }
    }
    let may_start_over = |queued: &Queued| is_undone_with_batch(queued.row) && queued.uploads.is_empty();
    if commands.iter().any(|queued| queued.row.has(SCRIPT)) && !commands.iter().all(may_start_over) {
        plan.global = Mode::Alone;
    }
    env.client.watched.iter().for_each(|watched| plan.add(&watched.key));
    prefetch(env, keys.into_iter(), true);
    let writes = commands.iter().any(|queued| queued.row.has(WRITE));
    transact_or_alone(env, &mut plan, |c| {
        if c.server.cluster.is_some() {
            c.route(commands.iter().map(|queued| (queued.row, queued.args.args())))?;
        }
        // An error inside the reply would be easy to take for an acknowledgement.
        if writes && c.server.replication.is_replica() && !c.client.follows_primary {
            return Err(format!("EXECABORT Transaction discarded because of: {}", READ_ONLY.message()).into());
        }
        let deadline = c.client.watched.iter().filter_map(|watched| watched.deadline).min();
        if c.client.peer.is_dirty.load(SeqCst) || c.db.has_passed(deadline) {
            c.db.see_everything();
            c.out.null_array();
            return Ok(());
        }
        c.out.array(commands.len());
        for Queued { row, args, uploads, .. } in &mut commands {
            c.db.pace()?;
            c.client.uploads = core::mem::take(uploads);
            match run_nested(c, Nesting::Transaction, row, args.args()) {
                Err(error) if error.is_fatal() => return Err(error),
                Err(error) => reply_nested_error(c, &error),
                Ok(()) => {}
            }
        }
        Ok(())
    })
}

fn watch(c: &mut Batch, a: Args) -> Result {
    if c.client.queue.is_some() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    for key in a.from(1) {
        c.db.pace()?;
        let (db, deadline) = (c.client.db, c.db.find(key)?.and_then(|entry| entry.deadline));
        let memory = Charge::new(&c.client.peer, 2 * key.len() + 256)?;
        if c.server.watchers.join(db, key, &c.client.peer) {
            c.client.watched.push(Watched { db, key: key.into(), deadline, _memory: memory });
        }
    }
    c.out.ok();
    Ok(())
}

fn unwatch(env: &mut Env, _: Args) -> Result {
    env.server.watchers.forget(env.client);
    env.out.ok();
    Ok(())
}
