//! Runs the commands of an append-only log, as a replica runs its primary's.

use super::Survey;
use super::log::Log;
use crate::clients::Client;
use crate::execute::access::{Given, stored_settings};
use crate::execute::tls::Tls;
use crate::execute::{Batch, Env, Shared, unlocked};
use crate::locks::Mode;
use crate::prelude::*;
use crate::replication::apply::run_command;
use crate::table::keys::OW;
use crate::table::table;
use alloc::sync::Arc;
use core::cell::RefCell;
use pavo_data::Dataset;
use pavo_data::limits::{DATABASES, STEP_BYTES, STEP_RECORDS};
use pavo_data::rdb::Obstacle;

/// A server with no fibers and no clients but one.
pub struct Replay {
    server: Arc<Shared>,
    client: Client,
    out: Reply,
}

impl Replay {
    pub fn new(dataset: &Arc<Dataset>) -> Self {
        let (settings, _) = stored_settings(&dataset.store, pavo_api::runtime().stats().memory_bytes);
        let server = Arc::new(Shared::new(
            dataset.clone(),
            crate::commands::install(),
            settings.clone(),
            0,
            Given::default(),
            Tls::default(),
            None,
        ));
        server.live.adopt(&settings);
        let client = Client { follows_primary: true, ..server.internal_client() };
        Self { out: Reply::new(client.peer.clone()), client, server }
    }

    pub fn run(&mut self, log: &mut Log, survey: &RefCell<Survey>) -> Result {
        let (dataset, mut has_more) = (&self.server.data, true);
        while has_more {
            let env = &mut Env { server: &self.server, client: &mut self.client, out: &mut self.out };
            unlocked(env, Mode::Alone, |c| run_some(c, log, survey).map(|more| has_more = more))?;
            // What the log has deleted need not take room.
            if !dataset.sweeper.is_idle() {
                dataset.sweep(|| ())?;
            }
            dataset.reclaim(&|_, work| work())?;
            pavo_api::runtime().yield_now();
        }
        Ok(())
    }
}

/// Says whether there may be more.
fn run_some(c: &mut Batch, log: &mut Log, survey: &RefCell<Survey>) -> Result<bool> {
    for _ in 0..STEP_RECORDS {
        let Some(command) = log.next(survey)? else { return Ok(false) };
        let args = command.args();
        c.select(log.database % DATABASES);
        match run_command(c, args) {
            Err(error) if !error.is_fatal() => excuse(c, args, &error, log.start, &mut survey.borrow_mut())?,
            result => result?,
        }
        // A large removal is finished between batches.
        if c.db.has_unfinished() || c.db.txn.bytes() >= STEP_BYTES {
            break;
        }
    }
    Ok(true)
}

/// A command may fail because its key was left out. What it would have overwritten then goes too.
fn excuse(c: &mut Batch, args: Args, error: &Error, place: u64, survey: &mut Survey) -> Result {
    let (name, key) = (lossy(&args[0]).to_uppercase(), args.get(1).unwrap_or_default());
    if survey.unsupported.is_empty() || error.message() != NO_SUCH_KEY.message() {
        return Err(format!(
            "ERR the {name} of '{}' at byte {place} fails: {}",
            lossy(key).escape_debug(),
            error.cause()
        )
        .into());
    }
    let mut overwritten = Vec::new();
    table().find(args).inspect(|row| {
        row.each_key_with_spec(args, &mut |index, spec| overwritten.extend((spec.flags & OW != 0).then_some(index)))
    });
    overwritten.into_iter().try_for_each(|index| c.db.remove(&args[index]).map(drop))?;
    survey.meet(Obstacle::new(format!("a {name} of a key that was left out"), c.client.db as u64, key))
}
