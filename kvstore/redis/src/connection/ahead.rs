//! Looks ahead in a pipeline, so that its commands wait side by side for the device and for memory.

use super::Connection;
use crate::clients::Peer;
use crate::execute::{Env, streak};
use crate::limits::STREAK_MAX_COMMANDS;
use crate::prelude::*;
use crate::table::table;
use core::ops::Range;
use pavo_api::{memory, runtime};
use pavo_data::db::Fingerprint;
use pavo_data::limits::STEP_BYTES;
use pavo_data::types::ahead::{self, Member};
use pavo_resp::Requests;
use pavo_store::limits::WARMED_MAX_KEYS;

/// It takes longer to hash a longer key than to wait for its lock.
const WARMED_KEY_MAX_BYTES: usize = 128;

/// What is known of the next few requests.
#[derive(Default)]
pub(super) struct Ahead {
    rows: [Option<&'static Row>; WARMED_MAX_KEYS],
    waiting: Range<usize>,
    /// A bit for each that may join a streak, the next one's lowest.
    joining: u32,
}

impl Ahead {
    #[inline]
    pub fn rows(&self) -> &[Option<&'static Row>] {
        &self.rows[self.waiting.clone()]
    }

    #[inline]
    pub fn pop_front(&mut self) {
        (self.waiting.start, self.joining) = (self.waiting.start + 1, self.joining >> 1);
    }

    #[inline]
    pub fn may_be_streak(&self) -> bool {
        self.joining.trailing_ones() > 1
    }

    /// Says how many requests it has run, if any.
    #[inline(never)]
    pub fn run_streak(&mut self, env: &mut Env, peer: &Peer, requests: &Requests) -> Option<usize> {
        let len = STREAK_MAX_COMMANDS.min(self.joining.trailing_ones() as usize);
        let mut waiting = self.rows().iter().flatten().copied().zip(requests.waiting().map(Args));
        let mut streak = [waiting.next()?; STREAK_MAX_COMMANDS];
        streak[1..len].iter_mut().zip(waiting).for_each(|(place, request)| *place = request);
        let run = || streak::may_begin(env).then(|| streak::run(env, &streak[..len]))?;
        let count = memory::metered(&peer.account, run);
        if count.is_none() {
            self.joining &= u32::MAX << len;
        }
        count
    }
}

impl Connection {
    /// Starts reading what the whole pipeline will need.
    pub(super) fn prefetch(&mut self) {
        if !self.client.is_authenticated || self.client.snapshot.is_some() || self.server.peers.budget.has_line() {
            return;
        }
        let (space, most) = (self.server.data.keyspace(self.client.db), self.server.setting(Id::ReadAhead) as usize);
        let (requests, mut bytes) = (self.wire.requests.waiting(), Vec::new());
        self.cold.resize(requests.len(), false);
        self.cold_keys.clear();
        // For keys without their values and for keys with them: each key's request, its place in `bytes`, and its row.
        let mut lists = [Vec::new(), Vec::new()];
        let (mut members, mut member_places, mut member_bytes, mut reads_values) = (Vec::new(), Vec::new(), 0, false);
        for (place, args) in requests.map(Args).enumerate() {
            let Some(row) = table().find(args).filter(|row| row.accepts(args.len())) else { continue };
            if let Some(member) = row.likely_key(args).zip(row.likely_member(args))
                && members.len() < most
                && member_bytes + member.1.len() <= STEP_BYTES
            {
                (member_bytes, reads_values) = (member_bytes + member.1.len(), reads_values | row.reads_bodies());
                members.push(member);
                member_places.push(place);
            }
            let list = &mut lists[usize::from(row.reads_bodies())];
            row.each_key(args, |index| {
                if list.len() < most && bytes.len() + args[index].len() <= STEP_BYTES {
                    let start = bytes.len();
                    space.write_key(&args[index], &mut bytes);
                    list.push((place, start..bytes.len(), row));
                }
            });
        }
        for (list, bodies) in lists.iter().zip([false, true]).filter(|(list, _)| !list.is_empty()) {
            let keys: Vec<_> = list.iter().map(|(_, key, _)| &bytes[key.clone()]).collect();
            self.server.store.prefetch_noting(&keys, bodies, &mut |index| {
                let (place, _, row) = list[index];
                self.cold[place] = true;
                if !row.has_one_key {
                    let key = Fingerprint::of(space.name_in(keys[index]));
                    self.cold_keys.push((self.cold.len() - place, key));
                }
            });
        }
        let on_miss = &mut |index: usize| self.cold[member_places[index]] = true;
        ahead::prefetch(&self.server.data, self.client.db, &members, reads_values, on_miss);
        self.cold.reverse();
        // The wait belongs to no one command.
        self.client.faults = self.server.store.mapping().fiber_faults();
        self.client.clock = runtime().now();
    }

    /// Finds the rows of the next few requests, and starts loading their records into the processor's cache.
    #[inline(never)]
    pub(super) fn look_ahead(&self, next: &mut Ahead) {
        let (mut keys, mut members) = ([&[][..]; WARMED_MAX_KEYS], [Member::default(); WARMED_MAX_KEYS]);
        let (mut count, mut key_count, mut member_count) = (0, 0, 0);
        for (row, args) in next.rows.iter_mut().zip(self.wire.requests.waiting().map(Args)) {
            *row = table().find(args);
            next.joining |= u32::from(row.is_some_and(|row| streak::may_join(row, args))) << count;
            count += 1;
            let Some((row, key)) = row.and_then(|row| Some((row, row.likely_key(args)?))) else { continue };
            if key.len() <= WARMED_KEY_MAX_BYTES {
                if keys[..key_count].last() != Some(&key) {
                    (keys[key_count], key_count) = (key, key_count + 1);
                }
                if let Some(member) = row.likely_member(args) {
                    (members[member_count], member_count) = ((key, member), member_count + 1);
                }
            }
        }
        if self.client.is_authenticated && self.client.snapshot.is_none() {
            if key_count > 1 {
                keys[..key_count].iter().for_each(|key| self.server.locks.warm(key));
                self.server.data.warm(self.client.db, &keys[..key_count]);
            }
            if member_count > 1 {
                ahead::warm(&self.server.data, self.client.db, &members[..member_count]);
            }
        }
        next.waiting = 0..count;
    }
}
