//! The other cores: starting them, waking them, and stopping them.
//!
//! All are started before the first fiber runs, and then held until the devices are set up. QEMU's emulator can crash
//! if one core touches its APIC while another sizes a BAR. A core that is at work takes no interrupt but an NMI.

use crate::apic::{self, Signal};
use crate::boot::info::MemoryMap;
use crate::cpu::{self, Core, symbol};
use crate::exception::{self, Stacks};
use crate::limits::{CORE_MEMORY_BYTES, CORE_START_MAX_MS, SCHEDULER_STACK_BYTES};
use crate::memory::paging::{self, Access};
use crate::memory::{self, PAGE_BYTES, tlb};
use crate::{clock, entropy, fiber, firmware, libc};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use core::time::Duration;
use pavo_api::cores::{self, CORES_MAX, Padded};
use pavo_api::log;
use pavo_api::no_yield::NoYield;
use pavo_api::sync::spin_until;

const AT_WORK: u8 = 0;
/// At work, and its next halt ends at once.
const WOKEN: u8 = 1;
const HALTED: u8 = 2;

/// How long a core takes to reset (Intel SDM, volume 3, 9.4.4.1). A virtual one takes no time.
const RESET_TIME: Duration = Duration::from_millis(10);
const STARTUP_REPEAT: Duration = Duration::from_millis(1);

struct Peer {
    apic_id: AtomicU32,
    state: AtomicU8,
    is_held: AtomicBool,
}

static PEERS: [Padded<Peer>; CORES_MAX] = [const {
    Padded(Peer { apic_id: AtomicU32::new(0), state: AtomicU8::new(AT_WORK), is_held: AtomicBool::new(false) })
}; _];
static COUNT: AtomicUsize = AtomicUsize::new(1);
static ARE_RELEASED: AtomicBool = AtomicBool::new(false);
/// One more than the number of the core that is ending the machine.
static STOPPER: AtomicUsize = AtomicUsize::new(0);

/// The top of the stack of the core that is starting, where its [`Launch`] is.
pub static LAUNCH: AtomicUsize = AtomicUsize::new(0);
/// That core's TSC, once it is ready.
static ARRIVAL: AtomicU64 = AtomicU64::new(0);

#[repr(align(16))]
pub struct Launch {
    core: &'static Core,
    stacks: Stacks,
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

/// How many cores will be started, if all answer.
pub fn planned() -> usize {
    let room = memory::total_bytes().div_ceil(CORE_MEMORY_BYTES) as usize;
    (1 + other_apic_ids().count()).min(room).min(CORES_MAX)
}

/// Without an IOMMU, a device's interrupt can name only an id of 8 bits.
fn other_apic_ids() -> impl Iterator<Item = u32> {
    firmware::get().apic_ids.iter().copied().filter(|&id| id < 255 && id != apic::id())
}

fn pause(span: Duration) {
    let end = clock::now() + span;
    while clock::now() < end {
        core::hint::spin_loop();
    }
}

/// Copies the code that a core starts with to a page below 1 MiB, and gives the page's number.
fn place_trampoline(usable: &MemoryMap) -> Option<u8> {
    let is_usable = |start: &u64| usable.ranges().any(|it| it.start <= *start && start + PAGE_BYTES as u64 <= it.end);
    let page = (0x8000..0x9_f000).step_by(PAGE_BYTES).find(is_usable)?;
    paging::map_physical(page..page + 1, Access::Data).ok()?;
    let code = symbol!(pavo_trampoline_start);
    // SAFETY: the page is usable memory that the pool never holds, and the code is far shorter.
    unsafe { (page as *mut u8).copy_from(code as *const u8, symbol!(pavo_trampoline_end) - code) };
    Some((page / PAGE_BYTES as u64) as u8)
}

pub fn start(usable: &MemoryMap) {
    PEERS[0].apic_id.store(apic::id(), Relaxed);
    let (planned, present) = (planned(), firmware::get().apic_ids.len());
    if let Some(page) = (planned > 1).then(|| place_trampoline(usable)).flatten() {
        other_apic_ids().for_each(|id| apic::send(id, Signal::Reset));
        if !cpu::is_virtual() {
            pause(RESET_TIME);
        }
        for id in other_apic_ids().take_while(|_| count() < planned) {
            if let Err(reason) = start_one(id, page) {
                apic::send(id, Signal::Reset);
                log!("the core with APIC id {id} is not used: {reason}");
            }
        }
    }
    others().for_each(|core| spin_until(|| PEERS[core].is_held.load(Acquire)));
    if count() < present {
        log!("using {} of {present} cores; each needs {} MiB of memory", count(), CORE_MEMORY_BYTES >> 20);
    }
}

fn start_one(apic_id: u32, page: u8) -> Result<(), &'static str> {
    let (index, no_memory) = (count(), "there is no memory for its stacks");
    let launch = Launch { core: Core::new_leaked(index), stacks: Stacks::allocate().ok_or(no_memory)? };
    let place = memory::allocate_stack(SCHEDULER_STACK_BYTES).ok_or(no_memory)? - size_of::<Launch>();
    // SAFETY: the place is at the top of a new stack.
    unsafe { (place as *mut Launch).write(launch) };
    LAUNCH.store(place, Release);
    ARRIVAL.store(0, Release);
    let (before, deadline) = (clock::cycles(), clock::now() + Duration::from_millis(CORE_START_MAX_MS));
    // A core that has started ignores another such signal.
    while ARRIVAL.load(Acquire) == 0 {
        if clock::now() > deadline {
            return Err("it does not start");
        }
        apic::send(apic_id, Signal::Start(page));
        pause(STARTUP_REPEAT);
    }
    if !(before..clock::cycles()).contains(&ARRIVAL.load(Acquire)) {
        return Err("its clock differs from the first core's");
    }
    PEERS[index].apic_id.store(apic_id, Relaxed);
    COUNT.store(index + 1, SeqCst);
    Ok(())
}

/// Until it is counted, a core takes no lock, so that it can be reset again.
pub extern "C" fn enter(launch: &Launch) -> ! {
    cpu::start(launch.core);
    let scheduling = NoYield::enter();
    exception::start(&launch.stacks);
    paging::set_attributes();
    apic::start_core();
    ARRIVAL.store(clock::cycles(), Release);
    spin_until(|| count() > cores::current());
    tlb::flush();
    entropy::start_core();
    libc::shims::start();
    apic::acknowledge();
    PEERS[cores::current()].is_held.store(true, Release);
    while !are_released() {
        tlb::while_away(apic::halt_unacknowledged);
        apic::acknowledge();
    }
    cpu::follow_wide_vectors();
    fiber::run(scheduling)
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
