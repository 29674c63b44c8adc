//! The cores that have started: waking them, and stopping them. One that is at work takes no interrupt but an NMI.

use crate::apic::{self, Signal};
use crate::memory::tlb;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};
use pavo_api::cores::{self, CORES_MAX, Padded};

const AT_WORK: u8 = 0;
/// At work, and its next halt ends at once.
const WOKEN: u8 = 1;
const HALTED: u8 = 2;

struct Peer {
    apic_id: AtomicU32,
    state: AtomicU8,
}

static PEERS: [Padded<Peer>; CORES_MAX] =
    [const { Padded(Peer { apic_id: AtomicU32::new(0), state: AtomicU8::new(AT_WORK) }) }; _];
static COUNT: AtomicUsize = AtomicUsize::new(1);
static ARE_RELEASED: AtomicBool = AtomicBool::new(false);
/// One more than the number of the core that is ending the machine.
static STOPPER: AtomicUsize = AtomicUsize::new(0);

/// Counts a core in. Cores are enrolled in the order of their numbers.
pub fn enrol(core: usize, apic_id: u32) {
    PEERS[core].apic_id.store(apic_id, Relaxed);
    COUNT.store(core + 1, SeqCst);
}

#[inline]
pub fn count() -> usize {
    COUNT.load(Acquire)
}

pub fn apic_id(core: usize) -> u32 {
    PEERS[core].apic_id.load(Relaxed)
}

pub fn others() -> impl Iterator<Item = usize> {
    (0..count()).filter(|&core| core != cores::current())
}

pub fn are_released() -> bool {
    ARE_RELEASED.load(SeqCst)
}

/// Lets the other cores run their fibers. Call once no more BARs will be mapped.
pub fn release() {
    ARE_RELEASED.store(true, SeqCst);
    others().for_each(|core| apic::send(apic_id(core), Signal::Wake));
}

/// Ends a core's halt, or its next one.
#[inline]
pub fn wake(core: usize) {
    if PEERS[core].state.swap(WOKEN, AcqRel) == HALTED {
        apic::send(apic_id(core), Signal::Wake);
    }
}

/// Halts until an interrupt, unless this core has been woken since it last did.
pub fn halt_unless_woken() {
    let state = &PEERS[cores::current()].state;
    if state.compare_exchange(AT_WORK, HALTED, AcqRel, Acquire).is_ok() {
        tlb::while_away(apic::halt);
    }
    state.swap(AT_WORK, AcqRel);
}

/// Leaves the calling core the only one that runs. If another has called this first, it does not return.
pub fn stop_others() {
    if STOPPER.compare_exchange(0, cores::current() + 1, SeqCst, SeqCst).is_ok() {
        others().for_each(|core| apic::send(apic_id(core), Signal::Nmi));
    }
    obey_stop();
}

pub fn obey_stop() {
    while ![0, cores::current() + 1].contains(&STOPPER.load(SeqCst)) {
        x86_64::instructions::hlt();
    }
}
