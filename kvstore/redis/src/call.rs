//! What a handler runs in. [`transact`] is the life of one batch: lock, read and write, commit, tell others, unlock.

use crate::client::{Client, Nesting};
use crate::draft::Draft;
use crate::effects;
use crate::error::{Error, Result};
use crate::layout::Spaces;
use crate::limits::SCRATCH_KEPT_BYTES;
use crate::locks::{Entered, Mode, Plan};
use crate::server::Shared;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Acquire;
use pavo_api::{memory, runtime, turn};
use pavo_lua::Supervisor;
use pavo_resp::Reply;
use pavo_store::{Floor, Growth, Lsn, Record, Txn};

/// A command no longer than this finishes, though the server is stopping.
const STEPS_BEFORE_SHUTDOWN: u32 = 512;

pub const BUSY: Error =
    Error::text("BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.");

pub fn unix_millis() -> i64 {
    (runtime().unix_micros() / 1000) as i64
}

/// Belongs in the comparison of every sort whose length a client chooses.
#[inline]
pub fn pace_comparison(one: &[u8], other: &[u8]) {
    turn::spend(turn::STEP_WORK / 8 + one.len().min(other.len()) / 8);
}

/// For a command that touches no data.
pub struct Env<'a> {
    pub server: &'a Arc<Shared>,
    pub client: &'a mut Client,
    pub out: &'a mut Reply,
}

/// For a command that touches data: its keys are locked, and its writes are private until it succeeds.
pub struct Call<'a> {
    pub server: &'a Arc<Shared>,
    pub client: &'a mut Client,
    pub out: &'a mut Reply,
    pub txn: Txn<'a>,
    /// Whether the command only reads, so that its lookups count as hits and misses.
    pub is_reading: bool,
    /// The most that any write in the batch may add, once there has been one.
    pub growth: Option<Growth>,
    /// Where a collection keeps a draft that it is rebuilt in. It is dropped with the command.
    pub rebuild: Option<Box<Draft<'a>>>,
    /// Whether the batch will be committed.
    pub is_writing: bool,
    /// `None` if the caller holds the gate alone by other means.
    pub locks: Option<&'a Entered<'a>>,
    /// Of the script that this command is part of.
    pub supervisor: Option<Rc<dyn Supervisor + 'a>>,
    now: Option<i64>,
    steps: u32,
    random: u64,
    /// That of the innermost command that may be undone.
    floor: Floor,
}

impl Call<'_> {
    pub fn env(&mut self) -> Env<'_> {
        Env { server: self.server, client: self.client, out: self.out }
    }

    /// Whether no other command runs, so that any key may be touched.
    pub fn is_alone(&self) -> bool {
        self.locks.is_none_or(Entered::is_alone)
    }

    /// Milliseconds since 1970. It stands still for a command, a transaction or a script.
    #[inline]
    pub fn now(&mut self) -> i64 {
        *self.now.get_or_insert_with(unix_millis)
    }

    /// A number below `bound`, which is not zero. It is not fit for secrets.
    pub fn random(&mut self, bound: u64) -> u64 {
        if self.random == 0 {
            self.random = runtime().random_u64();
        }
        self.random = self.random.wrapping_add(0xa076_1d64_78bd_642f);
        let wide = u128::from(self.random) * u128::from(self.random ^ 0xe703_7ed1_a0b4_28db);
        ((u128::from((wide >> 64) as u64 ^ wide as u64) * u128::from(bound)) >> 64) as u64
    }

    /// A script's supervisor gives its own reason in place of the command's.
    #[cold]
    fn must_stop(&self) -> bool {
        self.server.is_stopping() || self.supervisor.as_ref().is_some_and(|supervisor| !supervisor.keep_running())
    }

    /// Belongs in every loop whose length a client chooses.
    #[inline]
    pub fn pace(&mut self) -> Result {
        turn::step();
        self.steps = self.steps.wrapping_add(1);
        if self.steps.is_multiple_of(STEPS_BEFORE_SHUTDOWN) && self.must_stop() {
            return Err(pavo_store::Error::Closed.into());
        }
        if self.out.overflowed() { Err(Error::Memory) } else { Ok(memory::check()?) }
    }

    /// Fails unless the client may have so many more bytes. It belongs before a long block whose size a client chose.
    pub fn charge(&mut self, bytes: usize) -> Result {
        Ok(memory::afford(bytes)?)
    }

    /// An empty vector with room for `len` items, if the client may have that.
    pub fn buffer<T>(&mut self, len: usize) -> Result<Vec<T>> {
        self.charge(len.saturating_mul(size_of::<T>()))?;
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(len).map_err(|_| Error::Memory)?;
        Ok(buffer)
    }

    pub fn body(&self, record: &Record) -> Result<Vec<u8>> {
        let mut body = Vec::with_capacity(record.body_len());
        self.txn.read(record, 0..record.body_len(), &mut body)?;
        Ok(body)
    }

    /// Replies with a record's body, copied once.
    #[inline(always)]
    pub fn reply_body(&mut self, record: &Record) -> Result {
        let len = record.body_len();
        self.out.bulk_header(len);
        self.out.raw_with(len, |bytes| self.txn.read(record, 0..len, bytes))?;
        self.out.raw(b"\r\n");
        Ok(())
    }

    /// Runs one command of a transaction or a script. If it fails, what it wrote and replied is undone.
    pub(crate) fn nested(&mut self, body: impl FnOnce(&mut Self) -> Result) -> Result {
        let savepoint = self.txn.savepoint();
        let outer = core::mem::replace(&mut self.floor, savepoint.floor());
        let (replied, effects) = (self.out.bytes().len(), self.client.effects.len());
        let fed = self.client.feed.as_ref().map(|feed| feed.mark());
        let result = body(self).and_then(|()| if self.out.overflowed() { Err(Error::Memory) } else { Ok(()) });
        self.rebuild = None;
        if result.is_err() {
            self.txn.restore(savepoint);
            self.client.feed.iter_mut().for_each(|feed| feed.rewind(fed.unwrap_or_default()));
            self.client.effects.truncate(effects);
            self.client.backlog.cut(self.out, replied);
        }
        self.floor = outer;
        self.forget_replaced();
        result
    }

    /// Lets a command that only reads, and has not yet, see all keys as they are at one moment while others write on.
    /// It is for long commands, being dearer than a short time alone.
    #[cold]
    pub fn fix_view(&mut self) -> Result {
        if !self.is_alone() {
            self.is_writing = false;
            self.txn.fix_view()?.then_some(()).ok_or(Error::NeedsGate)?;
        }
        Ok(())
    }

    /// Frees the writes that the batch has replaced. No entry or record from before may be used afterwards.
    #[inline]
    pub fn forget_replaced(&mut self) {
        self.txn.compact(self.floor);
    }
}

/// Runs `body` as one batch under the locks of `plan`. Nothing is durable yet when it returns: the reply must wait for
/// `client.seen`.
#[inline(always)]
pub fn transact(env: &mut Env, plan: &mut Plan, body: impl FnOnce(&mut Call) -> Result) -> Result {
    let is_writing = plan.keys == Mode::Alone;
    loop {
        let Some(locks) = env.server.locks.enter(plan, env.client.is_internal) else { return Err(BUSY) };
        if !is_writing || !env.server.holds_back(env.client) {
            return run_batch(env, Some(&locks), is_writing, body);
        }
        drop(locks);
        env.server.wait_out_pause(true);
        env.client.clock = runtime().now();
    }
}

/// As [`transact`], for a caller that holds the gate alone already, or works where nobody else can.
pub fn unlocked(env: &mut Env, keys: Mode, body: impl FnOnce(&mut Call) -> Result) -> Result {
    run_batch(env, None, keys == Mode::Alone, body)
}

#[inline(always)]
fn run_batch(
    env: &mut Env,
    locks: Option<&Entered>,
    is_writing: bool,
    body: impl FnOnce(&mut Call) -> Result,
) -> Result {
    let server = env.server;
    let (txn, now) = match env.client.snapshot {
        None => (server.store.begin(), None),
        Some(_) => begin_in_snapshot(server, env.client)?,
    };
    let mut call = Call {
        server,
        client: env.client,
        out: env.out,
        txn,
        is_reading: false,
        growth: None,
        rebuild: None,
        is_writing,
        locks,
        supervisor: None,
        now,
        steps: 0,
        random: 0,
        floor: Floor::default(),
    };
    let mut result = body(&mut call);
    let Call { client, out, mut txn, growth, rebuild, is_writing, .. } = call;
    drop(rebuild);
    if out.overflowed() && result.is_ok() {
        result = Err(Error::Memory);
    }
    // A flush is seen without reading any record that it wrote.
    let mut lsn = txn.seen().max(Lsn(server.spaces_lsn.load(Acquire)));
    if is_writing && result.is_ok() {
        txn.set_growth(growth.unwrap_or(Growth::Frees));
        let committed = match client.feed.take() {
            None => txn.commit().map_err(Error::from),
            Some(feed) => feed.commit(server, client, txn),
        };
        result = committed.map(|committed| lsn = lsn.max(committed));
    } else {
        client.feed = None;
        drop(txn);
    }
    client.seen = client.seen.max(lsn);
    if !client.effects.is_empty() {
        effects::settle(server, client, result.is_ok());
    }
    if client.spaces.is_some() || client.key.capacity() > SCRATCH_KEPT_BYTES {
        (client.spaces, client.key) = (None, Vec::new());
    }
    client.nesting = Nesting::None;
    result
}

#[cold]
fn begin_in_snapshot<'a>(server: &'a Shared, client: &mut Client) -> Result<(Txn<'a>, Option<i64>)> {
    let snapshot = client.snapshot.as_ref().expect("the caller checked");
    let mut txn = server.store.begin_snapshot(&snapshot.name)?;
    let now = snapshot.created_millis;
    client.spaces = Some(Box::new(Spaces::load(&mut txn)?));
    Ok((txn, Some(now)))
}
