//! `DUMP` and `RESTORE`.

use super::prelude::*;
use super::restate;
use crate::history::Argument;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use pavo_api::runtime;
use pavo_data::limits::READ_AHEAD_CHUNKS;
use pavo_data::rdb::Dialect;
use pavo_data::rdb::input::{Input, Pull};
use pavo_data::rdb::load::load_payload;
use pavo_data::rdb::payload::{self, Restored};
use pavo_store::Held;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data(("dump", "2.6.0", 2), READ, READS, dump,
        "key", "Gets a key's value in the form that `RESTORE` takes."),
    Command::data(("restore", "2.6.0", -4), WRITE | DANGEROUS, OVERWRITES, restore,
        "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]",
        "Makes a key from what `DUMP` gave, here or in Redis. The last two options do nothing.")
        .stated().payload_at(3).cut(|_| Some(Cut::Payload { at: 3 })),
    Command::data(("restore-asking", "3.0.0", -4), WRITE | DANGEROUS | ASKS, OVERWRITES, restore,
        "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]",
        "`RESTORE` into a slot that is being imported, as `MIGRATE` sends it in a cluster.")
        .stated().payload_at(3).cut(|_| Some(Cut::Payload { at: 3 })),
];

fn dump(c: &mut Call, a: Args) -> Result {
    let (entry, dialect) = (c.db.find(&a[1])?, Dialect::configured(c.db.dataset()));
    let payload =
        entry.map(|entry| payload::of_value(c.db, &entry, dialect.meeting(entry.head().need()))).transpose()?;
    c.out.bulk_or_null(payload);
    Ok(())
}

fn restore(c: &mut Call, a: Args) -> Result {
    let (mut options, mut replaces, mut is_absolute) = (a.options(4), false, false);
    let (mut has_idle_time, mut has_frequency) = (false, false);
    while let Some(option) = options.next() {
        match &*option {
            "replace" => replaces = true,
            "absttl" => is_absolute = true,
            "idletime" if !has_frequency => {
                u64::try_from(options.int()?).map_err(|_| "ERR Invalid IDLETIME value, must be >= 0")?;
                has_idle_time = true;
            }
            "freq" if !has_idle_time => {
                u8::try_from(options.int()?).map_err(|_| "ERR Invalid FREQ value, must be >= 0 and <= 255")?;
                has_frequency = true;
            }
            _ => return Err(SYNTAX),
        }
    }
    let key = a.at(1);
    if c.db.find(key)?.is_some() && !replaces && !c.db.follows_primary() {
        return Err("BUSYKEY Target key name already exists.".into());
    }
    let deadline = match a.int(2)? {
        ..0 => return Err("ERR Invalid TTL value, must be >= 0".into()),
        0 => None,
        millis => Some(if is_absolute { millis } else { millis.saturating_add(c.db.now()) }),
    };
    let (held, mut copy) = (c.held_argument(3)?, Vec::new());
    if let Some(chunks) = &held {
        let len: usize = chunks.iter().map(|chunk| chunk.len()).sum();
        if len as u64 > runtime().stats().memory_bytes / limits::PAYLOAD_MEMORY_DIVISOR {
            return restore_large(c, key, deadline, chunks);
        }
        copy = c.db.buffer(len)?;
        chunks.iter().try_for_each(|chunk| c.db.pace().and_then(|()| Ok(chunk.read(0..chunk.len(), &mut copy)?)))?;
    }
    let given = if held.is_some() { &copy } else { &a[3] };
    match payload::restore(c.db, key, deadline, given)? {
        Restored::Stored => c.changed(event::GENERIC, "restore", key),
        Restored::Expired(true) => c.changed(event::GENERIC, "del", key),
        Restored::Expired(false) => {}
    }
    c.out.ok();
    restate::restored(c, key, given)
}

/// The chunks of a payload that are left, and the part of one that has been read from the volume.
struct Chunks<'a>(&'a [Arc<Held>], VecDeque<u8>);

impl Pull for Chunks<'_> {
    fn pull(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.1.is_empty()
            && let Some(chunk) = self.0.split_off_first()
        {
            self.0.get(READ_AHEAD_CHUNKS).inspect(|later| later.prefetch());
            let mut bytes = Vec::new();
            chunk.read(0..chunk.len(), &mut bytes)?;
            self.1 = bytes.into();
        }
        let len = buffer.len().min(self.1.len());
        buffer[..len].copy_from_slice(&self.1.make_contiguous()[..len]);
        self.1.drain(..len);
        Ok(len)
    }
}

/// For a payload that memory should not hold. Replicas get it as it came.
fn restore_large(c: &mut Call, key: &[u8], deadline: Option<i64>, chunks: &[Arc<Held>]) -> Result {
    load_payload(c.db, key, &mut Input::new(Chunks(chunks, VecDeque::new())))?;
    if let Some(entry) = c.db.entry(key)?.filter(|_| deadline.is_some()) {
        c.db.set_deadline(key, &entry, deadline)?;
    }
    c.changed(event::GENERIC, "restore", key);
    c.out.ok();
    let (deadline, payload) = (Number(deadline.unwrap_or(0)), Argument::Chunks(chunks));
    c.propagate(&[Bytes(b"RESTORE"), Bytes(key), deadline, payload, Bytes(b"REPLACE"), Bytes(b"ABSTTL")])
}
