//! The list of what a repair, or an export that skips damage, has given up.

use crate::codec::Keyspace;
use crate::prelude::*;
use alloc::collections::BTreeSet;
use core::fmt::Display;
use pavo_api::log;
use pavo_store::{Gap, LogLoss};

const LOGGED_MAX_LINES: usize = 100;

pub struct RepairReport {
    lines: BTreeSet<String>,
    room_bytes: usize,
    /// Lines that there was no room for.
    unlisted: u64,
}

fn quoted(name: &[u8]) -> String {
    let more = if name.len() > limits::REPORTED_NAME_MAX_BYTES { "..." } else { "" };
    format!("\"{}\"{more}", name[..name.len().min(limits::REPORTED_NAME_MAX_BYTES)].escape_ascii())
}

impl RepairReport {
    pub fn new(dataset: &Dataset) -> Self {
        Self { lines: BTreeSet::new(), room_bytes: dataset.store.batch_max_bytes() / 2, unlisted: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.lines.iter().cloned().chain((self.unlisted > 0).then(|| format!("and {} more", self.unlisted)))
    }

    pub(crate) fn add(&mut self, line: impl Display) {
        let line = line.to_string();
        match self.room_bytes.checked_sub(line.len() + 2 * size_of::<String>()) {
            Some(left) if self.lines.insert(line) => self.room_bytes = left,
            Some(_) => {}
            None => self.unlisted += 1,
        }
    }

    pub(crate) fn key(&mut self, database: usize, name: &[u8], fate: impl Display) {
        self.add(format_args!("db {database}, key {}: {fate}", quoted(name)));
    }

    /// Any other record of the store is passed over.
    pub(super) fn stored_key(&mut self, dataset: &Dataset, key: &[u8], fate: &str) {
        if let Some(database) =
            (0..limits::DATABASES).find(|&database| key.starts_with(&dataset.keyspace(database).prefix()))
        {
            self.key(database, dataset.keyspace(database).name_in(key), fate);
        }
    }

    /// For a gap among the keys of `space`. Their names went with the block.
    pub(crate) fn gap(&mut self, database: usize, space: Keyspace, gap: &Gap) {
        let name = |bound: Option<&[u8]>, otherwise: &str| {
            bound.filter(|it| it.starts_with(&space.prefix())).map_or(otherwise.into(), |it| quoted(space.name_in(it)))
        };
        let (from, to) = (name(Some(gap.lower()), "the first"), name(gap.upper(), "the end"));
        self.add(format_args!(
            "db {database}, from {from} up to {to}: the keys that were in block {} are lost",
            gap.page()
        ));
    }

    pub(super) fn snapshot(&mut self, name: &[u8]) {
        self.add(format_args!("snapshot {}: kept, but its damaged parts give errors", quoted(name)));
    }

    pub(super) fn log_loss(&mut self, LogLoss { page, batches }: LogLoss) {
        let keys = "keys that they changed are as they were before them, unless a later write replaced them";
        self.add(format_args!("log, from block {page}: {batches} or more batches of writes are lost; {keys}"));
    }

    pub(super) fn log(&self) {
        self.lines().take(LOGGED_MAX_LINES).for_each(|line| log!("repair: {line}"));
        if let more @ 1.. = self.lines.len().saturating_sub(LOGGED_MAX_LINES) as u64 + self.unlisted {
            log!("repair: and {more} more");
        }
    }
}
