//! `MULTI` and `EXEC`. The queued commands run as one batch, under the locks of all their keys.

use crate::attempts::{is_undone_with_batch, transact_or_alone};
use crate::client::{Client, Nesting};
use crate::dispatch::{reply_nested_error, run_nested};
use crate::draft::Upload;
use crate::locks::{Mode, Plan};
use crate::peer::Charge;
use crate::prelude::*;
use crate::replication::READ_ONLY;
use crate::server::Shared;
use crate::table::Row;
use crate::watch::Watched;
use core::sync::atomic::Ordering::SeqCst;
use pavo_api::turn;

const CONTROL: u32 = NOSCRIPT | IMMEDIATE;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain("multi", 1, CONTROL | FAST | WHILE_BUSY, multi, "", "Starts queueing commands."),
    Command::plain("exec", 1, CONTROL, exec, "", "Runs the queued commands as one batch, which a power cut keeps or loses whole."),
    Command::plain("discard", 1, CONTROL | FAST | WHILE_BUSY, discard_command, "", "Drops the queued commands."),
    Command::data("watch", -2, CONTROL | FAST | WHILE_BUSY, Keys::ALL, watch, "key [key ...]", "Makes the next `EXEC` fail if a key changes."),
    Command::plain("unwatch", 1, NOSCRIPT | FAST | WHILE_BUSY, unwatch, "", "Stops watching all keys."),
];

struct Queued {
    row: &'static Row,
    args: OwnedArgs,
    uploads: Vec<Upload>,
    _memory: Charge,
}

#[derive(Default)]
pub struct Queue {
    commands: Vec<Queued>,
    /// A command was refused, so `EXEC` will be.
    is_spoiled: bool,
}

impl Queue {
    pub fn may_write(&self) -> bool {
        self.commands.iter().any(|queued| queued.row.has(WRITE | MAY_WRITE))
    }
}

pub fn enqueue(env: &mut Env, row: &'static Row, args: Args) -> Result {
    let client = &mut *env.client;
    let Some(queue) = client.queue.as_mut().filter(|queue| !queue.is_spoiled) else {
        env.out.status("QUEUED");
        return Ok(());
    };
    let queued = Charge::new(&client.peer, OwnedArgs::size_of(args) + 3 * size_of::<Queued>()).and_then(|memory| {
        queue.commands.try_reserve(1).map_err(|_| Error::Memory)?;
        Ok(Queued {
            row,
            args: OwnedArgs::copy_of(args)?,
            uploads: core::mem::take(&mut client.uploads),
            _memory: memory,
        })
    });
    match queued {
        Ok(queued) => queue.commands.push(queued),
        Err(error) => return Err(refuse(env, Some(row), error)),
    }
    client.peer.details.lock().queued = Some(queue.commands.len());
    env.out.status("QUEUED");
    Ok(())
}

/// Notes that a request was turned away before it ran, and returns the error for it.
pub fn refuse(env: &mut Env, row: Option<&Row>, error: Error) -> Error {
    if row.is_some_and(|row| row.name == "exec") {
        discard(env.server, env.client);
        let message = error.message();
        return format!("EXECABORT Transaction discarded because of: {}", message.trim_start_matches("ERR ")).into();
    }
    if let Some(queue) = &mut env.client.queue {
        **queue = Queue { commands: Vec::new(), is_spoiled: true };
    }
    error
}

pub fn discard(server: &Shared, client: &mut Client) {
    client.queue = None;
    client.peer.details.lock().queued = None;
    server.watchers.forget(client);
}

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
        row.extend_plan(args.args(), &mut plan);
        turn::spend(turn::STEP_WORK / 4);
        row.keys
            .each(args.args(), row.flags, |index| keys.extend(args.args().get(index).filter(|_| keys.len() < ahead)));
        // These may find that they need the gate, and not every transaction can start over.
        if row.has(OPTIMISTIC | DANGEROUS) && row.has(READ | WRITE) {
            plan.gate = Mode::Alone;
        }
    }
    let may_start_over = |queued: &Queued| is_undone_with_batch(queued.row) && queued.uploads.is_empty();
    if commands.iter().any(|queued| queued.row.has(SCRIPT)) && !commands.iter().all(may_start_over) {
        plan.gate = Mode::Alone;
    }
    env.client.watched.iter().for_each(|watched| plan.add(&watched.key));
    crate::keyspace::prefetch(env.server, env.client, keys.into_iter(), true);
    let writes = commands.iter().any(|queued| queued.row.has(WRITE));
    transact_or_alone(env, &mut plan, |c| {
        // An error inside the reply would be easy to take for an acknowledgement.
        if writes && c.server.replication.is_replica() && !c.client.follows_primary {
            return Err(format!("EXECABORT Transaction discarded because of: {}", READ_ONLY.message()).into());
        }
        let deadline = c.client.watched.iter().filter_map(|watched| watched.deadline).min();
        if c.client.peer.is_dirty.load(SeqCst) || c.has_passed(deadline) {
            c.saw_everything();
            c.out.null_array();
            return Ok(());
        }
        c.out.array(commands.len());
        for Queued { row, args, uploads, .. } in &mut commands {
            c.pace()?;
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

fn watch(c: &mut Call, a: Args) -> Result {
    if c.client.queue.is_some() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    for key in a.from(1) {
        c.pace()?;
        let (db, deadline) = (c.client.db, c.find(key)?.and_then(|entry| entry.deadline));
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
