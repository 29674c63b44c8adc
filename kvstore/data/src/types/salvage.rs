//! Builds a collection anew from what can still be read of a damaged one.

use super::collection::node::items;
use super::collection::records::Records;
use super::collection::space::{Space, Tag};
use super::collection::tree::Tree;
use super::collection::{Collection, Summary, replace_once};
use super::dictionary::{Dictionary, slot_in};
use super::list::{End, List};
use super::sorted_set::{SortedSet, split};
use super::stream::Stream;
use crate::prelude::*;

pub enum Salvaged {
    Whole,
    /// Says what is missing.
    Part(String),
    /// The caller removes the key.
    Nothing,
}

/// `None` for what the store has given up.
pub fn readable<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(Error::Store(pavo_store::Error::Lost(_))) => Ok(None),
        read => read.map(Some),
    }
}

pub(super) trait Salvage: Collection {
    /// Whether it can do without the body of its metadata record.
    const IS_ALL_IN_RECORDS: bool;

    /// Says what it has lost besides elements.
    fn copy_readable(&mut self, db: &mut Db, into: &mut Self) -> Result<Option<String>>;
}

type Visit<'v> = &'v mut dyn FnMut(&mut Db, &[u8], &[u8]) -> Result;

fn each_item(db: &mut Db, space: &mut Space, node: &[u8], height: u64, visit: Visit) -> Result {
    let mut buffer = Vec::new();
    for (_, item) in items(node) {
        db.pace()?;
        if height == 0 {
            readable(item.whole_key(db, space, &mut buffer))?.map_or(Ok(()), |key| visit(db, key, item.value()))?;
        } else if let Some(child) = readable(space.read_node(db, item.child()))? {
            each_item(db, space, &child, height - 1, visit)?;
        }
    }
    Ok(())
}

impl Tree {
    /// Shows `visit` the key and value of each item that can be reached, in order.
    pub(super) fn each_readable(&self, db: &mut Db, space: &mut Space, visit: Visit) -> Result {
        each_item(db, space, &self.root, self.height, visit)
    }
}

pub(super) fn readable_records(space: &Space, tag: Tag) -> Records {
    space.records(tag, &[], None, Direction::Forward).past_damage()
}

impl<const IS_SET: bool> Salvage for Dictionary<IS_SET> {
    const IS_ALL_IN_RECORDS: bool = true;

    fn copy_readable(&mut self, db: &mut Db, into: &mut Self) -> Result<Option<String>> {
        let mut value = Vec::new();
        for tag in [Tag::Name, Tag::Slot] {
            let (mut records, is_name) = (readable_records(self.space(), tag), matches!(tag, Tag::Name));
            while let Some((rest, stored)) = records.next(db, self.space())? {
                if !self.is_debris(if is_name { stored.ordinal } else { slot_in(rest)? })
                    && readable(self.space().read(db, &stored, &mut value))?.is_some()
                {
                    if is_name {
                        into.put_until(db, rest, &value, stored.deadline)?
                    } else {
                        into.put(db, &value, &[])?
                    };
                }
            }
        }
        Ok(None)
    }
}

impl Salvage for SortedSet {
    const IS_ALL_IN_RECORDS: bool = true;

    fn copy_readable(&mut self, db: &mut Db, into: &mut Self) -> Result<Option<String>> {
        let mut add = |db: &mut Db, member: &[u8], score| match into.score(db, member)? {
            Some(_) => Ok(()),
            None => into.put(db, member, None, score),
        };
        self.tree.each_readable(db, &mut self.space, &mut |db, key, value| {
            split(key, value).and_then(|(member, score)| add(db, member, score))
        })?;
        let mut records = readable_records(&self.space, Tag::Name);
        while let Some((member, stored)) = records.next(db, &self.space)? {
            // Where the tree is lost, nothing tells a member's record from debris.
            readable(self.score_in(db, member, &stored))?.flatten().map_or(Ok(()), |score| add(db, member, score))?;
        }
        Ok(None)
    }
}

impl Salvage for List {
    const IS_ALL_IN_RECORDS: bool = false;

    fn copy_readable(&mut self, db: &mut Db, into: &mut Self) -> Result<Option<String>> {
        let push: Visit = &mut |db, element, _| into.push(db, End::Right, element);
        let [left, right, left_shelf, right_shelf] = self.parts().map(<[u8]>::to_vec);
        each_item(db, &mut self.space, &left, 0, push)?;
        each_item(db, &mut self.space, &left_shelf, 1, push)?;
        self.middle.each_readable(db, &mut self.space, push)?;
        each_item(db, &mut self.space, &right_shelf, 1, push)?;
        each_item(db, &mut self.space, &right, 0, push).map(|()| None)
    }
}

fn rebuild<C: Salvage>(db: &mut Db, key: &[u8], entry: &Entry) -> Result<Salvaged> {
    let (summary, space, _) = Summary::decode(&entry.head())?;
    let body = match readable(db.body(&entry.record))? {
        // It has no records that matter.
        Some(_) if C::IS_ALL_IN_RECORDS && !summary.indexed => return Ok(Salvaged::Whole),
        Some(body) => body,
        None if C::IS_ALL_IN_RECORDS => Vec::new(),
        None => return Ok(Salvaged::Nothing),
    };
    let (mut old, mut outcome) = (C::decode(space, summary, body.into())?, Salvaged::Nothing);
    replace_once(db, key, entry.deadline, |db, new: &mut C| {
        let more = old.copy_readable(db, new)?;
        let lost = summary.len.saturating_sub(new.len());
        let elements = (lost > 0).then(|| format!("{lost} of its {} elements", summary.len));
        let parts: Vec<_> = elements.into_iter().chain(more).collect();
        if new.is_kept() {
            outcome = if parts.is_empty() {
                Salvaged::Whole
            } else {
                Salvaged::Part(format!("lost {}", parts.join(", and ")))
            };
        }
        Ok(())
    })?;
    Ok(outcome)
}

/// For a key that has an id, some of whose records may be lost.
pub fn salvage(db: &mut Db, key: &[u8], entry: &Entry) -> Result<Salvaged> {
    match entry.kind {
        // Some of its records are of elements that have been removed.
        _ if entry.head().is_unfinished() => Ok(Salvaged::Nothing),
        Kind::String => Ok(Salvaged::Nothing),
        Kind::List => rebuild::<List>(db, key, entry),
        Kind::Set => rebuild::<Dictionary<true>>(db, key, entry),
        Kind::SortedSet => rebuild::<SortedSet>(db, key, entry),
        Kind::Hash => rebuild::<Dictionary<false>>(db, key, entry),
        Kind::Stream => rebuild::<Stream>(db, key, entry),
    }
}
