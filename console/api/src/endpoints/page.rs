//! One page of keys, each cut to the length that is shown.

use crate::http::Result;
use crate::limits::{KEY_SHOWN_BYTES, PAGE_KEYS, PAGE_SEARCHED_KEYS};
use crate::redis::Redis;
use alloc::vec::Vec;
use core::ops::ControlFlow;
use pavo_data::Db;
use pavo_data::codec::{after_prefix, hash_tag, slot_of};
use pavo_data::db::KeyRange;
use pavo_store::Direction;

type MayRead<'a> = &'a dyn Fn(&[u8]) -> bool;

#[derive(Default)]
pub struct Page {
    pub keys: Vec<Vec<u8>>,
    /// What the next page comes after: a key, and on a cluster's volume its slot before it.
    pub next: Option<Vec<u8>>,
}

/// The first key after `key`. One that was cut short stands for all that start like it.
fn successor(key: &[u8]) -> Option<Vec<u8>> {
    if key.len() < KEY_SHOWN_BYTES { Some([key, &[0]].concat()) } else { after_prefix(key) }
}

fn shown(key: &[u8]) -> &[u8] {
    &key[..key.len().min(KEY_SHOWN_BYTES)]
}

impl Page {
    pub fn read(redis: &mut Redis, prefix: &[u8], after: Option<&[u8]>) -> Result<Self> {
        redis.read_as(&[b"PAVO.RANGE", b"-", b"+"], |db, may_read| {
            let mut page = Self::default();
            let fill = if db.keyspace().has_slots() { Self::fill_by_slot } else { Self::fill_by_name };
            fill(&mut page, db, may_read, prefix, after).map(|()| page)
        })
    }

    fn is_new(&self, key: &[u8]) -> bool {
        self.keys.last().is_none_or(|last| last != shown(key))
    }

    fn fill_by_name(
        &mut self,
        db: &mut Db,
        may_read: MayRead,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> pavo_data::Result {
        let lower = after.filter(|&after| after >= prefix).map_or_else(|| Some(prefix.into()), successor);
        let (Some(lower), upper) = (lower, after_prefix(prefix)) else { return Ok(()) };
        let range = KeyRange { lower: &lower, upper: upper.as_deref(), direction: Direction::Forward };
        db.each_key(range, None, |key, kind| {
            if kind.is_some() && may_read(key) && self.is_new(key) {
                if self.keys.len() == PAGE_KEYS {
                    self.next = self.keys.last().cloned();
                    return ControlFlow::Break(());
                }
                self.keys.push(shown(key).into());
            }
            ControlFlow::Continue(())
        })
    }

    /// Only a prefix with a hash tag says where its keys are. For any other, a page ends after so many keys.
    fn fill_by_slot(
        &mut self,
        db: &mut Db,
        may_read: MayRead,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> pavo_data::Result {
        let (mut first, last) = hash_tag(prefix).map_or((0, u16::MAX), |_| (slot_of(prefix), slot_of(prefix)));
        let mut from = Vec::new();
        if let Some((&slot, key)) = after.and_then(|after| after.split_first_chunk()) {
            let slot = u16::from_be_bytes(slot);
            (first, from) = successor(key).map_or((slot.saturating_add(1), from), |key| (slot, key));
        }
        let (mut searched, mut place) = (0, Vec::new());
        db.each_in_slots(first..=last, &from, &mut |key, kind| {
            // The cursor shows a key, so it stands only at one that the user may read.
            if kind.is_none() || !may_read(key) {
                return ControlFlow::Continue(());
            }
            let is_wanted = key.starts_with(prefix) && self.is_new(key);
            if is_wanted && self.keys.len() == PAGE_KEYS || searched == PAGE_SEARCHED_KEYS {
                self.next = Some(core::mem::take(&mut place));
                return ControlFlow::Break(());
            }
            self.keys.extend(is_wanted.then(|| shown(key).into()));
            (searched, place) = (searched + 1, [&slot_of(key).to_be_bytes(), shown(key)].concat());
            ControlFlow::Continue(())
        })
    }
}
