//! Running a script: one batch, with the gate held alone, in which each `redis.call` is a nested command.
//!
//! The Lua states are used only under the gate. A script that fails keeps its writes, as in Redis, but an error of the
//! store, or a kill, undoes them all.

use crate::acl::Denial;
use crate::client::Nesting;
use crate::commands::function::Libraries;
use crate::commands::script::Cache;
use crate::dispatch::{reply_error, run_nested};
use crate::prelude::*;
use crate::server::{Shared, alert};
use crate::table::{Row, table};
use alloc::boxed::Box;
use core::time::Duration;
use pavo_api::sync::SpinLock;
use pavo_api::{Instant, runtime};
use pavo_lua::{Failure, Host, Invocation, Lua, Passing};
use pavo_resp::Protocol;

const LOGGED_MAX_BYTES: usize = 512;
const LOG_NOTICE: u8 = 2;

#[derive(Clone)]
pub struct Running {
    pub name: String,
    pub passing: Passing,
    pub started: Instant,
    has_written: bool,
    is_killed: bool,
}

#[derive(Default)]
pub struct Scripts {
    pub cache: SpinLock<Cache>,
    /// The state of `EVAL`. Like the next, it is taken out while in use, and made when first needed.
    pub lua: SpinLock<Option<Lua>>,
    pub libraries: SpinLock<Option<Box<Libraries>>>,
    /// Libraries and functions, as of their last use.
    pub function_counts: SpinLock<(usize, usize)>,
    pub running: SpinLock<Option<Running>>,
}

pub fn memory_max_bytes() -> usize {
    (runtime().stats().memory_bytes / limits::SCRIPT_MEMORY_DIVISOR) as usize
}

pub fn new_lua() -> Result<Lua> {
    Lua::new(memory_max_bytes()).ok_or(Error::Memory)
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Error(text) => text.into(),
            Failure::Stopped => "ERR Script killed by user with SCRIPT KILL...".into(),
        }
    }
}

pub fn kill(env: &mut Env, passing: Passing) -> Result {
    match &mut *env.server.scripts.running.lock() {
        None => return Err("NOTBUSY No scripts in execution right now.".into()),
        Some(Running { has_written: true, .. }) => {
            return Err("UNKILLABLE Sorry the script already executed write commands against the dataset. You can \
                        either wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE \
                        command."
                .into());
        }
        Some(running) if running.passing != passing => {
            let other = if passing == Passing::Globals { "FUNCTION" } else { "SCRIPT" };
            return Err(format!(
                "BUSY Redis is busy running a script. You can only call {other} KILL or SHUTDOWN NOSAVE."
            )
            .into());
        }
        Some(running) => running.is_killed = true,
    }
    env.out.ok();
    Ok(())
}

pub fn log(level: u8, message: &[u8]) {
    if level >= LOG_NOTICE {
        pavo_api::log!("script: {}", message[..message.len().min(LOGGED_MAX_BYTES)].escape_ascii());
    }
}

struct Runner<'c, 'a> {
    call: &'c mut Call<'a>,
    may_write: bool,
    started: Instant,
    is_busy: bool,
    fatal: Option<Error>,
}

impl Runner<'_, '_> {
    fn admit(&self, args: Args) -> Result<&'static Row> {
        let row = table().find(args).ok_or("ERR Unknown Redis command called from script")?;
        let client = &*self.call.client;
        let denial = client.user.check(row, args).err();
        let refusal = match denial {
            _ if !row.accepts(args.len()) => "ERR Wrong number of args calling Redis command from script",
            _ if row.has(NOSCRIPT) => "ERR This Redis command is not allowed from script",
            Some(Denial::Command) => "ERR The user executing the script can't run this command or subcommand",
            Some(Denial::Key(_)) => {
                "ERR The user executing the script can't access at least one of the keys mentioned in the command arguments"
            }
            Some(Denial::Channel(_)) => {
                "ERR The user executing the script can't publish to the channel mentioned in the command"
            }
            None if row.has(WRITE | MAY_WRITE) && !self.may_write => {
                "ERR Write commands are not allowed from read-only scripts."
            }
            None => return Ok(row),
        };
        if denial.is_some() {
            // For its entry in the ACL log.
            let _ = crate::acl::check(self.call.server, client, row, args);
        }
        self.call.server.stats.of(row).rejected.add(1);
        Err(refusal.into())
    }

    fn run(&mut self, words: &mut dyn Iterator<Item = &[u8]>) -> Result {
        let command = OwnedArgs::within(words, self.call.server.peers.client_max_bytes)?;
        let row = self.admit(command.args())?;
        if row.has(WRITE)
            && let Some(running) = &mut *self.call.server.scripts.running.lock()
        {
            running.has_written = true;
        }
        run_nested(self.call, Nesting::Script, row, command.args())
    }
}

impl Host for Runner<'_, '_> {
    fn command(&mut self, words: &mut dyn Iterator<Item = &[u8]>, protocol: Protocol) -> Option<&[u8]> {
        self.call.out.truncate(0);
        self.call.out.protocol = protocol;
        match self.run(words) {
            Err(error) if error.is_fatal() => self.fatal = Some(error),
            Err(error) => reply_error(self.call.server, self.call.out, &error),
            Ok(()) => {}
        }
        self.fatal.is_none().then(|| self.call.out.bytes())
    }

    fn permits(&mut self, words: &mut dyn Iterator<Item = &[u8]>) -> Option<bool> {
        let command = OwnedArgs::within(words, self.call.server.peers.client_max_bytes).ok()?;
        let row = table().find(command.args())?;
        Some(self.call.client.user.check(row, command.args()).is_ok())
    }

    fn log(&mut self, level: u8, message: &[u8]) {
        log(level, message);
    }

    fn keep_running(&mut self) -> bool {
        let (server, now) = (self.call.server, runtime().now());
        let threshold = server.setting(Id::BusyReplyThreshold) as u64;
        if !self.is_busy && threshold > 0 && now.since(self.started) >= Duration::from_millis(threshold) {
            self.is_busy = true;
            pavo_api::log!("a script has run for {threshold} ms; other clients get BUSY until it ends or is killed");
            set_busy(server, true);
        }
        runtime().yield_now();
        if server.is_stopping() {
            self.fatal = Some(pavo_store::Error::Closed.into());
        }
        self.fatal.is_none() && !server.scripts.running.lock().as_ref().is_some_and(|running| running.is_killed)
    }
}

fn set_busy(server: &Shared, is_busy: bool) {
    server.set_alert(alert::BUSY, is_busy);
    server.locks.set_refusing(is_busy);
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

/// Runs a script that `lua` has, and replies.
pub fn run(c: &mut Call, a: Args, lua: &mut Lua, script: Invocation, may_write: bool) -> Result {
    let (server, started) = (c.server, runtime().now());
    let running =
        Running { name: script.name.into(), passing: script.passing, started, has_written: false, is_killed: false };
    *server.scripts.running.lock() = Some(running);
    // The script's commands reply into a buffer of their own.
    let mut out = core::mem::replace(c.out, Reply::new(c.client.peer.clone()));
    let (backlog, db, start) = (core::mem::take(&mut c.client.backlog), c.client.db, out.bytes().len());
    let outer = core::mem::replace(&mut c.client.nesting, Nesting::Script);

    let mut runner = Runner { call: c, may_write, started, is_busy: false, fatal: None };
    let result = lua.run(script, &mut runner, &mut out);
    let Runner { is_busy, fatal, .. } = runner;

    *server.scripts.running.lock() = None;
    if is_busy {
        set_busy(server, false);
    }
    (*c.out, c.client.backlog, c.client.nesting) = (out, backlog, outer);
    c.client.select(db);
    match result {
        Err(Failure::Stopped) => return Err(fatal.unwrap_or(Failure::Stopped.into())),
        Err(Failure::Error(text)) => {
            c.out.truncate(start);
            c.out.error(text);
        }
        Ok(()) => {}
    }
    if let Some(text) = c.out.bytes()[start..].strip_prefix(b"-") {
        server.stats.count_error(&lossy(text));
        table().find(a).inspect(|row| server.stats.of(row).failed.add(1));
    }
    Ok(())
}
