//! Chooses the keys that go when the data has outgrown its limit.
//!
//! Neighbours in the order of keys cost one read together. So it looks at short stretches from random places, and takes the
//! worst quarter of them all.

use super::{Dataset, Db, Recency, Setting, What};
use crate::codec::{Keyspace, deadlines_counter, keys_counter, prefix_end, split_deadline_key};
use crate::error::Result;
use crate::limits::{DATABASES, STEP_BYTES};
use alloc::vec::Vec;
use core::cmp::Reverse;
use pavo_api::{Instant, memory, runtime};
use pavo_store::Direction;

const STRETCHES: usize = 24;
const STRETCH_KEYS: usize = 48;
const TAKEN_DIVISOR: usize = 4;
/// What a value with records of its own is taken to hold, until it has been swept.
const OWNED_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    LeastRecent,
    LeastFrequent,
    Random,
    SoonestDeadline,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    pub order: Order,
    /// Whether only keys with a deadline may go.
    pub is_volatile: bool,
}

impl Policy {
    /// The values of `maxmemory-policy`.
    pub const NAMES: &[&str] = &[
        "noeviction",
        "allkeys-lru",
        "volatile-lru",
        "allkeys-lfu",
        "volatile-lfu",
        "allkeys-random",
        "volatile-random",
        "volatile-ttl",
    ];

    #[inline]
    pub(super) fn numbered(number: i64) -> Option<Self> {
        let order = match number {
            0 => return None,
            1 | 2 => Order::LeastRecent,
            3 | 4 => Order::LeastFrequent,
            5 | 6 => Order::Random,
            _ => Order::SoonestDeadline,
        };
        Some(Self { order, is_volatile: number % 2 == 0 || number == 7 })
    }
}

pub struct Victim {
    pub database: usize,
    pub key: Vec<u8>,
    /// The highest go first.
    unworthiness: i64,
    chosen: Instant,
}

/// What one choice leaves to the next.
#[derive(Default)]
pub struct Hand {
    /// For each database, a deadline before which all had been taken. It saves passing their tombstones again and again.
    taken_until: [i64; DATABASES],
}

impl Dataset {
    #[inline]
    pub fn policy(&self) -> Option<Policy> {
        Policy::numbered(self.setting(Setting::MaxMemoryPolicy))
    }

    /// The sketch, if the policy keeps one of this kind.
    pub fn recency(&self, order: Order) -> Option<&Recency> {
        let is_kept = self.policy().is_some_and(|policy| policy.order == order);
        is_kept.then(|| self.recency.call_once(|| memory::unmetered(Recency::default)))
    }

    /// Notes that a client has used a key.
    pub fn touch(&self, space: Keyspace, key: &[u8], now: Instant) {
        if let Some(recency) = self.recency(Order::LeastRecent) {
            recency.note_time(space, key, now);
        } else if let Some(recency) = self.recency(Order::LeastFrequent) {
            recency.note_use(space, key, now);
        }
    }

    /// How far the data is over its limit, and that limit. With none, the volume's size is the limit only for eviction.
    pub fn excess_bytes(&self) -> Option<(i64, u64)> {
        let (fill, most) = (self.store.fill(), self.setting(Setting::MaxMemory) as u64);
        let limit =
            [(most > 0).then_some(most), self.policy().map(|_| fill.comfortable_bytes)].into_iter().flatten().min()?;
        Some((fill.data_bytes as i64 - limit as i64, limit))
    }
}

impl Db<'_> {
    fn unworthiness(&mut self, order: Order, key: &[u8], now: Instant) -> i64 {
        let (space, recency) =
            (self.keyspace(), (order != Order::Random).then(|| self.dataset.recency(order)).flatten());
        // Those that tie are taken at random, and not in the order of their names.
        let chance = self.random(1 << 16) as i64;
        match (order, recency) {
            (Order::LeastRecent, Some(recency)) => i64::from(recency.idle_ticks(space, key, now)) << 16 | chance,
            (Order::LeastFrequent, Some(recency)) => {
                i64::from(0xff - recency.frequency(space, key, now)) << 16 | chance
            }
            _ => chance,
        }
    }

    /// Adds up to `most` keys of the selected database, from a key of the store on. Says whether they ran out.
    fn look_from(
        &mut self,
        policy: Policy,
        (from, end): (&[u8], &[u8]),
        most: usize,
        found: &mut Vec<Victim>,
    ) -> Result<bool> {
        let (mut cursor, enough) = (self.txn.cursor(from, Some(end), Direction::Forward), found.len() + most);
        let (database, chosen, mut bytes) = (self.selected, runtime().now(), 0);
        while found.len() < enough
            && bytes < STEP_BYTES / 16
            && self.txn.next_past_damage(&mut cursor, &mut |_| {})?.is_some()
        {
            self.pace()?;
            let (deadline, key) = match policy.is_volatile {
                true => split_deadline_key(cursor.key())?,
                false => (0, self.keyspace().name_in(cursor.key())),
            };
            // The index also has keys of which only a part expires.
            if policy.is_volatile && !self.entry(key).is_ok_and(|entry| entry.is_some_and(|it| it.deadline.is_some())) {
                continue;
            }
            let unworthiness = match policy.order {
                Order::SoonestDeadline => -deadline,
                order => self.unworthiness(order, key, chosen),
            };
            bytes += key.len();
            found.push(Victim { database, key: key.into(), unworthiness, chosen });
        }
        Ok(found.len() < enough && bytes < STEP_BYTES / 16)
    }

    fn look_at_database(
        &mut self,
        policy: Policy,
        stretches: usize,
        hand: &mut Hand,
        found: &mut Vec<Victim>,
    ) -> Result {
        let (space, before) = (self.keyspace(), found.len());
        let first = if policy.is_volatile { space.deadlines_prefix() } else { space.prefix() };
        let end = prefix_end(&first);
        if policy.order == Order::SoonestDeadline {
            let from = space.deadline_key(hand.taken_until[self.selected], &[]);
            self.look_from(policy, (&from, &end), STRETCHES * STRETCH_KEYS / TAKEN_DIVISOR, found)?;
            hand.taken_until[self.selected] = found.get(before).map_or(0, |victim| -victim.unworthiness);
        } else {
            for from in self.txn.sample(&first, &end, stretches).into_iter().filter(|from| *from < end) {
                let enough = found.len() + STRETCH_KEYS;
                // A stretch goes round from the last key to the first, or few would cover the first keys.
                if self.look_from(policy, (&from, &end), STRETCH_KEYS, found)? {
                    self.look_from(policy, (&first, &from), enough - found.len(), found)?;
                }
            }
        }
        if found.len() < before + STRETCH_KEYS {
            self.look_from(policy, (&first, &end), STRETCH_KEYS, found)?;
        }
        Ok(())
    }

    /// The next keys to evict, the first last. There are none only if the policy allows none.
    #[cold]
    pub fn choose_victims(&mut self, policy: Policy, hand: &mut Hand) -> Result<Vec<Victim>> {
        let counter = if policy.is_volatile { deadlines_counter } else { keys_counter };
        let counts: [usize; DATABASES] =
            core::array::from_fn(|database| self.txn.counter(counter(database)).max(0) as usize);
        let (total, mut found) = (counts.iter().sum::<usize>(), Vec::new());
        for (database, count) in counts.into_iter().enumerate().filter(|&(_, count)| count > 0) {
            let stretches = (STRETCHES * count).div_ceil(total);
            self.in_database(database, |db| db.look_at_database(policy, stretches, hand, &mut found))?;
        }
        found.sort_unstable_by(|one, other| (one.database, &one.key).cmp(&(other.database, &other.key)));
        found.dedup_by(|one, other| (one.database, &one.key) == (other.database, &other.key));
        found.sort_unstable_by_key(|victim| Reverse(victim.unworthiness));
        let in_order = policy.order == Order::SoonestDeadline;
        found.truncate(if in_order {
            STRETCHES * STRETCH_KEYS / TAKEN_DIVISOR
        } else {
            found.len().div_ceil(TAKEN_DIVISOR)
        });
        found.reverse();
        Ok(found)
    }

    /// Deletes a key of the selected database, unless it has been used or lost its deadline since it was chosen. Says about how
    /// many bytes that frees, and whether the sweeper has yet to free them.
    #[cold]
    pub fn evict(&mut self, policy: Policy, victim: &Victim) -> Result<(u64, bool)> {
        let Some(entry) = self.entry(&victim.key)? else { return Ok((0, false)) };
        let is_used = policy.order != Order::SoonestDeadline
            && self.unworthiness(policy.order, &victim.key, victim.chosen) >> 16 < victim.unworthiness >> 16;
        if is_used || policy.is_volatile && entry.deadline.is_none() {
            return Ok((0, false));
        }
        if self.remove(&victim.key)? {
            self.report(What::Evicted, &victim.key);
        }
        let owned = entry.id.map_or(0, |_| OWNED_BYTES);
        Ok((owned + (victim.key.len() + entry.record.body_len()) as u64, entry.id.is_some()))
    }
}
