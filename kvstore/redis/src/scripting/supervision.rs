//! Supervises scripts: when they make the server busy, how they are killed, and what memory they may take.
//!
//! What an interpreter grows by is charged to its client before it is taken. Beyond a little for each, the running
//! scripts also draw on one share of memory. A script that finds it used up waits to be the one large script, which
//! needs no share. So scripts that would each fit alone take turns instead of failing, and one always makes progress.

use crate::clients::Peer;
use crate::execute::{BUSY, Batch, Env, Shared, alert};
use crate::interpreters::{Interpreter, Running};
use crate::locks::{Guard, LockId, Mode};
use crate::prelude::*;
use alloc::rc::Rc;
use alloc::sync::Arc;
use core::cell::{Cell, OnceCell};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::{Instant, cores, runtime, turn};
use pavo_data::db::Interrupt;
use pavo_lua::{Passing, Supervisor};
use pavo_resp::Allowance;

const KILLED: Error = Error::text("ERR Script killed by user with SCRIPT KILL...");
const UNKILLABLE: Error = Error::text(
    "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait the script \
     termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
);
/// Memory is charged ahead by an eighth, within these bounds.
const AHEAD_MIN_BYTES: usize = 8 << 10;
const AHEAD_MAX_BYTES: usize = 256 << 10;
/// Some steps take far longer than others, so a script's turn is also used up by time.
const NANOS_PER_WORK: u64 = 8;
/// Longer than one library may take to load.
const CHANGE_GRACE_MS: u64 = 1000;

pub fn kill(env: &mut Env, passing: Passing) -> Result {
    let slowest = env.server.scripts.roster.slowest();
    let is_killable = |script: &&Arc<Running>| script.passing == passing && !script.has_written.load(Relaxed);
    if slowest.iter().filter(is_killable).inspect(|script| script.is_killed.store(true, Relaxed)).count() > 0 {
        env.out.ok();
        return Ok(());
    }
    let other = if passing == Passing::Globals { "FUNCTION" } else { "SCRIPT" };
    Err(match slowest.iter().all(|script| script.has_written.load(Relaxed)) {
        _ if slowest.is_empty() => "NOTBUSY No scripts in execution right now.".into(),
        true => UNKILLABLE,
        false => {
            format!("BUSY Redis is busy running a script. You can only call {other} KILL or SHUTDOWN NOSAVE.").into()
        }
    })
}

/// A script that is alone holds others up for all the time that passes, and any other only while it runs.
fn own_clock(is_alone: bool) -> Option<Instant> {
    if is_alone { Some(runtime().now()) } else { runtime().fiber_clock() }
}

/// One command's use of an interpreter.
pub struct Supervision<'a> {
    server: &'a Shared,
    peer: Arc<Peer>,
    is_patient: bool,
    pub running: Arc<Running>,
    is_alone: bool,
    last_look: Cell<Instant>,
    /// How long it has run. Where fibers have no clocks of their own, scripts divide the time among them.
    ran: Cell<Duration>,
    /// When it is stopped, by that measure.
    deadline: Cell<Option<Duration>>,
    /// Why it was stopped.
    verdict: OnceCell<Error>,
    /// What the interpreter came with, which counts as kept.
    kept_bytes: usize,
    charged_bytes: Cell<usize>,
    shared_bytes: Cell<usize>,
    large: OnceCell<Guard<'a>>,
}

impl<'a> Supervision<'a> {
    pub fn begin(c: &Batch<'a>, passing: Passing, kept_bytes: usize) -> Self {
        let (started, roster, is_patient) = (runtime().now(), &c.server.scripts.roster, c.client.is_internal);
        let running = Arc::new(Running {
            passing,
            started,
            function: spin::Once::new(),
            is_busy: AtomicBool::new(false),
            // A replica must apply whatever its primary did.
            has_written: AtomicBool::new(c.client.follows_primary),
            is_change: AtomicBool::new(false),
            is_killed: AtomicBool::new(false),
        });
        roster.running.lock().insert(c.client.peer.id, running.clone());
        roster.active.fetch_add(1, Relaxed);
        Self {
            server: c.server,
            peer: c.client.peer.clone(),
            is_patient,
            running,
            is_alone: c.is_alone(),
            last_look: Cell::new(own_clock(c.is_alone()).unwrap_or(started)),
            ran: Cell::default(),
            deadline: Cell::default(),
            verdict: OnceCell::new(),
            kept_bytes,
            charged_bytes: Cell::new(0),
            shared_bytes: Cell::new(0),
            large: OnceCell::new(),
        }
    }

    /// Ends the script at its next pause. The first reason stays.
    pub fn stop(&self, reason: Error) {
        let _ = self.verdict.set(reason);
    }

    /// Fails if the script was stopped.
    pub fn check(&self) -> Result {
        self.verdict.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs `body`, and stops it after `span`. That leaves no verdict, so the command may go on.
    pub fn within<T>(&self, span: Duration, body: impl FnOnce() -> T) -> T {
        self.deadline.set(Some(self.ran.get() + span));
        let result = body();
        self.deadline.take();
        result
    }

    fn set_busy(&self, is_busy: bool) {
        self.running.is_busy.store(is_busy, Relaxed);
        let mut busy = self.server.scripts.roster.busy.lock();
        *busy = if is_busy { *busy + 1 } else { *busy - 1 };
        self.server.set_alert(alert::BUSY, *busy > 0);
        drop(busy);
        self.server.locks.set_refusing(is_busy);
    }

    /// Makes its part of the share at least `bytes`, or becomes the large script.
    fn take_share(&self, bytes: usize) -> bool {
        let (scripts, more) = (&self.server.scripts, bytes.saturating_sub(self.shared_bytes.get()));
        let within =
            |all: usize| all.checked_add(more).filter(|&all| all <= scripts.part(limits::SCRIPTS_SHARE_DIVISOR));
        if more == 0 || self.large.get().is_some() {
            return true;
        } else if scripts.roster.shared_bytes.fetch_update(Relaxed, Relaxed, within).is_ok() {
            self.shared_bytes.set(bytes);
            return true;
        }
        let is_patient = self.is_patient || self.running.is_busy.load(Relaxed);
        scripts.roster.active.fetch_sub(1, Relaxed);
        let large = self.server.locks.hold_unless_refused(LockId::LARGE_SCRIPT, Mode::Alone, is_patient);
        scripts.roster.active.fetch_add(1, Relaxed);
        self.last_look.set(own_clock(self.is_alone).unwrap_or_else(|| runtime().now()));
        let Some(large) = large else {
            self.stop(BUSY);
            return false;
        };
        scripts.roster.shared_bytes.fetch_sub(self.shared_bytes.take(), Relaxed);
        self.large.set(large).is_ok()
    }
}

impl Supervisor for Supervision<'_> {
    fn keep_running(&self) -> bool {
        let (server, own) = (self.server, own_clock(self.is_alone));
        let now = own.unwrap_or_else(|| runtime().now());
        let nanos = now.0.saturating_sub(self.last_look.replace(now).0);
        let on_this_core = || server.scripts.roster.active.load(Relaxed).div_ceil(cores::count()).max(1);
        let sharing = if own.is_some() { 1 } else { on_this_core() };
        self.ran.set(self.ran.get() + Duration::from_nanos(nanos / sharing as u64));
        let threshold = match server.setting(Id::BusyReplyThreshold) as u64 {
            set @ 1.. if self.running.is_change.load(Relaxed) => set.max(CHANGE_GRACE_MS),
            set => set,
        };
        if threshold > 0 && self.ran.get() >= Duration::from_millis(threshold) && !self.running.is_busy.load(Relaxed) {
            pavo_api::log!("a script has run for {threshold} ms; other clients get BUSY until it ends or is killed");
            self.set_busy(true);
        }
        // The time may have been other fibers', so it never uses up a whole turn by itself.
        turn::spend(((nanos / NANOS_PER_WORK) as usize).min(turn::TURN_WORK / 2));
        if server.is_stopping() {
            self.stop(pavo_store::Error::Closed.into());
        } else if self.running.is_killed.load(Relaxed) {
            self.stop(KILLED);
        }
        self.verdict.get().is_none() && self.deadline.get().is_none_or(|deadline| self.ran.get() < deadline)
    }

    fn allow(&self, bytes: usize) -> Option<usize> {
        let growth = bytes.saturating_sub(self.kept_bytes);
        if growth > self.charged_bytes.get() {
            let wanted = growth + (growth / 8).clamp(AHEAD_MIN_BYTES, AHEAD_MAX_BYTES);
            let is_granted = self.verdict.get().is_none()
                && self.take_share(wanted.saturating_sub(limits::SCRIPT_OWN_BYTES))
                && self.peer.take(wanted - self.charged_bytes.get());
            if !is_granted {
                // As an error in Lua, it would leave the script half done because of what other clients hold.
                self.stop(Error::Memory);
            }
            self.charged_bytes.set(is_granted.then_some(wanted)?);
        }
        Some(self.kept_bytes + self.charged_bytes.get())
    }
}

impl Drop for Supervision<'_> {
    fn drop(&mut self) {
        let roster = &self.server.scripts.roster;
        roster.running.lock().remove(&self.peer.id);
        roster.active.fetch_sub(1, Relaxed);
        if self.running.is_busy.load(Relaxed) {
            self.set_busy(false);
        }
        if self.shared_bytes.get() > 0 {
            roster.shared_bytes.fetch_sub(self.shared_bytes.get(), Relaxed);
        }
        self.peer.give_back(self.charged_bytes.get());
    }
}

impl Interrupt for Supervision<'_> {
    fn keep_running(&self) -> bool {
        Supervisor::keep_running(self)
    }
}

/// Lends `body` an interpreter, and supervises it meanwhile.
pub fn with_interpreter<'a, T>(
    c: &mut Batch<'a>,
    passing: Passing,
    body: impl FnOnce(&mut Batch<'a>, &mut Interpreter, &Supervision<'a>) -> Result<T>,
) -> Result<T> {
    let mut interpreter = c.server.scripts.lend(passing);
    let supervision = Rc::new(Supervision::begin(c, passing, interpreter.kept_bytes));
    c.db.interrupt = Some(supervision.clone());
    let result = body(c, &mut interpreter, &supervision);
    c.db.interrupt = None;
    // A script that is stopped may fail in any way, and the reason for stopping it is the one to give.
    let result = result.map_err(|error| supervision.check().err().unwrap_or(error));
    interpreter.lua.tidy(&*supervision);
    c.server.scripts.take_back(interpreter);
    result
}
