//! Running a script: one batch, in which each `redis.call` is a nested command. `execute::attempts` says under which locks.
//!
//! A script that fails keeps its writes, as in Redis, but an error of the store, or a kill, undoes them all.

pub mod libraries;
pub mod merge;
mod supervision;

use crate::clients::Nesting;
use crate::execute::{Batch, alert, check_rules, reply_nested_error, run_nested};
use crate::prelude::*;
use crate::table::table;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::turn;
use pavo_lua::{Failure, Host, Invocation, Lua};
use pavo_resp::Protocol;
pub use supervision::{Supervision, kill, with_interpreter};

const LOGGED_MAX_BYTES: usize = 512;
const LOG_NOTICE: u8 = 2;
/// A line goes to the serial port a byte at a time.
const LOGGED_BYTE_WORK: usize = 1024;

pub fn refusal(failure: Failure) -> Error {
    match failure {
        Failure::Error(text) => text.into(),
        Failure::Stopped => "ERR the script was stopped".into(),
    }
}

fn log(level: u8, message: &[u8]) {
    if level >= LOG_NOTICE {
        let shown = &message[..message.len().min(LOGGED_MAX_BYTES)];
        pavo_api::log!("script: {}", shown.escape_ascii());
        turn::spend((32 + shown.len()) * LOGGED_BYTE_WORK);
    }
}

struct Runner<'c, 'a> {
    batch: &'c mut Batch<'a>,
    supervision: &'c Supervision<'a>,
    may_write: bool,
}

impl Runner<'_, '_> {
    fn admit(&mut self, args: Args) -> Result<&'static Row> {
        let row = table().find(args).ok_or("ERR Unknown Redis command called from script")?;
        let client = &mut *self.batch.client;
        let denial = client.user.check(row, args).err();
        let refusal: Error = match denial {
            _ if !row.accepts(args.len()) => "ERR Wrong number of args calling Redis command from script".into(),
            _ if row.has(NOSCRIPT) => "ERR This Redis command is not allowed from script".into(),
            Some(denial) => format!("ERR ACL failure in script: {}", denial.explain(&client.user.name, row)).into(),
            None if row.has(WRITE | MAY_WRITE) && (!self.may_write || client.only_reads) => {
                "ERR Write commands are not allowed from read-only scripts.".into()
            }
            None => return Ok(row),
        };
        if client.traces.is_new() {
            if denial.is_some() {
                // For its entry in the ACL log.
                let _ = check_rules(self.batch.server, client, row, args);
            }
            self.batch.server.stats.of(row).rejected.add(1);
        }
        Err(refusal)
    }

    fn run(&mut self, words: &mut dyn Iterator<Item = &[u8]>) -> Result {
        let command = OwnedArgs::within(words, self.batch.server.peers.budget.account_max_bytes())?;
        turn::spend(OwnedArgs::size_of(command.args()));
        let row = self.admit(command.args())?;
        self.batch.lock_for(row, command.args())?;
        if row.has(WRITE) {
            self.supervision.running.has_written.store(true, Relaxed);
        }
        run_nested(self.batch, Nesting::Script, row, command.args())
    }
}

impl Host for Runner<'_, '_> {
    fn command(&mut self, words: &mut dyn Iterator<Item = &[u8]>, protocol: Protocol) -> Option<&[u8]> {
        self.batch.out.truncate(0);
        self.batch.out.protocol = protocol;
        match self.run(words) {
            Err(error) if error.is_fatal() => self.supervision.stop(error),
            Err(error) => reply_nested_error(self.batch, &error),
            Ok(()) => {}
        }
        self.supervision.check().is_ok().then(|| self.batch.out.bytes())
    }

    fn permits(&mut self, words: &mut dyn Iterator<Item = &[u8]>) -> Option<bool> {
        let command = OwnedArgs::within(words, self.batch.server.peers.budget.account_max_bytes()).ok()?;
        turn::spend(OwnedArgs::size_of(command.args()));
        let row = table().find(command.args())?;
        Some(self.batch.client.user.check(row, command.args()).is_ok())
    }

    fn log(&mut self, level: u8, message: &[u8]) {
        if self.batch.client.traces.is_new() {
            log(level, message);
        }
    }

    fn random_seed(&mut self) -> u64 {
        self.batch.db.random(u64::MAX)
    }
}

/// The number of keys at index 2.
pub fn key_count(a: Args, not_a_number: Error) -> Result<usize> {
    match parse_integer(&a[2]).ok_or(not_a_number)? {
        ..0 => Err("ERR Number of keys can't be negative".into()),
        count if count as usize > a.len() - 3 => Err("ERR Number of keys can't be greater than number of args".into()),
        count => Ok(count as usize),
    }
}

/// Whether a script may write, given what its flags declare, if it has any.
pub fn may_write(is_read_only_command: bool, declares_writes: Option<bool>) -> Result<bool> {
    if is_read_only_command && declares_writes == Some(true) {
        return Err("ERR Can not execute a script with write flag using *_ro command.".into());
    }
    Ok(declares_writes.unwrap_or(!is_read_only_command))
}

/// Heeds the flags that are about clusters and replicas.
pub fn place(c: &mut Batch, declares_writes: bool, shuns_cluster: bool, may_cross_slots: bool) -> Result {
    c.client.may_cross_slots = may_cross_slots;
    if shuns_cluster && c.server.cluster.is_some() {
        return Err("ERR Can not run script on cluster, 'no-cluster' flag is set.".into());
    }
    if declares_writes && c.server.cluster.is_some() {
        c.route_as_write()?;
    }
    if declares_writes && c.server.has_alert(alert::GUARDED) { c.server.require_replicas() } else { Ok(()) }
}

/// A full volume then takes even the script's first write, as an amendment.
pub fn allow_oom(c: &mut Batch) {
    c.db.growth.get_or_insert(pavo_store::Growth::Frees);
}

/// Runs a script that `lua` has, and replies.
pub fn run<'a>(
    c: &mut Batch<'a>,
    a: Args,
    lua: &mut Lua,
    supervision: &Supervision<'a>,
    script: Invocation,
    may_write: bool,
) -> Result {
    // The script's commands reply into a buffer of their own.
    let mut out = core::mem::replace(c.out, Reply::new(c.client.peer.clone()));
    let (unsent, db, start) = (core::mem::take(&mut c.client.unsent), c.client.db, out.bytes().len());
    let outer = core::mem::replace(&mut c.client.nesting, Nesting::Script);

    let result = lua.run(script, &mut Runner { batch: c, supervision, may_write }, supervision, &mut out);

    (*c.out, c.client.unsent, c.client.nesting) = (out, unsent, outer);
    c.select(db);
    supervision.check()?;
    match result {
        Err(Failure::Stopped) => return Err(refusal(Failure::Stopped)),
        Err(Failure::Error(text)) => {
            c.out.truncate(start);
            c.out.error(text);
        }
        Ok(()) => {}
    }
    if let Some(text) = c.out.bytes()[start..].strip_prefix(b"-")
        && c.client.traces.is_new()
    {
        c.server.stats.count_error(&lossy(text));
        table().find(a).inspect(|row| c.server.stats.of(row).failed.add(1));
    }
    Ok(())
}
