//! The snapshots in which a replica keeps what a full sync would have destroyed. [`super::threat`] says when.
//!
//! - A note lists them by name and time, so a user's snapshot is never taken for one.
//! - There are at most [`KEPT_MAX`]. The oldest stays, since the later ones may hold only what was left after it.
//! - One from a sync that left most of the keys gives way when the volume is full. No other is dropped for room.
//! - Functions are in no snapshot, so each of these has a copy of them under an id that nothing names.
//!
//! ```text
//! note, a line for each:   name | created | keys | the primary's keys | id of the functions     (text, with spaces between)
//! 'e' | id | number: u32   head: 1 if it starts a library    body: up to 64 KiB of a library's code
//! ```

use crate::execute::Shared;
use crate::prelude::*;
use alloc::sync::Arc;
use core::fmt::Display;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::log;
use pavo_data::codec::{Garbage, element_key, prefix_end};
use pavo_data::db::{StagedId, unix_millis};
use pavo_store::{Direction, Growth};

const NOTE: &str = "kept";
const PREFIX: &str = "before-sync-";
const KEPT_MAX: usize = 4;
const PIECE_BYTES: usize = 64 << 10;

/// How many keys there are before a sync, and after it.
#[derive(Clone, Copy)]
pub struct Counts {
    pub ours: u64,
    pub theirs: u64,
}

impl Counts {
    /// Whether the primary seems to have lost its data.
    pub fn is_grave(self) -> bool {
        self.theirs.saturating_mul(2) < self.ours
    }
}

struct Kept {
    name: String,
    created_unix_micros: u64,
    counts: Counts,
    libraries: u64,
}

impl Kept {
    fn decode(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let name = words.next()?.into();
        let mut number = || words.next()?.parse().ok();
        Some(Self {
            name,
            created_unix_micros: number()?,
            counts: Counts { ours: number()?, theirs: number()? },
            libraries: number()?,
        })
    }

    fn encode(&self) -> String {
        let Self { name, created_unix_micros, counts: Counts { ours, theirs }, libraries } = self;
        format!("{name} {created_unix_micros} {ours} {theirs} {libraries}\n")
    }

    fn drop_it(&self, server: &Shared, why: &str) -> Result {
        server.store.drop_snapshot(self.name.as_bytes())?;
        log!("the snapshot {}, of {} keys from before a full sync, is dropped: {why}", self.name, self.counts.ours);
        Ok(())
    }
}

/// Those that are still there, oldest first.
fn list(server: &Shared) -> Vec<Kept> {
    let Some(note) = server.store.note(NOTE) else { return Vec::new() };
    let snapshots = server.store.snapshots();
    let is_there = |kept: &Kept| {
        snapshots.iter().any(|it| it.name == kept.name.as_bytes() && it.created_unix_micros == kept.created_unix_micros)
    };
    String::from_utf8_lossy(&note).lines().filter_map(Kept::decode).filter(is_there).collect()
}

/// The sweeper deletes the copy from the live data once the id is dropped.
fn copy_libraries(server: &Arc<Shared>) -> Result<StagedId> {
    let (staged, mut txn, mut number) = (StagedId::new(&server.data), server.store.begin(), 0u32);
    // It must work on a full volume, and is small.
    txn.set_growth(Growth::Frees);
    txn.put(&Garbage::note_key(staged.id), &Garbage::Value(staged.id).encode(), &[])?;
    for code in pavo_data::db::libraries::load(&server.store)? {
        for (index, piece) in code.chunks(PIECE_BYTES).enumerate() {
            txn.put(&element_key(staged.id, &[&number.to_be_bytes()]), &[u8::from(index == 0)], piece)?;
            number += 1;
        }
    }
    txn.commit()?;
    Ok(staged)
}

/// The code of the libraries from when the snapshot was taken, if it is one of these.
pub fn libraries(server: &Shared, name: &[u8]) -> Result<Option<Vec<Vec<u8>>>> {
    let Some(kept) = list(server).into_iter().find(|kept| kept.name.as_bytes() == name) else { return Ok(None) };
    let (mut txn, prefix) = (server.store.begin_snapshot(name)?, element_key(kept.libraries, &[]));
    let (mut pieces, mut libraries) = (txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward), Vec::new());
    while let Some(piece) = txn.next(&mut pieces)? {
        libraries.extend((piece.head() == [1]).then(Vec::new));
        txn.read(&piece, 0..piece.body_len(), libraries.last_mut().ok_or(Error::damaged("the kept functions"))?)?;
    }
    Ok(Some(libraries))
}

/// Takes one of the data as it is now.
pub fn take(server: &Arc<Shared>, counts: Counts) -> Result {
    let mut all = list(server);
    let has_no_slot = server.store.snapshots().len() >= pavo_store::limits::SNAPSHOTS_MAX;
    let worth = |kept: &Kept| (kept.counts.is_grave(), kept.counts.ours);
    if let Some(least) = (1..all.len()).min_by_key(|&index| worth(&all[index]))
        && (all.len() >= KEPT_MAX || has_no_slot && worth(&all[least]) <= (counts.is_grave(), counts.ours))
    {
        all.remove(least).drop_it(server, "a newer one needs its place")?;
    }
    let (copy, mut number) = (copy_libraries(server)?, unix_millis() / 1000);
    let name = loop {
        let name = format!("{PREFIX}{number}");
        match server.create_snapshot(name.as_bytes()) {
            Err(Error::Store(pavo_store::Error::SnapshotExists)) => number += 1,
            result => break result.map(|()| name)?,
        }
    };
    log!(
        "a full sync is replacing this replica's {} keys with {} of another history; the snapshot {name} keeps the old data",
        counts.ours,
        counts.theirs
    );
    let found = server.store.snapshots().into_iter().find(|it| it.name == name.as_bytes());
    all.extend(found.map(|it| Kept { name, created_unix_micros: it.created_unix_micros, counts, libraries: copy.id }));
    let note: String = all.iter().map(Kept::encode).collect();
    // Without the note it is a snapshot like any other, and the data is as safe.
    if let Err(error) = server.store.set_note(NOTE, Some(note.as_bytes())) {
        log!("that snapshot will not be shown in INFO, nor bring the functions back: {error}");
    }
    Ok(())
}

/// Drops the newest that may go for lack of room. Says whether there was one.
pub fn give_way(server: &Shared) -> bool {
    let spare = list(server).into_iter().rfind(|kept| !kept.counts.is_grave());
    spare.is_some_and(|kept| kept.drop_it(server, "the primary's data needs the room").is_ok())
}

/// For `INFO replication`.
pub fn describe(server: &Shared, put: &mut dyn FnMut(&str, &dyn Display)) {
    let all = list(server);
    put("sync_snapshots", &all.len());
    for (number, Kept { name, counts, .. }) in all.iter().enumerate() {
        let text = format!("name={name},keys={},primary_keys={}", counts.ours, counts.theirs);
        put(&format!("sync_snapshot{number}"), &text);
    }
    put("sync_unkept_keys", &server.replication.unkept_keys.load(Relaxed));
}
