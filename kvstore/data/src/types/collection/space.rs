//! The records under one collection's id.
//!
//! ```text
//! key    id | tag | rest
//! head   ordinal | if the value is longer than a chunk: its length | the number of its chunks | its deadline, if any
//! body   the value, unless it is in chunks
//! ```
//!
//! The head's numbers are LEB128. Nodes, chunks and whatever else needs a name take numbers from one counter, so no number is used twice.

use super::node::Node;
use super::prepare;
use crate::codec::fields::{Fields, Joined, damaged, put_number, put_numbers};
use crate::codec::{ELEMENT_PREFIX_BYTES, element_prefix};
use crate::limits::{
    CACHED_NODES_MAX, CACHED_WITH_LEAVES_MAX, ELEMENT_CHUNK_BYTES, NAME_MAX_BYTES, NODE_MAX_BYTES, PREFETCH_MAX_RECORDS,
};
use crate::prelude::*;
use alloc::rc::Rc;
use arrayvec::ArrayVec;
use pavo_store::Txn;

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
    Debris = b't',
    Run = b'u',
}

impl Tag {
    /// How the keys of a value's records with this tag start.
    #[inline]
    pub fn prefix(self, id: u64) -> [u8; ELEMENT_PREFIX_BYTES + 1] {
        let mut prefix = [self as u8; ELEMENT_PREFIX_BYTES + 1];
        prefix[..ELEMENT_PREFIX_BYTES].copy_from_slice(&element_prefix(id));
        prefix
    }
}

/// A body that is to be written, and what is known of the record that it replaces.
#[derive(Clone, Copy)]
enum Body<'a> {
    Any(&'a [u8]),
    /// There is none, unless this batch has written it.
    New(&'a [u8]),
    Edited(&'a Draft),
}

/// A value that is kept in chunks.
#[derive(Clone, Copy)]
pub struct Blob {
    pub len: u64,
    pub number: u64,
}

impl Blob {
    fn chunks(self) -> impl Iterator<Item = [u8; 12]> {
        (0..self.len.div_ceil(ELEMENT_CHUNK_BYTES as u64)).map(move |index| {
            let wide = (u128::from(self.number) << 32 | u128::from(index)).to_be_bytes();
            *wide.last_chunk().expect("12 of 16 bytes")
        })
    }
}

/// A record that [`Space::write`] made. Read its value before the next write.
pub struct Stored {
    /// A number that the writer keeps in the index.
    pub ordinal: u64,
    pub deadline: Option<i64>,
    blob: Option<Blob>,
    record: Record,
}

impl Stored {
    #[inline]
    pub(super) fn decode(record: Record) -> Result<Self> {
        let (ordinal, blob, deadline) = Self::decode_head(record.head())?;
        Ok(Self { ordinal, deadline, blob, record })
    }

    #[inline]
    fn decode_head(head: &[u8]) -> Result<(u64, Option<Blob>, Option<i64>)> {
        let mut head = Fields(head);
        let ordinal = head.number()?;
        if head.0.is_empty() {
            return Ok((ordinal, None, None));
        }
        let mut more = || (!head.0.is_empty()).then(|| head.number()).transpose();
        let (blob, deadline) = match (more()?, more()?) {
            (Some(len), Some(number)) => (Some(Blob { len, number }), more()?),
            (deadline, _) => (None, deadline),
        };
        Ok((ordinal, blob, deadline.map(u64::cast_signed)))
    }

    fn head(ordinal: u64, blob: Option<Blob>, deadline: Option<i64>) -> ArrayVec<u8, 40> {
        let mut head = ArrayVec::new();
        put_number(&mut head, ordinal);
        blob.inspect(|blob| put_numbers(&mut head, [blob.len, blob.number]));
        deadline.inspect(|deadline| put_number(&mut head, deadline.cast_unsigned()));
        head
    }

    /// The value, if it has come with the record.
    #[inline]
    pub fn inline_value(&self) -> Option<&[u8]> {
        self.record.inline_body().filter(|_| self.blob.is_none())
    }

    pub fn len(&self) -> usize {
        self.blob.map_or(self.record.body_len(), |blob| blob.len as usize)
    }
}

pub struct Space {
    /// A collection gets its id when it first needs a record beside its metadata.
    pub(super) id: Option<u64>,
    id_is_stored: bool,
    next_number: u64,
    /// What that was when the collection was opened.
    stored_number: u64,
    /// Whether the metadata record must be written.
    pub changed: bool,
    /// How many elements this edit has left to a later step of a removal.
    pub owed: u64,
    /// How much debris there is, in a unit that depends on the type.
    pub debris: u64,
    /// Whether the records are in [`Db::rebuild`] rather than in the batch itself.
    pub(super) is_staged: bool,
    /// Whether nodes are read as drafts, for an edit within the batch.
    is_drafting: bool,
    batch_limit_bytes: usize,
    outgrown: bool,
    /// A write to a staged value may commit its batch, which ends that batch's cursors.
    pub(super) staged_writes: u64,
    /// In the order of their numbers. One that has been taken out leaves its place.
    nodes: Vec<(u64, Option<Rc<Node>>)>,
    /// For a long key that is read only to be compared.
    pub scratch: Vec<u8>,
}

impl Space {
    #[inline]
    pub fn new(id: Option<u64>, next_number: u64, debris: u64) -> Self {
        Self {
            id,
            id_is_stored: id.is_some(),
            next_number,
            stored_number: next_number,
            changed: false,
            owed: 0,
            debris,
            is_staged: false,
            is_drafting: false,
            batch_limit_bytes: usize::MAX,
            outgrown: false,
            staged_writes: 0,
            nodes: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub fn has_id(&self) -> bool {
        self.id.is_some()
    }

    pub fn has_outgrown_batch(&self) -> bool {
        self.outgrown
    }

    /// About what the batch holds, and will once the nodes are written. A staged value adds nothing to it.
    #[inline]
    pub fn batch_bytes(&self, db: &Db) -> usize {
        if self.is_staged { 0 } else { db.txn.bytes() + self.nodes.len() * NODE_MAX_BYTES / 2 }
    }

    /// Leaves every record to the sweeper, if they are under the id that the metadata record has, and says so.
    pub fn abandon(&mut self) -> bool {
        if self.id_is_stored {
            (self.id, self.id_is_stored, self.changed, self.debris) = (None, false, true, 0);
            return true;
        }
        false
    }

    /// With `is_staged`, first moves to a copy of the records, which can take any amount of change.
    #[inline]
    pub fn start_writing(&mut self, db: &mut Db, is_staged: bool) -> Result {
        if is_staged {
            return self.stage(db);
        }
        let room = db.store().batch_max_bytes().saturating_sub(db.txn.bytes());
        (self.batch_limit_bytes, self.is_drafting) = (db.txn.bytes() + room / 4 * 3, true);
        Ok(())
    }

    #[cold]
    fn stage(&mut self, db: &mut Db) -> Result {
        let mut staged = db.stage()?;
        if let Some(id) = self.id {
            let (prefix, mut body) = (element_key(id, &[]), Vec::new());
            let mut cursor = db.txn.cursor(&prefix, Some(&prefix_end(&prefix)), Direction::Forward);
            while let Some(record) = db.txn.next(&mut cursor)? {
                body.clear();
                db.txn.read(&record, 0..record.body_len(), &mut body)?;
                staged.put(&element_key(staged.id(), &[&cursor.key()[prefix.len()..]]), record.head(), &body)?;
                db.pace()?;
            }
        }
        (self.id, self.id_is_stored, self.is_staged, self.changed) = (Some(staged.id()), false, true, true);
        db.rebuild = Some(staged.into());
        Ok(())
    }

    /// Gives the id and the next number, for the metadata record.
    #[inline]
    pub fn finish_writing(&mut self, db: &mut Db) -> Result<(Option<u64>, u64)> {
        if !self.nodes.is_empty() {
            self.flush_nodes(db)?;
        }
        if let Some(staged) = db.rebuild.take_if(|_| self.is_staged) {
            db.publish(*staged)?;
        }
        Ok((self.id, self.next_number))
    }

    #[inline]
    pub(super) fn txn<'c, 's>(&self, db: &'c mut Db<'s>) -> Result<&'c mut Txn<'s>> {
        match &mut db.rebuild {
            Some(staged) if self.is_staged => staged.txn(),
            _ => Ok(&mut db.txn),
        }
    }

    fn before_write(&mut self, db: &mut Db, bytes: usize) -> Result {
        if let Some(staged) = db.rebuild.as_mut().filter(|_| self.is_staged) {
            self.staged_writes += 1;
            return staged.step();
        }
        self.outgrown |= db.txn.bytes() + bytes > self.batch_limit_bytes;
        if self.outgrown { Err("ERR the change does not fit in one batch".into()) } else { Ok(()) }
    }

    pub fn new_number(&mut self, db: &mut Db) -> u64 {
        self.id.get_or_insert_with(|| db.new_id());
        self.changed = true;
        self.next_number += 1;
        self.next_number
    }

    #[inline]
    fn key<'k>(&self, room: &'k mut Joined, tag: Tag, rest: &[u8]) -> Option<&'k [u8]> {
        // A consumer's name has its group's number before it.
        self.id.filter(|_| rest.len() <= NAME_MAX_BYTES + 8).map(|id| room.of(tag.prefix(id), rest))
    }

    fn put(&mut self, db: &mut Db, tag: Tag, rest: &[u8], head: &[u8], body: Body) -> Result {
        self.changed |= self.id.is_none();
        let room = &mut Joined::default();
        let key = room.of(tag.prefix(*self.id.get_or_insert_with(|| db.new_id())), rest);
        let bytes = match body {
            Body::Any(bytes) | Body::New(bytes) => bytes,
            Body::Edited(draft) => draft,
        };
        self.before_write(db, key.len() + bytes.len())?;
        let txn = self.txn(db)?;
        Ok(match body {
            // It goes through many batches.
            _ if self.is_staged => txn.put(key, head, bytes),
            Body::Edited(draft) => txn.put_draft(key, head, draft),
            Body::Any(_) if self.id_is_stored => txn.put(key, head, bytes),
            _ => txn.put_new(key, head, bytes),
        }?)
    }

    /// Deletes a record that has no chunks.
    pub fn delete(&mut self, db: &mut Db, tag: Tag, rest: &[u8]) -> Result {
        if let Some(key) = self.key(&mut Joined::default(), tag, rest) {
            self.before_write(db, key.len())?;
            self.txn(db)?.delete(key)?;
        }
        Ok(())
    }

    fn append_body(&self, db: &mut Db, record: &Record, out: &mut Vec<u8>) -> Result {
        Ok(self.txn(db)?.read(record, 0..record.body_len(), out)?)
    }

    /// Brings in some of the records that are about to be read, side by side.
    pub fn prefetch(&self, db: &mut Db, tag: Tag, rests: impl Iterator<Item = impl AsRef<[u8]>>) {
        if self.has_id() && rests.size_hint().1.is_none_or(|most| most > 1) && db.store().wants_prefetch() {
            let key = |rest: &[u8]| self.key(&mut Joined::default(), tag, rest).map(<[u8]>::to_vec);
            let keys: Vec<_> = rests.take(PREFETCH_MAX_RECORDS).filter_map(|rest| key(rest.as_ref())).collect();
            db.store().prefetch(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>(), true);
        }
    }

    /// For a loop over names that has `rest` to go after `done`: now and then brings in the records of the next few.
    #[inline]
    pub fn prefetch_names<'n>(
        &self,
        db: &mut Db,
        tag: Tag,
        done: usize,
        rest: &(impl ExactSizeIterator<Item = &'n [u8]> + Clone),
    ) {
        // A collection that was packed may have got its records from the first few.
        if rest.len() > 1 && (done <= 2 || done.is_multiple_of(PREFETCH_MAX_RECORDS)) {
            self.prefetch(db, tag, rest.clone());
        }
    }

    pub fn find(&self, db: &mut Db, tag: Tag, rest: &[u8]) -> Result<Option<Stored>> {
        let room = &mut Joined::default();
        let Some(key) = self.key(room, tag, rest) else { return Ok(None) };
        // A record is large, so it is copied only once.
        match &self.txn(db)?.get(key) {
            Ok(Some(record)) => {
                let (ordinal, blob, deadline) = Stored::decode_head(record.head())?;
                Ok(Some(Stored { ordinal, deadline, blob, record: record.clone() }))
            }
            Ok(None) => Ok(None),
            Err(error) => Err(error.clone().into()),
        }
    }

    /// Replaces what `out` holds.
    pub fn read(&self, db: &mut Db, stored: &Stored, out: &mut Vec<u8>) -> Result {
        if let Some(blob) = stored.blob {
            return self.read_blob(db, blob, out);
        }
        prepare(db, out, stored.len())?;
        self.append_body(db, &stored.record, out)
    }

    /// If this replaces a record, [`Self::release`] that one first.
    pub fn write(&mut self, db: &mut Db, tag: Tag, rest: &[u8], ordinal: u64, value: &[u8]) -> Result {
        self.write_until(db, (tag, rest), ordinal, value, None)
    }

    /// As [`Self::write`], where there is certainly no record.
    pub fn add(&mut self, db: &mut Db, tag: Tag, rest: &[u8], ordinal: u64, value: &[u8]) -> Result {
        if value.len() > ELEMENT_CHUNK_BYTES {
            return self.write(db, tag, rest, ordinal, value);
        }
        self.put(db, tag, rest, &Stored::head(ordinal, None, None), Body::New(value))
    }

    /// As [`Self::write`], with a deadline that is only kept.
    pub fn write_until(
        &mut self,
        db: &mut Db,
        (tag, rest): (Tag, &[u8]),
        ordinal: u64,
        value: &[u8],
        deadline: Option<i64>,
    ) -> Result {
        let blob = (value.len() > ELEMENT_CHUNK_BYTES).then(|| self.write_blob(db, value)).transpose()?;
        self.put(
            db,
            tag,
            rest,
            &Stored::head(ordinal, blob, deadline),
            Body::Any(if blob.is_some() { &[] } else { value }),
        )
    }

    /// Gives a record another deadline, and leaves its chunks as they are.
    pub fn set_deadline(
        &mut self,
        db: &mut Db,
        (tag, rest): (Tag, &[u8]),
        stored: &Stored,
        deadline: Option<i64>,
    ) -> Result {
        let mut body = Vec::new();
        self.append_body(db, &stored.record, &mut body)?;
        self.put(db, tag, rest, &Stored::head(stored.ordinal, stored.blob, deadline), Body::Any(&body))
    }

    /// Deletes a record's chunks.
    pub fn release(&mut self, db: &mut Db, stored: &Stored) -> Result {
        stored.blob.map_or(Ok(()), |blob| self.delete_blob(db, blob))
    }

    /// Deletes a record and its chunks.
    pub fn remove(&mut self, db: &mut Db, tag: Tag, rest: &[u8], stored: &Stored) -> Result {
        self.delete(db, tag, rest)?;
        self.release(db, stored)
    }

    /// Deletes a record that must be there, and gives its ordinal and its value.
    pub fn take(&mut self, db: &mut Db, tag: Tag, rest: &[u8]) -> Result<(u64, Vec<u8>)> {
        let (stored, mut value) = (self.find(db, tag, rest)?.ok_or_else(damaged)?, Vec::new());
        self.read(db, &stored, &mut value)?;
        self.remove(db, tag, rest, &stored)?;
        Ok((stored.ordinal, value))
    }

    pub fn write_blob(&mut self, db: &mut Db, value: &[u8]) -> Result<Blob> {
        let blob = Blob { len: value.len() as u64, number: self.new_number(db) };
        for (rest, chunk) in blob.chunks().zip(value.chunks(ELEMENT_CHUNK_BYTES)) {
            self.put(db, Tag::Chunk, &rest, &[], Body::New(chunk))?;
        }
        Ok(blob)
    }

    pub fn read_blob(&self, db: &mut Db, blob: Blob, out: &mut Vec<u8>) -> Result {
        prepare(db, out, blob.len as usize)?;
        let room = &mut Joined::default();
        for (index, rest) in blob.chunks().enumerate() {
            if index % PREFETCH_MAX_RECORDS == 0 {
                self.prefetch(db, Tag::Chunk, blob.chunks().skip(index));
            }
            let record =
                self.txn(db)?.get(self.key(room, Tag::Chunk, &rest).ok_or_else(damaged)?)?.ok_or_else(damaged)?;
            self.append_body(db, &record, out)?;
        }
        Ok(())
    }

    pub fn prefetch_blobs(&self, db: &mut Db, blobs: impl Iterator<Item = Blob>) {
        self.prefetch(db, Tag::Chunk, blobs.filter_map(|blob| blob.chunks().next()));
    }

    pub fn delete_blob(&mut self, db: &mut Db, blob: Blob) -> Result {
        blob.chunks().try_for_each(|rest| self.delete(db, Tag::Chunk, &rest))
    }

    /// Reads a node as its record has it.
    pub fn read_node(&self, db: &mut Db, number: u64) -> Result<Rc<Node>> {
        let room = &mut Joined::default();
        let (key, txn) = (self.key(room, Tag::Node, &number.to_be_bytes()).ok_or_else(damaged)?, self.txn(db)?);
        let body = match &txn.get(key) {
            Ok(Some(record)) if self.is_drafting => txn.draft(key, record)?,
            Ok(Some(record)) => txn.body(record)?.into(),
            Ok(None) => return Err(damaged()),
            Err(error) => return Err(error.clone().into()),
        };
        Ok(Rc::new(Node { body, start: 0, is_changed: false }))
    }

    #[inline]
    fn place_of(&self, number: u64) -> core::result::Result<usize, usize> {
        self.nodes.binary_search_by_key(&number, |&(number, _)| number)
    }

    fn keep_node(&mut self, number: u64, node: Rc<Node>) {
        match self.place_of(number) {
            Ok(place) => self.nodes[place].1 = Some(node),
            Err(place) => {
                self.nodes.reserve(CACHED_WITH_LEAVES_MAX.saturating_sub(self.nodes.len()));
                self.nodes.insert(place, (number, Some(node)));
            }
        }
    }

    pub fn node(&mut self, db: &mut Db, number: u64, is_leaf: bool) -> Result<Rc<Node>> {
        if let Some(node) = self.place_of(number).ok().and_then(|place| self.nodes[place].1.clone()) {
            return Ok(node);
        }
        let node = self.read_node(db, number)?;
        if self.nodes.len() < if is_leaf { CACHED_WITH_LEAVES_MAX } else { CACHED_NODES_MAX } {
            self.keep_node(number, node.clone());
        }
        Ok(node)
    }

    /// Takes a node out to be changed. It must be put back or deleted.
    pub fn take_node(&mut self, db: &mut Db, number: u64) -> Result<Rc<Node>> {
        let kept = self.place_of(number).ok().and_then(|place| self.nodes[place].1.take());
        kept.map_or_else(|| self.read_node(db, number), Ok)
    }

    pub fn put_node(&mut self, db: &mut Db, number: u64, node: Rc<Node>) -> Result {
        if self.nodes.len() >= CACHED_NODES_MAX {
            self.flush_nodes(db)?;
        }
        self.keep_node(number, node);
        Ok(())
    }

    pub fn delete_node(&mut self, db: &mut Db, number: u64) -> Result {
        if let Ok(place) = self.place_of(number) {
            self.nodes.remove(place);
        }
        self.delete(db, Tag::Node, &number.to_be_bytes())
    }

    fn flush_nodes(&mut self, db: &mut Db) -> Result {
        for (number, node) in core::mem::take(&mut self.nodes) {
            if let Some(node) = node.filter(|node| node.is_changed) {
                let body = if number > self.stored_number { Body::New(&node) } else { Body::Edited(&node.body) };
                self.put(db, Tag::Node, &number.to_be_bytes(), &[], body)?;
            }
        }
        Ok(())
    }
}
