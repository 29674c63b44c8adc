//! The background fiber: chooses the next step, and says when the volume is full.
//!
//! The volume is full only when a writer is waiting and no step is left that could free a segment.

use super::compaction::Scope;
use super::shape::TOMBSTONES_TOLERATED;
use super::{Engine, level_of};
use crate::admission::Tier;
use crate::class::LEVELS;
use crate::error::{Error, Result};
use crate::limits::{IDLE_AFTER_MS, RETRY_AFTER_MS};
use crate::space::{Survey, Usage, Victim};
use crate::store::Store;
use crate::tree::Root;
use core::time::Duration;
use pavo_api::block::BLOCK_BYTES;
use pavo_api::{Instant, log, runtime};

/// A log segment is worth collecting if no more than this share of it must be kept, and likewise one of leaves.
const LOG_KEPT_MAX: (u64, u64) = (7, 8);
const LEAVES_KEPT_MAX: (u64, u64) = (5, 6);
/// For the log, when the work that empties a full volume is waiting. A segment with no garbage counts as more.
const LOG_KEPT_LAST_RESORT: (u64, u64) = (31, 32);
/// How many such segments are collected for one batch. They hold a segment's worth of garbage twice over.
const LAST_RESORT_MAX_SEGMENTS: u64 = 128;
/// The share for index nodes, whose moves make much new garbage, and for anything when space is not short.
const HALF: (u64, u64) = (1, 2);
const UNCOMMITTED_MAX_SEGMENTS: u64 = 32;
const READER_POLL: Duration = Duration::from_millis(2);
/// How long a waiting writer is asked to outlast the readers of retired segments.
const READER_WAIT_MAX: Duration = Duration::from_secs(2);
const SIZE_POLL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Job {
    Spill,
    Freeze,
    Commit,
    Compact(Scope),
    CompactForReaders(Scope),
    Collect { victim: Victim, is_last_resort: bool },
    Scrub,
    Rescue,
}

/// The state of things, taken under the lock.
struct Outlook {
    survey: Survey,
    /// Of the log, of leaves and of index nodes.
    emptiest: [Option<Victim>; 3],
    segment_bytes: u64,
    free: u64,
    headroom: i64,
    band: i64,
    /// Background work is about to use the space kept for deletes.
    is_tight: bool,
    /// Only deletes are being admitted.
    is_in_reserve: bool,
    can_move: bool,
    can_touch: bool,
    is_scrub_due: bool,
    is_rescue_due: bool,
    can_freeze: bool,
    has_frozen: bool,
    is_active_full: bool,
    is_active_wasteful: bool,
    starved: Option<Tier>,
    has_last_resort: bool,
    is_idle: bool,
    batches: u64,
}

/// A kind of job that failed is tried again after a while. If it lacked space, that is also as soon as more segments
/// are free than were then, or other work has changed the levels.
#[derive(Clone, Copy, Default)]
struct Setback {
    until: Instant,
    free: Option<u64>,
}

#[derive(Default)]
struct Schedule {
    batches: u64,
    last_write: Instant,
    next_size_poll: Instant,
    opened: Instant,
    /// The last job was a step of the scrub.
    has_scrubbed: bool,
    /// By [`Job::kind`].
    setbacks: [Setback; 6],
    readers_awaited_since: Option<Instant>,
    /// Segments collected as a last resort since the last batch.
    last_resorts: u64,
}

/// The [`Job::kind`] of the collector.
const COLLECTING: usize = 2;

impl Job {
    fn kind(self) -> usize {
        match self {
            Self::Spill | Self::Freeze => 0,
            Self::Compact(_) | Self::CompactForReaders(_) => 1,
            Self::Collect { .. } => COLLECTING,
            Self::Commit => 3,
            Self::Scrub => 4,
            Self::Rescue => 5,
        }
    }
}

impl Outlook {
    fn doomed_bytes(&self) -> i64 {
        (self.survey.doomed * self.segment_bytes) as i64
    }

    fn is_short(&self) -> bool {
        self.starved.is_some() || self.headroom + self.doomed_bytes() < self.band
    }

    /// The next step towards retiring the doomed segments.
    fn settle(&self) -> Option<Job> {
        match (self.has_frozen, self.can_freeze) {
            (true, _) => None,
            (_, true) => Some(Job::Freeze),
            _ => (self.survey.doomed > 0).then_some(Job::Commit),
        }
    }
}

impl Engine {
    /// A segment for each level that may yet open one, and room for a sparse spill to split the top run's full leaves.
    fn growth_segments(&self, l0_bytes: usize) -> u64 {
        let levels = LEVELS.min(level_of(self.roots.sum(|root| root.pages), l0_bytes) + 1);
        let unopened = self.streams[..=levels].iter().filter(|stream| !stream.has_room(0)).count() as u64;
        let split_pages = self.roots.first().map_or(0, |top| top.pages / 4).min((2 * l0_bytes / BLOCK_BYTES) as u64);
        unopened + split_pages / u64::from(self.superblock.geometry.segment_pages())
    }

    fn look(&mut self, store: &Store, schedule: &mut Schedule, now: Instant) -> Outlook {
        let is_scrub_due = self.scrub.due(store, schedule.opened).is_some_and(|due| due <= now);
        let mut state = store.state.lock();
        state.is_kicked = false;
        state.is_busy = true;
        if core::mem::replace(&mut schedule.batches, state.totals.batches) != state.totals.batches {
            (schedule.last_write, schedule.last_resorts) = (now, 0);
        }
        let (survey, total) = (state.space.survey(), state.space.total());
        let records = self.roots.sum(|root| root.entries.saturating_sub(root.tombstones));
        let growth = self.growth_segments(state.reserve.l0_bytes);
        self.reads.update(store, state.totals.writes, self.roots.len());
        let commit_pages = self.superblock.manifest.pages() + state.space.table.blocks_max();
        state.reserve.update(total, commit_pages, growth, records, &survey);
        state.was_full &= state.headroom(Tier::Write) < state.reserve.band_bytes() / 2;
        let (segment_bytes, size) = (store.geometry.segment_bytes(), state.version.active.0.read().size());
        let has_frozen = state.frozen.is_some();
        // Both may write to the log.
        let can_log = state.is_accepting && !(has_frozen && state.is_active_full());
        Outlook {
            is_scrub_due: is_scrub_due && can_log,
            is_rescue_due: can_log && survey.stuck > 0 && now >= self.scrub.next_rescue,
            has_last_resort: state.starved.is_some_and(|tier| tier < Tier::Write)
                && schedule.last_resorts < survey.of(Usage::Log).segments.min(LAST_RESORT_MAX_SEGMENTS),
            survey,
            emptiest: state.space.table.emptiest(),
            segment_bytes,
            free: state.space.free(),
            headroom: state.headroom(Tier::Write),
            band: state.reserve.band_bytes(),
            is_tight: state.is_tight(),
            is_in_reserve: state.headroom(Tier::Shrink) < 0,
            can_move: can_log && state.headroom(Tier::LogCollector) >= segment_bytes as i64 * 3 / 2,
            // While readers keep retired segments from being freed, collecting only uses up the last ones.
            can_touch: self.level_victims_left > 0 && !(state.is_tight() && state.space.has_retired()),
            can_freeze: !has_frozen && state.active.batches > 0,
            has_frozen,
            is_active_full: state.is_active_full(),
            is_active_wasteful: size.tombstones as u64 >= TOMBSTONES_TOLERATED
                || state.active.dead_bytes >= segment_bytes,
            starved: state.starved,
            is_idle: now.since(schedule.last_write) >= Duration::from_millis(IDLE_AFTER_MS),
            batches: state.totals.batches,
        }
    }

    fn victim(&self, outlook: &Outlook, log_max: (u64, u64), leaves_max: (u64, u64)) -> Option<Job> {
        let ([log, leaves, index], may_touch) = (outlook.emptiest, outlook.can_touch);
        [(log, log_max, outlook.can_move), (leaves, leaves_max, may_touch), (index, HALF, may_touch)]
            .into_iter()
            .filter_map(|(emptiest, (kept, of), is_allowed)| {
                emptiest.filter(|victim| is_allowed && victim.kept_bytes * of <= outlook.segment_bytes * kept)
            })
            .min_by_key(|victim| victim.kept_bytes)
            .map(|victim| Job::Collect { victim, is_last_resort: log_max == LOG_KEPT_LAST_RESORT })
    }

    /// Every job that is due, most pressing first.
    fn jobs(&self, store: &Store, outlook: &Outlook, has_scrubbed: bool) -> impl Iterator<Item = Job> + use<> {
        let (is_tight, is_idle, is_starved) = (outlook.is_tight, outlook.is_idle, outlook.starved.is_some());
        let when = |condition: bool, job: Option<Job>| job.filter(|_| condition);
        let tombstones = self.roots.sum(|root| root.tombstones);
        let has_tombstones = |root: &Root| {
            tombstones >= TOMBSTONES_TOLERATED && root.tombstones > root.entries / if is_idle { 256 } else { 2 }
        };
        let furthest_behind = self.compactions.iter().max_by_key(|compaction| compaction.debt_pages);
        let compact = |scope: Option<Scope>| scope.map(Job::Compact);
        let uncommitted = self.pages_freed_since_commit / u64::from(store.geometry.segment_pages());
        let commit = when(self.is_dirty, Some(Job::Commit));
        let is_often_stuck = outlook.survey.stuck * 4 > outlook.free;
        let is_worth_settling = outlook.headroom < outlook.band / 2 && outlook.doomed_bytes() >= outlook.band / 2;
        [
            when(is_tight && outlook.survey.doomed > 0 || uncommitted >= UNCOMMITTED_MAX_SEGMENTS, commit),
            when(is_tight, self.victim(outlook, (0, 1), LEAVES_KEPT_MAX)),
            when(outlook.is_active_full && outlook.can_freeze, Some(Job::Freeze)),
            // It takes turns with other work, so that neither can keep the other from being done.
            when(outlook.is_scrub_due && !has_scrubbed && !is_starved, Some(Job::Scrub)),
            when(self.spill.is_none(), compact(self.due_merge(outlook.is_short()))),
            compact(furthest_behind.filter(|compaction| compaction.debt_pages > 0).map(|compaction| compaction.scope)),
            // Tombstones that pile up in the reserve would leave no room for the compactions that remove them.
            when(
                self.spill.is_none() && outlook.has_frozen && outlook.is_in_reserve,
                compact(self.moves_of_shadowing(|root| root.tombstones > 0).next_back()),
            ),
            when(outlook.has_frozen, Some(Job::Spill)),
            when(is_worth_settling, outlook.settle()),
            // One lost leaf can leave most segments stuck. Collecting those frees nothing, and uses the rescue's room.
            when(outlook.is_rescue_due && outlook.is_short() && is_often_stuck, Some(Job::Rescue)),
            when(outlook.is_short(), self.victim(outlook, LOG_KEPT_MAX, LEAVES_KEPT_MAX)),
            when(is_starved, outlook.settle().or(commit)),
            when(outlook.is_rescue_due && (outlook.is_short() || is_idle), Some(Job::Rescue)),
            compact(self.compactions.iter().map(|compaction| compaction.scope).min_by_key(|scope| scope.top)),
            compact(self.moves_of_shadowing(has_tombstones).next()),
            when(is_starved, compact(self.moves_of_shadowing(|root| root.shadowing > 0).next_back())),
            when(outlook.has_last_resort, self.victim(outlook, LOG_KEPT_LAST_RESORT, LEAVES_KEPT_MAX)),
            self.merge_for_readers().map(Job::CompactForReaders),
            when(is_idle, self.victim(outlook, HALF, HALF)),
            when(is_idle && (outlook.is_active_wasteful || outlook.survey.doomed > 0), outlook.settle()),
            when(is_idle, commit),
            when(outlook.is_scrub_due && !is_starved, Some(Job::Scrub)),
        ]
        .into_iter()
        .flatten()
    }

    fn run(&mut self, store: &Store, job: Job) -> Result<()> {
        match job {
            Job::Spill => self.spill_step(store),
            Job::Commit => self.commit(store),
            Job::Scrub => self.scrub_step(store),
            Job::Rescue => self.rescue_step(store),
            Job::Collect { victim, .. } => self.collect(store, victim),
            Job::Freeze => {
                let mut state = store.state.lock();
                if state.frozen.is_none() {
                    store.freeze(&mut state);
                }
                Ok(())
            }
            Job::Compact(scope) => self.compaction_step(store, scope),
            Job::CompactForReaders(scope) => {
                self.charge_readers(scope);
                self.compaction_step(store, scope)
            }
        }
    }

    /// Does one step. If there was none to do, gives the time to look again.
    fn step(&mut self, store: &Store, schedule: &mut Schedule) -> Option<Instant> {
        self.free_retired(store);
        let now = runtime().now();
        let outlook = self.look(store, schedule, now);
        if outlook.survey.stuck == 0 {
            self.scrub.rescue = None;
        }
        let may_try = |job: &Job| {
            let Setback { until, free } = schedule.setbacks[job.kind()];
            now >= until || free.is_some_and(|free| outlook.free > free)
        };
        let job = self.jobs(store, &outlook, schedule.has_scrubbed).find(may_try);
        schedule.has_scrubbed = matches!(job, Some(Job::Scrub));
        store.state.lock().is_reclaiming = job.is_some() && !schedule.has_scrubbed && outlook.headroom < outlook.band;
        let Some(job) = job else {
            // One segment that could not be collected says nothing of the others, so the volume is not yet full.
            let Setback { until, free } = schedule.setbacks[COLLECTING];
            let is_put_off = outlook.starved.is_some() && now < until && free.is_none();
            return if is_put_off { Some(until) } else { self.rest(store, schedule, &outlook, now) };
        };
        schedule.readers_awaited_since = None;
        schedule.last_resorts += u64::from(matches!(job, Job::Collect { is_last_resort: true, .. }));
        match self.run(store, job) {
            Ok(()) if matches!(job, Job::Commit | Job::Scrub) => {}
            Ok(()) => schedule.setbacks.iter_mut().for_each(|setback| setback.free = setback.free.map(|_| 0)),
            Err(error) => {
                let until = runtime().now() + Duration::from_millis(RETRY_AFTER_MS);
                schedule.setbacks[job.kind()] = Setback { until, free: (error == Error::Full).then_some(outlook.free) };
                store.report(job, error);
            }
        }
        None
    }

    fn rest(&mut self, store: &Store, schedule: &mut Schedule, outlook: &Outlook, now: Instant) -> Option<Instant> {
        if outlook.starved.is_some() || now >= schedule.next_size_poll || store.state.lock().full_from.is_some() {
            store.mapping.refresh_size();
            schedule.next_size_poll = now + SIZE_POLL;
        }
        let total = store.geometry.whole_segments(store.mapping.pages());
        let mut state = store.state.lock();
        if state.space.grow(total) {
            (state.full_from, state.starved) = (None, None);
            drop(state);
            log!("the volume has grown to {} MiB", (u64::from(total) * outlook.segment_bytes) >> 20);
            store.room.wake_all();
            return None;
        }
        if state.space.has_retired() && now < *schedule.readers_awaited_since.get_or_insert(now) + READER_WAIT_MAX {
            return Some(now + READER_POLL);
        }
        if outlook.starved.is_some() {
            // A batch that came meanwhile may have made garbage. The writers then ask again.
            state.full_from = outlook.starved.filter(|_| state.totals.batches == outlook.batches);
            (state.starved, state.was_full) = (None, state.was_full || state.full_from.is_some());
            store.room.wake_all();
        }
        state.is_busy = state.space.has_retired();
        if outlook.is_idle {
            state.totals.tidy_at_batches = Some(outlook.batches);
        }
        let tick = if outlook.is_idle { IDLE_AFTER_MS } else { IDLE_AFTER_MS / 4 };
        drop(state);
        let scrub = self.scrub.due(store, schedule.opened).filter(|&due| due > now);
        scrub.into_iter().chain([now + Duration::from_millis(tick)]).min()
    }
}

impl Store {
    fn report(&self, job: Job, error: Error) {
        if let Error::ReadOnly(_) = error {
            return self.end(error);
        }
        let mut state = self.state.lock();
        if matches!(job, Job::Spill) {
            state.spill_error = Some(error.clone());
            self.room.wake_all();
        }
        let is_news = error != Error::Full && state.totals.last_error.replace(error.clone()).as_ref() != Some(&error);
        drop(state);
        if is_news {
            log!("background work was put off: {error}");
        }
    }

    pub(crate) fn run_engine(&self) {
        let mut schedule = Schedule { last_write: runtime().now(), opened: runtime().now(), ..Schedule::default() };
        self.engine.lock_last().note_gaps(self);
        loop {
            let mut engine = self.engine.lock_last();
            let ended = self.state.lock().ended.clone();
            match ended {
                Some(Error::Closed) => return,
                Some(_) => {
                    return engine.wind_back(self).unwrap_or_else(|error| log!("L0 keeps its failed writes: {error}"));
                }
                None => {}
            }
            let rest_until = engine.step(self, &mut schedule);
            drop(engine);
            match rest_until {
                Some(_) => drop(self.engine_work.wait_until(rest_until, || self.state.lock().is_kicked.then_some(()))),
                None => runtime().yield_now(),
            }
        }
    }
}
