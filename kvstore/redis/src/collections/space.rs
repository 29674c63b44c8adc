//! The records under one collection's id.
//!
//! ```text
//! key    id | tag | rest
//! head   ordinal | if the value is longer than a chunk: its length | the number of its chunks     (LEB128)
//! body   the value, unless it is in chunks
//! ```
//!
//! Nodes, chunks and whatever else needs a name take numbers from one counter, so no number is used twice.

use super::codec::{Fields, damaged, put_number, put_numbers};
use super::limits::{CACHED_NODES_MAX, CHUNK_BYTES, NAME_MAX_BYTES, NODE_MAX_BYTES, PREFETCH_MAX_RECORDS};
use super::prepare;
use crate::prelude::*;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::Rc;
use pavo_store::{Cursor, Txn};

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Tag {
    Chunk = b'b',
    ConsumerName = b'c',
    Consumer = b'd',
    Entry = b'e',
    Group = b'g',
    Name = b'm',
    Node = b'n',
    Removal = b'r',
    Slot = b's',
}

/// A value that is kept in chunks.
#[derive(Clone, Copy)]
pub struct Blob {
    pub len: u64,
    pub number: u64,
}

impl Blob {
    fn chunks(self) -> impl Iterator<Item = [u8; 12]> {
        (0..self.len.div_ceil(CHUNK_BYTES as u64)).map(move |index| {
            let wide = (u128::from(self.number) << 32 | u128::from(index)).to_be_bytes();
            *wide.last_chunk().expect("12 of 16 bytes")
        })
    }
}

/// A record that [`Space::write`] made. Read its value before the next write.
pub struct Stored {
    /// A number that the writer keeps in the index.
    pub ordinal: u64,
    blob: Option<Blob>,
    record: Record,
}

impl Stored {
    fn decode(record: Record) -> Result<Self> {
        let mut head = Fields(record.head());
        let ordinal = head.number()?;
        let blob = if head.0.is_empty() { None } else { Some(Blob { len: head.number()?, number: head.number()? }) };
        Ok(Self { ordinal, blob, record })
    }

    pub fn has_chunks(&self) -> bool {
        self.blob.is_some()
    }

    pub fn len(&self) -> usize {
        self.blob.map_or(self.record.body_len(), |blob| blob.len as usize)
    }
}

pub struct Space {
    /// A collection gets its id when it first needs a record beside its metadata.
    id: Option<u64>,
    id_is_stored: bool,
    next_number: u64,
    /// Whether the metadata record must be written.
    pub changed: bool,
    /// How many elements this edit has left to a later step of a removal.
    pub owed: u64,
    /// Whether the records are in [`Call::rebuild`] rather than in the command's batch.
    in_draft: bool,
    batch_limit_bytes: usize,
    outgrown: bool,
    /// A write to a draft may commit its batch, which ends that batch's cursors.
    draft_writes: u64,
    /// Each with whether it has changed.
    nodes: BTreeMap<u64, (Rc<Vec<u8>>, bool)>,
    /// For a long key that is read only to be compared.
    pub scratch: Vec<u8>,
}

impl Space {
    pub fn new(id: Option<u64>, next_number: u64) -> Self {
        Self {
            id,
            id_is_stored: id.is_some(),
            next_number,
            changed: false,
            owed: 0,
            in_draft: false,
            batch_limit_bytes: usize::MAX,
            outgrown: false,
            draft_writes: 0,
            nodes: BTreeMap::new(),
            scratch: Vec::new(),
        }
    }

    pub fn has_id(&self) -> bool {
        self.id.is_some()
    }

    pub fn has_outgrown_batch(&self) -> bool {
        self.outgrown
    }

    /// About what the command's batch holds, and will once the nodes are written. A draft adds nothing to it.
    #[inline]
    pub fn batch_bytes(&self, c: &Call) -> usize {
        if self.in_draft { 0 } else { c.txn.bytes() + self.nodes.len() * NODE_MAX_BYTES / 2 }
    }

    /// Leaves every record to the sweeper, if they are under the id that the metadata record has, and says so.
    pub fn abandon(&mut self) -> bool {
        if self.id_is_stored {
            (self.id, self.id_is_stored, self.changed) = (None, false, true);
            return true;
        }
        false
    }

    /// With `in_draft`, first moves to a copy of the records, which can take any amount of change.
    pub fn start_writing(&mut self, c: &mut Call, in_draft: bool) -> Result {
        if !in_draft {
            let room = c.server.store.batch_max_bytes().saturating_sub(c.txn.bytes());
            self.batch_limit_bytes = c.txn.bytes() + room / 4 * 3;
            return Ok(());
        }
        let mut draft = c.draft()?;
        if let Some(id) = self.id {
            let (prefix, mut body) = (element_key(id, &[]), Vec::new());
            let mut cursor = c.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward);
            while let Some(record) = c.txn.next(&mut cursor)? {
                body.clear();
                c.txn.read(&record, 0..record.body_len(), &mut body)?;
                draft.put(&element_key(draft.id(), &[&cursor.key()[prefix.len()..]]), record.head(), &body)?;
                c.pace()?;
            }
        }
        (self.id, self.id_is_stored, self.in_draft, self.changed) = (Some(draft.id()), false, true, true);
        c.rebuild = Some(draft.into());
        Ok(())
    }

    /// Gives the id and the next number, for the metadata record.
    pub fn finish_writing(&mut self, c: &mut Call) -> Result<(Option<u64>, u64)> {
        self.flush_nodes(c)?;
        if let Some(draft) = c.rebuild.take_if(|_| self.in_draft) {
            c.publish(*draft)?;
        }
        Ok((self.id, self.next_number))
    }

    #[inline]
    fn txn<'c, 's>(&self, c: &'c mut Call<'s>) -> Result<&'c mut Txn<'s>> {
        match &mut c.rebuild {
            Some(draft) if self.in_draft => draft.txn(),
            _ => Ok(&mut c.txn),
        }
    }

    fn before_write(&mut self, c: &mut Call, bytes: usize) -> Result {
        if let Some(draft) = c.rebuild.as_mut().filter(|_| self.in_draft) {
            self.draft_writes += 1;
            return draft.step();
        }
        self.outgrown |= c.txn.bytes() + bytes > self.batch_limit_bytes;
        if self.outgrown { Err("ERR the change does not fit in one batch".into()) } else { Ok(()) }
    }

    pub fn new_number(&mut self, c: &mut Call) -> u64 {
        self.id.get_or_insert_with(|| c.new_id());
        self.changed = true;
        self.next_number += 1;
        self.next_number
    }

    fn key(&self, tag: Tag, rest: &[u8]) -> Option<Vec<u8>> {
        // A consumer's name has its group's number before it.
        self.id.filter(|_| rest.len() <= NAME_MAX_BYTES + 8).map(|id| element_key(id, &[&[tag as u8], rest]))
    }

    fn get(&self, c: &mut Call, tag: Tag, rest: &[u8]) -> Result<Option<Record>> {
        let Some(key) = self.key(tag, rest) else { return Ok(None) };
        Ok(self.txn(c)?.get(&key)?)
    }

    fn put(&mut self, c: &mut Call, tag: Tag, rest: &[u8], head: &[u8], body: &[u8]) -> Result {
        self.changed |= self.id.is_none();
        let key = element_key(*self.id.get_or_insert_with(|| c.new_id()), &[&[tag as u8], rest]);
        self.before_write(c, key.len() + body.len())?;
        Ok(self.txn(c)?.put(&key, head, body)?)
    }

    /// Deletes a record that has no chunks.
    pub fn delete(&mut self, c: &mut Call, tag: Tag, rest: &[u8]) -> Result {
        if let Some(key) = self.key(tag, rest) {
            self.before_write(c, key.len())?;
            self.txn(c)?.delete(&key)?;
        }
        Ok(())
    }

    fn append_body(&self, c: &mut Call, record: &Record, out: &mut Vec<u8>) -> Result {
        Ok(self.txn(c)?.read(record, 0..record.body_len(), out)?)
    }

    /// Brings in some of the records that are about to be read, side by side.
    pub fn prefetch(&self, c: &mut Call, tag: Tag, rests: impl Iterator<Item = impl AsRef<[u8]>>) {
        if self.has_id() && rests.size_hint().1.is_none_or(|most| most > 1) && c.server.store.wants_prefetch() {
            let keys: Vec<_> = rests.take(PREFETCH_MAX_RECORDS).filter_map(|it| self.key(tag, it.as_ref())).collect();
            c.server.store.prefetch(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>(), true);
        }
    }

    /// For a loop over every `step`th argument: now and then brings in the records of the names from `index` on.
    #[inline]
    pub fn prefetch_names(&self, c: &mut Call, a: Args, index: usize, step: usize) {
        if index + step < a.len() && (index <= 4 || (index / step).is_multiple_of(PREFETCH_MAX_RECORDS)) {
            self.prefetch(c, Tag::Name, a.from(index).step_by(step));
        }
    }

    pub fn find(&self, c: &mut Call, tag: Tag, rest: &[u8]) -> Result<Option<Stored>> {
        self.get(c, tag, rest)?.map(Stored::decode).transpose()
    }

    /// Replaces what `out` holds.
    pub fn read(&self, c: &mut Call, stored: &Stored, out: &mut Vec<u8>) -> Result {
        if let Some(blob) = stored.blob {
            return self.read_blob(c, blob, out);
        }
        prepare(c, out, stored.len())?;
        self.append_body(c, &stored.record, out)
    }

    /// If this replaces a record, [`Self::release`] that one first.
    pub fn write(&mut self, c: &mut Call, tag: Tag, rest: &[u8], ordinal: u64, value: &[u8]) -> Result {
        let mut head = Vec::with_capacity(24);
        put_number(&mut head, ordinal);
        if value.len() <= CHUNK_BYTES {
            return self.put(c, tag, rest, &head, value);
        }
        let blob = self.write_blob(c, value)?;
        put_numbers(&mut head, [blob.len, blob.number]);
        self.put(c, tag, rest, &head, &[])
    }

    /// Deletes a record's chunks.
    pub fn release(&mut self, c: &mut Call, stored: &Stored) -> Result {
        stored.blob.map_or(Ok(()), |blob| self.delete_blob(c, blob))
    }

    /// Deletes a record and its chunks.
    pub fn remove(&mut self, c: &mut Call, tag: Tag, rest: &[u8], stored: &Stored) -> Result {
        self.delete(c, tag, rest)?;
        self.release(c, stored)
    }

    pub fn write_blob(&mut self, c: &mut Call, value: &[u8]) -> Result<Blob> {
        let blob = Blob { len: value.len() as u64, number: self.new_number(c) };
        for (rest, chunk) in blob.chunks().zip(value.chunks(CHUNK_BYTES)) {
            self.put(c, Tag::Chunk, &rest, &[], chunk)?;
        }
        Ok(blob)
    }

    pub fn read_blob(&self, c: &mut Call, blob: Blob, out: &mut Vec<u8>) -> Result {
        prepare(c, out, blob.len as usize)?;
        for (index, rest) in blob.chunks().enumerate() {
            if index % PREFETCH_MAX_RECORDS == 0 {
                self.prefetch(c, Tag::Chunk, blob.chunks().skip(index));
            }
            let record = self.get(c, Tag::Chunk, &rest)?.ok_or_else(damaged)?;
            self.append_body(c, &record, out)?;
        }
        Ok(())
    }

    pub fn prefetch_blobs(&self, c: &mut Call, blobs: impl Iterator<Item = Blob>) {
        self.prefetch(c, Tag::Chunk, blobs.filter_map(|blob| blob.chunks().next()));
    }

    pub fn delete_blob(&mut self, c: &mut Call, blob: Blob) -> Result {
        blob.chunks().try_for_each(|rest| self.delete(c, Tag::Chunk, &rest))
    }

    pub fn node(&mut self, c: &mut Call, number: u64, keep: bool) -> Result<Rc<Vec<u8>>> {
        if let Some((node, _)) = self.nodes.get(&number) {
            return Ok(node.clone());
        }
        let record = self.get(c, Tag::Node, &number.to_be_bytes())?.ok_or_else(damaged)?;
        // The spare room saves an insertion from moving the node.
        let mut node = Vec::with_capacity(record.body_len() + 64);
        self.append_body(c, &record, &mut node)?;
        let node = Rc::new(node);
        if keep && self.nodes.len() < CACHED_NODES_MAX {
            self.nodes.insert(number, (node.clone(), false));
        }
        Ok(node)
    }

    /// Takes a node out to be changed, with whether it had been already. It must be put back or deleted.
    pub fn take_node(&mut self, c: &mut Call, number: u64) -> Result<(Rc<Vec<u8>>, bool)> {
        self.nodes.remove(&number).map_or_else(|| Ok((self.node(c, number, false)?, false)), Ok)
    }

    pub fn put_node(&mut self, c: &mut Call, number: u64, node: Rc<Vec<u8>>, changed: bool) -> Result {
        if self.nodes.len() >= CACHED_NODES_MAX {
            self.flush_nodes(c)?;
        }
        self.nodes.insert(number, (node, changed));
        Ok(())
    }

    pub fn delete_node(&mut self, c: &mut Call, number: u64) -> Result {
        self.delete(c, Tag::Node, &number.to_be_bytes())
    }

    fn flush_nodes(&mut self, c: &mut Call) -> Result {
        let mut changed = core::mem::take(&mut self.nodes).into_iter().filter(|(_, (_, changed))| *changed);
        changed.try_for_each(|(number, (node, _))| self.put(c, Tag::Node, &number.to_be_bytes(), &[], &node))
    }

    /// The records of one tag from `lower` up to, but without, `upper`.
    pub fn records(&self, tag: Tag, lower: &[u8], upper: Option<&[u8]>, direction: Direction) -> Records {
        let prefix = element_key(self.id.unwrap_or(0), &[&[tag as u8]]);
        let bound = |rest: &[u8]| [&prefix, &rest[..rest.len().min(NAME_MAX_BYTES + 16)]].concat();
        let (lower, upper) = (bound(lower), upper.map_or_else(|| prefix_end(&prefix), bound));
        let ended = self.id.is_none() || lower >= upper;
        let (prefix_len, passes_damage) = (prefix.len(), false);
        Records {
            lower,
            upper,
            direction,
            ended,
            passes_damage,
            prefix_len,
            cursor: None,
            draft_writes: 0,
            ahead: None,
        }
    }

    /// The records whose rest starts with `prefix`, from `lower` on.
    pub fn records_with_prefix(&self, tag: Tag, prefix: &[u8], lower: &[u8], direction: Direction) -> Records {
        let upper = prefix.iter().any(|&byte| byte != 0xff).then(|| prefix_end(prefix));
        self.records(tag, lower.max(prefix), upper.as_deref(), direction)
    }
}

pub struct Records {
    lower: Vec<u8>,
    upper: Vec<u8>,
    direction: Direction,
    ended: bool,
    passes_damage: bool,
    prefix_len: usize,
    cursor: Option<Cursor>,
    draft_writes: u64,
    ahead: Option<Ahead>,
}

/// Records whose values have been asked for. Each refill is larger, so a short read wastes little.
#[derive(Default)]
struct Ahead {
    records: VecDeque<(Vec<u8>, Record)>,
    refill: usize,
    key: Vec<u8>,
}

impl Records {
    /// For a caller that will read the values and will not change these records.
    pub fn with_values(mut self, c: &Call, space: &Space) -> Self {
        self.ahead = (!space.in_draft && c.server.store.wants_prefetch()).then(Ahead::default);
        self
    }

    /// Leaves out the records that damage hides.
    pub fn past_damage(self) -> Self {
        Self { passes_damage: true, ahead: None, ..self }
    }

    /// Gives a record and the rest of its key. The space may be changed between calls.
    pub fn next(&mut self, c: &mut Call, space: &Space) -> Result<Option<(&[u8], Stored)>> {
        c.pace()?;
        if let Some(cursor) = self.cursor.take_if(|_| self.draft_writes != space.draft_writes) {
            match self.direction {
                Direction::Forward => self.lower = [cursor.key(), &[0]].concat(),
                Direction::Backward => self.upper = cursor.key().to_vec(),
            }
        }
        if self.ended {
            return Ok(None);
        }
        self.draft_writes = space.draft_writes;
        let txn = space.txn(c)?;
        let cursor = self.cursor.get_or_insert_with(|| txn.cursor(&self.lower, Some(&self.upper), self.direction));
        if let Some(ahead) = &mut self.ahead {
            if ahead.records.is_empty() {
                ahead.refill = (4 * ahead.refill).clamp(1, PREFETCH_MAX_RECORDS);
                while ahead.records.len() < ahead.refill
                    && let Some(record) = txn.next(cursor)?
                {
                    txn.prefetch_body(&record);
                    ahead.records.push_back((cursor.key()[self.prefix_len..].to_vec(), record));
                }
            }
            let Some((key, record)) = ahead.records.pop_front() else { return Ok(None) };
            ahead.key = key;
            return Ok(Some((&ahead.key, Stored::decode(record)?)));
        }
        let record = if self.passes_damage { txn.next_past_damage(cursor, &mut |_| {})? } else { txn.next(cursor)? };
        self.ended = record.is_none();
        record.map(|record| Ok((&cursor.key()[self.prefix_len..], Stored::decode(record)?))).transpose()
    }
}
