//! Queues the commands that follow `MULTI`.

use super::{Env, Shared};
use crate::clients::{Charge, Client, Queue, Queued};
use crate::prelude::*;
use pavo_data::db::Fingerprint;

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
    if client.was_cold && row.has_one_key {
        client.note_cold(Fingerprint::of(&args[1]));
    }
    env.out.status("QUEUED");
    Ok(())
}

/// Notes that a request was turned away before it ran, and returns the error for it.
pub fn refuse(env: &mut Env, row: Option<&Row>, error: Error) -> Error {
    if row.is_some_and(|row| row.has(RUNS_QUEUE)) {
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
