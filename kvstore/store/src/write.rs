//! Commits a batch: admits it, then adds it to the log and to L0 in one step.
//!
//! Each write names the log record that it makes garbage, so every segment's live bytes are exact. The collector takes
//! no key locks, so it and a writer can race for a key. Both check here, under the lock, whether the value that
//! they looked up is still the current one: the writer then corrects its note, and the collector gives way.

use crate::address::Lsn;
use crate::admission::{Tier, Verdict};
use crate::batch::{Batch, Old, Patch, Write};
use crate::error::{Error, Result};
use crate::limits::{FULL_WAIT_MAX_MS, SPACE_WAIT_MAX_MS};
use crate::log::record::Form;
use crate::space::Part;
use crate::store::{State, Store};
use crate::value::{Charge, Record};
use core::sync::atomic::Ordering;
use core::time::Duration;
use pavo_api::{Instant, runtime};

/// Writers that are asked to pause stand still for the start of each such period.
const PAUSE_PERIOD_NS: u64 = 4_000_000;

impl Store {
    pub fn set_compression(&self, is_on: bool) {
        self.compresses.store(is_on, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn pack(&self, batch: &mut Batch) {
        if self.compresses.load(Ordering::Relaxed) {
            // Other fibers may run meanwhile, and make another.
            let spare = self.cores.local().spare_packer.lock().take();
            let mut packer = spare.unwrap_or_default();
            batch.pack(&mut packer, self.options.is_compressible);
            let _other = self.cores.local().spare_packer.lock().replace(packer);
        }
    }

    /// `spills` is what the version said before the batch's first lookup.
    pub(crate) fn write(
        &self,
        batch: &mut Batch,
        tier: Tier,
        mut spills: u64,
        then: &mut dyn FnMut(Lsn),
    ) -> Result<Lsn> {
        let cost_bytes = batch.cost_bytes();
        let (mut has_paused, mut give_up) = (false, None);
        loop {
            let mut state = self.state.lock();
            state.take_over();
            match state.judge(tier, cost_bytes) {
                Verdict::Refuse(error) => return Err(error),
                Verdict::Admit { pause_permille: permille @ 1.. } if !has_paused => {
                    drop(state);
                    has_paused = true;
                    pause(permille);
                }
                Verdict::Admit { .. } if state.version.spills != spills => {
                    drop(state);
                    spills = self.look_again(batch)?;
                }
                Verdict::Admit { .. } => {
                    let lsn = self.apply(&mut state, batch, tier)?;
                    then(lsn);
                    return Ok(lsn);
                }
                Verdict::Busy => {
                    if state.space.awaits_table(state.reserve.segments_at_hand()) {
                        self.kick(&mut state);
                    }
                    drop(state);
                    self.log_work.wake_all();
                    let is_busy = || matches!(self.state.lock().judge(tier, cost_bytes), Verdict::Busy);
                    self.room.wait(|| (!is_busy()).then_some(()));
                }
                Verdict::NoSpace if batch.is_impatient => return Err(Error::Full),
                Verdict::NoSpace => {
                    let is_hasty = tier == Tier::Write && state.was_full;
                    drop(state);
                    let limit = Duration::from_millis(if is_hasty { FULL_WAIT_MAX_MS } else { SPACE_WAIT_MAX_MS });
                    self.wait_for_space(tier, cost_bytes, *give_up.get_or_insert_with(|| runtime().now() + limit))?;
                }
            }
        }
    }

    /// Waits until ordinary writes have room for so many bytes, or until no more can be won.
    pub(crate) fn make_room(&self, bytes: u64) -> Result<()> {
        // That verdict may have rested on a reader that has gone since.
        self.state.lock().full_from = None;
        self.wait_for_space(Tier::Write, bytes, runtime().now() + Duration::from_millis(SPACE_WAIT_MAX_MS))
    }

    fn wait_for_space(&self, tier: Tier, cost_bytes: u64, deadline: Instant) -> Result<()> {
        let outcome = || {
            let mut state = self.state.lock();
            match state.judge(tier, cost_bytes) {
                Verdict::NoSpace if state.starved.is_some_and(|lowest| lowest <= tier) => None,
                Verdict::NoSpace => {
                    state.starved = Some(tier);
                    self.kick(&mut state);
                    None
                }
                Verdict::Refuse(error) => Some(Err(error)),
                _ => Some(Ok(())),
            }
        };
        self.room.wait_until(Some(deadline), outcome).unwrap_or(Err(Error::Full))
    }

    /// A move by the collector may have left L0 since the batch looked, so L0 alone cannot show it.
    #[cold]
    fn look_again(&self, batch: &mut Batch) -> Result<u64> {
        let version = &self.view().version;
        for write in batch.writes.iter_mut().filter(|write| !write.is_void && write.old.pointer.is_some()) {
            write.old =
                self.lookup_old(version, write.key(&batch.bytes), write.hash)?.map_or(Old::LOST, |(old, _)| old);
        }
        Ok(version.spills)
    }

    fn check_pointers(&self, state: &State, batch: &mut Batch, is_collector: bool) {
        for write in batch.writes.iter_mut().filter(|write| !write.is_void && write.old.pointer.is_some()) {
            let (key, mut record) = (write.key(&batch.bytes), Record::TOMBSTONE);
            if state.version.get_in_l0(key, write.hash, &mut record).is_some() {
                let now = Old::of(&record, key, self.geometry);
                write.is_void = is_collector && now != write.old;
                write.old = now;
            }
        }
    }

    fn apply(&self, state: &mut State, batch: &mut Batch, tier: Tier) -> Result<Lsn> {
        let is_collector = tier == Tier::LogCollector;
        debug_assert!(state.ended.is_none() && (state.is_accepting || is_collector), "the batch was not admitted");
        if is_collector {
            // The active table leaves L0 after the frozen one, if there is one.
            state.moves_gone_at_spills = state.version.spills + 2;
        }
        if state.version.spills < state.moves_gone_at_spills {
            self.check_pointers(state, batch, is_collector);
        }
        if !batch.patches.is_empty() {
            // On a full volume a body that has shrunk must give its space back.
            batch.keep_patches(state.headroom(Tier::Write) >= 0);
        }
        let dead_of = |write: &Write| {
            let segment =
                self.geometry.segment_of(write.old.pointer.filter(|_| write.form != Form::Patch)?.link.page());
            Some(Charge { segment, bytes: write.old.charged_bytes })
        };
        let part = Part::Log { parity: state.active.parity };
        state.space.take_dead(part, batch.writes.iter().filter(|write| write.has_effect()).filter_map(dead_of))?;
        state.last_lsn.0 += 1;
        let State { version, tail, space, active, totals, last_lsn, .. } = state;
        // Nobody needs to wait for a move: the value was durable before, and stays where it was until the move is.
        let lsn = if is_collector { Lsn(0) } else { *last_lsn };
        let written = if is_collector { &mut totals.moved_bytes } else { &mut totals.user_bytes };
        let mut table = version.active.0.lock();
        let (mut patches, mut record) = (batch.patches.iter(), Record::TOMBSTONE);
        for write in batch.writes.iter().filter(|write| write.has_effect()) {
            let (key, value) = (write.key(&batch.bytes), write.value(&batch.bytes));
            if write.form == Form::Patch {
                let Patch { old, check, record, .. } = patches.next().expect("the write has one");
                // A replay has the old value only if this table has.
                let follows = table.contains(key, write.hash).then_some((*check, old.hunks_len.into()));
                tail.append_patch(space, key, record, follows);
                table.insert(key, write.hash, record, true, lsn);
                *written += (key.len() + record.head().len() + record.body_len()) as u64;
                continue;
            }
            let dead = dead_of(write);
            match value.filter(|&value| write.form == Form::Plain && tail.append_inline(key, value, dead)) {
                Some((head, body)) => record.set_inline(head, body),
                None => record = tail.append(space, key, (value, write.form), dead, write.advice),
            }
            table.insert(key, write.hash, &record, write.old.is_live, lsn);
            active.dead_bytes += dead.map_or(0, |dead| dead.bytes.into());
            if let Some(charge) = record.charge(key, self.geometry) {
                space.add_live(part, charge);
            }
            let body_len = if is_collector { value.map_or(0, |(_, body)| body.len()) } else { record.body_len() };
            *written += (key.len() + record.head().len() + body_len) as u64;
        }
        active.size = table.size();
        active.batches += 1;
        totals.writes += batch.writes.len() as u64;
        drop(table);

        let next_id = self.next_id.load(Ordering::Relaxed);
        // It is repeated in each block, so that a salvage soon knows which ids are newer than the damage.
        let logged = (next_id, state.tail.sealed);
        let is_new_id = core::mem::replace(&mut state.logged_next_id, logged) != logged;
        state.tail.end_batch(&mut state.space, if is_new_id { next_id } else { 0 }, &batch.changes);
        if !batch.changes.is_empty() {
            state.counters.apply(&batch.changes);
            state.counters_lsn = state.last_lsn;
        }
        if !is_collector {
            state.totals.batches += 1;
            state.full_from = None;
        }
        self.after_batch(state);
        Ok(state.last_lsn)
    }

    #[inline]
    fn after_batch(&self, state: &mut State) {
        self.nudge_flusher(state);
        if state.frozen.is_none() && state.is_active_full() {
            self.freeze(state);
        }
        // Each time the log moves to a new segment, the background fiber may find that it is time to collect.
        if state.tail.window.len() != state.totals.window_segments {
            state.totals.window_segments = state.tail.window.len();
            self.kick(state);
        }
    }
}

fn pause(permille: u32) {
    let (now, span) = (runtime().now(), PAUSE_PERIOD_NS * u64::from(permille) / 1000);
    if let Some(left) = span.checked_sub(now.0 % PAUSE_PERIOD_NS) {
        runtime().sleep(Duration::from_nanos(left));
    }
}

/// Each race between a writer and the collector, with one between the other's lookup and its commit.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;
    use alloc::sync::Arc;
    use alloc::vec;
    use alloc::vec::Vec;
    use pavo_api::Mapping;
    use pavo_sim::{Config, Cut, Sim};

    const KEY: &[u8] = b"key";

    fn body(first: u8, rest: u8) -> Vec<u8> {
        [vec![first], vec![rest; 499]].concat()
    }

    /// A batch that has looked up the key, and is about to be committed.
    fn prepared<'s>(store: &'s Store, body: &[u8], tier: Tier) -> impl FnOnce() + use<'s> {
        let (mut batch, hash, version) = (Batch::default(), store.hash(KEY), store.view().version.clone());
        let (old, _) = store.lookup_old(&version, KEY, hash).unwrap().unwrap();
        batch.push(KEY, hash, Some((b"", body)), old, None);
        if tier == Tier::Write {
            store.find_patches(&version, &mut batch);
        }
        move || _ = store.write(&mut batch, tier, version.spills, &mut |_| {}).unwrap()
    }

    fn assert_ends_with(expected: &[u8], race: impl FnOnce(&Store)) {
        let options = Options { is_compressible: |_, _| false, segment_pages: 16, ..Options::for_memory(0) };
        let mut sim = Sim::new(0, Config { volume_pages: 4096, ..Config::default() });
        sim.boot(Cut::Never, |volume| {
            let mapping = Arc::new(Mapping::new(volume));
            crate::format(&mapping, &options).unwrap();
            let store = Store::open(mapping, options.clone()).unwrap();
            prepared(&store, &body(0, 0), Tier::Write)();
            race(&store);
            let (mut txn, mut found) = (store.begin(), Vec::new());
            let record = txn.get(KEY).unwrap().unwrap();
            txn.read(&record, 0..record.body_len(), &mut found).unwrap();
            assert_eq!(found, expected);
            let charged = record.charge(KEY, store.geometry).unwrap();
            assert_eq!(store.state.lock().space.live_now(charged.segment), charged.bytes.into());
        });
    }

    #[test]
    fn the_collector_gives_way_to_a_write_or_a_patch() {
        for newer in [body(1, 1), body(1, 0)] {
            assert_ends_with(&newer, |store| {
                let collect = prepared(store, &body(0, 0), Tier::LogCollector);
                prepared(store, &newer, Tier::Write)();
                collect();
            });
        }
    }

    #[test]
    fn a_patch_whose_base_has_moved_is_written_whole() {
        assert_ends_with(&body(1, 0), |store| {
            let patch = prepared(store, &body(1, 0), Tier::Write);
            // So that the base moves to another segment.
            let mut txn = store.begin();
            txn.put(b"filler", b"", &vec![0; 64_500]).and_then(|()| txn.commit()).unwrap();
            let mut txn = store.begin();
            txn.delete(b"filler").and_then(|_| txn.commit()).unwrap();
            prepared(store, &body(0, 0), Tier::LogCollector)();
            patch();
        });
    }
}
