//! Makes the other cores drop their translations.
//!
//! Shootdowns are numbered, and each core says up to which it has flushed. One that is at work gets an NMI, which
//! reaches it even while it spins on a lock that the sender holds. One that is halted is left alone, and flushes when
//! it wakes, before it touches anything. Nothing here takes a lock.

use super::paging;
use crate::apic::{self, Signal};
use crate::smp;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};
use pavo_api::cores::{self, CORES_MAX, Padded};
use pavo_api::sync::spin_until;

struct Progress {
    flushed: AtomicU64,
    is_away: AtomicBool,
}

static LATEST: Padded<AtomicU64> = Padded(AtomicU64::new(0));
static CORES: [Padded<Progress>; CORES_MAX] =
    [const { Padded(Progress { flushed: AtomicU64::new(0), is_away: AtomicBool::new(false) }) }; _];

/// Drops all of this core's translations.
pub fn flush() {
    let latest = LATEST.load(SeqCst);
    paging::load_tables();
    CORES[cores::current()].flushed.fetch_max(latest, SeqCst);
}

/// Flushes if there has been a shootdown since this core last did, and says whether there had.
#[inline]
pub fn catch_up() -> bool {
    let is_behind = CORES[cores::current()].flushed.load(SeqCst) < LATEST.load(SeqCst);
    if is_behind {
        flush();
    }
    is_behind
}

/// `halt` must touch no page that may be unmapped.
#[inline]
pub fn while_away(halt: impl FnOnce()) {
    let is_away = &CORES[cores::current()].is_away;
    is_away.store(true, SeqCst);
    halt();
    is_away.store(false, SeqCst);
    catch_up();
}

/// Runs `here`, which drops this core's stale translations, and returns once no other core can use one.
#[inline]
pub fn shoot_down(here: impl FnOnce()) {
    if smp::count() == 1 {
        return here();
    }
    let number = LATEST.fetch_add(1, SeqCst) + 1;
    let is_clear = |&core: &usize| CORES[core].is_away.load(SeqCst) || CORES[core].flushed.load(SeqCst) >= number;
    smp::others().filter(|core| !is_clear(core)).for_each(|core| apic::send(smp::apic_id(core), Signal::Nmi));
    let _ = CORES[cores::current()].flushed.compare_exchange(number - 1, number, SeqCst, SeqCst);
    here();
    smp::others().for_each(|core| spin_until(|| is_clear(&core)));
}
