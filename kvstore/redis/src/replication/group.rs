//! Receives a group: the commands of a primary's stream that are applied together. It ends outside a transaction.
//!
//! A group is kept as the bytes that came, which is also what this replica's own replicas get. What memory should not hold
//! goes to the volume as it arrives. So no lock is held while the primary is awaited, and a group may have any size.

use super::offload::Offloader;
use super::replica::Primary;
use super::socket::Lines;
use crate::clients::{Charge, Peer};
use crate::execute::Shared;
use crate::history::{OFFLOADED_TOGETHER, PART_MAX_BYTES, Part};
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use crate::protocol::Word;
use crate::table::{Row, table};
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use pavo_data::db::Upload;
use pavo_data::limits::STEP_BYTES;
use pavo_data::rdb::input::Input;

/// About what an argument takes in memory and in a batch, besides its bytes.
pub const ARGUMENT_WEIGHT_BYTES: usize = 64;
/// What a part takes in memory once it is on the volume.
const PART_BYTES: usize = 128;
const CHARGE_STEP_BYTES: usize = 48 << 10;

#[derive(Default)]
pub struct Group {
    pub parts: Vec<Part>,
    /// Of the arguments that [`is_uploaded`], in order. `parts` has their bytes too.
    pub uploads: VecDeque<Upload>,
    pub asks_for_acknowledgement: bool,
    /// Whether it is too large for one batch.
    pub is_large: bool,
    /// The size of its arguments but for the uploads.
    weight_bytes: usize,
    /// The parts before this one are on the volume.
    offloaded: usize,
    memory_bytes: usize,
    charged_bytes: usize,
    charges: Vec<Charge>,
}

/// Whether an argument goes to the volume as the string that it is to be.
pub fn is_uploaded<'r>(row: impl FnOnce() -> Option<&'r Row>, index: usize, len: usize) -> bool {
    len > limits::BUFFERED_VALUE_MAX_BYTES && row().is_some_and(|row| row.uploads(index))
}

struct Receiver<'r, 'p> {
    server: &'r Arc<Shared>,
    peer: &'r Arc<Peer>,
    input: &'r mut Input<Primary<'p>>,
    group: Group,
    /// What the stream has selected.
    database: usize,
}

impl Group {
    fn append(&mut self, bytes: &[u8]) {
        self.memory_bytes += bytes.len();
        crate::history::append(&mut self.parts, bytes);
    }
}

impl Receiver<'_, '_> {
    /// Moves a large group's bytes to the volume, and pays for what stays.
    fn settle(&mut self) -> Result {
        let group = &mut self.group;
        group.is_large = group.weight_bytes > self.server.store.batch_max_bytes() / 2;
        while group.is_large && group.parts.len() - group.offloaded > OFFLOADED_TOGETHER {
            let run = &mut group.parts[group.offloaded..][..OFFLOADED_TOGETHER];
            let stored = Offloader::Link.store(self.server, run.iter().filter_map(Part::in_memory))?;
            for (part, stored) in run.iter_mut().filter(|part| part.in_memory().is_some()).zip(stored) {
                group.memory_bytes -= core::mem::replace(part, stored).len();
            }
            group.offloaded += OFFLOADED_TOGETHER;
        }
        let uncharged = (group.memory_bytes + group.parts.len() * PART_BYTES).saturating_sub(group.charged_bytes);
        if uncharged > CHARGE_STEP_BYTES {
            group.charges.push(Charge::new(self.peer, uncharged)?);
            group.charged_bytes += uncharged;
        }
        Ok(())
    }

    /// A line such as `*3` or `$14`.
    fn header(&mut self, kind: u8) -> Result<usize> {
        let count = self.input.number(kind)?;
        [&[kind], &*Digits::new(count as i64), b"\r\n"].iter().for_each(|bytes| self.group.append(bytes));
        Ok(count)
    }

    fn upload(&mut self, len: usize) -> Result {
        let mut upload = Upload::new(&self.server.data, Ok(()));
        for start in (0..len).step_by(STEP_BYTES) {
            self.server.write_upload(&mut upload, self.input.bytes(STEP_BYTES.min(len - start))?);
            let upkeep = self.server.locks.hold(LockId::UPKEEP, Mode::Shared);
            let chunks = upload.hold_from(&self.server.data, start)?;
            drop(upkeep);
            self.group.parts.extend(chunks.into_iter().map(Part::held));
            self.settle()?;
        }
        self.group.uploads.push_back(upload);
        Ok(())
    }

    /// Shows `look` the start of the argument, unless that is empty or is uploaded.
    fn argument(&mut self, row: Option<&Row>, index: usize, mut look: impl FnMut(&[u8])) -> Result {
        let len = self.header(b'$')?;
        self.group.weight_bytes += ARGUMENT_WEIGHT_BYTES;
        if is_uploaded(|| row, index, len) {
            self.upload(len)?;
        } else {
            for start in (0..len).step_by(PART_MAX_BYTES) {
                let bytes = self.input.bytes(PART_MAX_BYTES.min(len - start))?;
                if start == 0 {
                    look(bytes);
                }
                self.group.weight_bytes += bytes.len();
                self.group.append(bytes);
                self.settle()?;
            }
        }
        if self.input.bytes(2)? != b"\r\n" {
            return Err("ERR an argument in the stream is longer than it says".into());
        }
        self.group.append(b"\r\n");
        self.settle()
    }

    /// Gives the command's name. One that Pavo lacks is refused here, before any of its transaction is applied.
    fn command(&mut self) -> Result<Word> {
        let count = self.header(b'*')?;
        if count == 0 {
            return Err("ERR the stream has an empty command".into());
        }
        let (mut name, mut row, mut refused) = (Word::new(b""), None, Some(OwnedArgs::default()));
        self.argument(None, 0, |bytes| {
            (name, row) = (Word::new(bytes), table().named(bytes));
            refused = row.is_none().then(|| OwnedArgs::new([bytes]));
        })?;
        for index in 1..if refused.is_some() { count.min(2) } else { count } {
            let mut selected = None;
            self.argument(row, index, |bytes| {
                refused.iter_mut().for_each(|words| words.push(bytes));
                selected = (&*name == "select").then(|| parse_integer(bytes)).flatten();
            })?;
            self.database = selected.map_or(self.database, |database| database as usize);
        }
        let Some(words) = refused else { return Ok(name) };
        Err(self.input.source.stop_at(super::apply::lacking(words.args(), self.database)))
    }
}

/// Takes what has arrived whole, but outside a transaction no more than `most` commands.
pub fn receive(
    server: &Arc<Shared>,
    (peer, database): (&Arc<Peer>, usize),
    input: &mut Input<Primary>,
    most: usize,
) -> Result<Group> {
    let mut receiver = Receiver { server, peer, input, group: Group::default(), database };
    let (mut count, mut is_in_transaction) = (0, false);
    loop {
        match &*receiver.command()? {
            "multi" => is_in_transaction = true,
            "exec" => is_in_transaction = false,
            "replconf" => receiver.group.asks_for_acknowledgement = true,
            _ => {}
        }
        count += 1;
        let group = &receiver.group;
        let is_enough = group.asks_for_acknowledgement || count >= most || group.weight_bytes >= STEP_BYTES;
        if !is_in_transaction && (is_enough || !group.uploads.is_empty() || !receiver.input.has_buffered()) {
            return Ok(receiver.group);
        }
    }
}
