//! Starts the other cores.
//!
//! All are started before the first fiber runs, and then held until the devices are set up. QEMU's emulator can crash
//! if one core touches its APIC while another sizes a BAR.

use crate::apic::{self, Signal};
use crate::boot_info::MemoryMap;
use crate::cpu::{self, Core, symbol};
use crate::exception::{self, Stacks};
use crate::limits::{CORE_MEMORY_BYTES, CORE_START_MAX_MS, SCHEDULER_STACK_BYTES};
use crate::memory::paging::{self, Access};
use crate::memory::{self, PAGE_BYTES, tlb};
use crate::{clock, entropy, fiber, firmware, libc, smp};
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use core::time::Duration;
use pavo_api::cores::{self, CORES_MAX};
use pavo_api::log;
use pavo_api::no_yield::NoYield;
use pavo_api::sync::spin_until;

/// How long a core takes to reset (Intel SDM, volume 3, 9.4.4.1). A virtual one takes no time.
const RESET_TIME: Duration = Duration::from_millis(10);
const STARTUP_REPEAT: Duration = Duration::from_millis(1);

/// The top of the stack of the core that is starting, where its [`Launch`] is.
pub static LAUNCH: AtomicUsize = AtomicUsize::new(0);
/// That core's TSC, once it is ready.
static ARRIVAL: AtomicU64 = AtomicU64::new(0);
/// Whether each core has come to wait for its release.
static IS_HELD: [AtomicBool; CORES_MAX] = [const { AtomicBool::new(false) }; _];

#[repr(align(16))]
pub struct Launch {
    core: &'static Core,
    stacks: Stacks,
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
    smp::enrol(0, apic::id());
    let (planned, present) = (planned(), firmware::get().apic_ids.len());
    if let Some(page) = (planned > 1).then(|| place_trampoline(usable)).flatten() {
        other_apic_ids().for_each(|id| apic::send(id, Signal::Reset));
        if !cpu::is_virtual() {
            pause(RESET_TIME);
        }
        for id in other_apic_ids().take_while(|_| smp::count() < planned) {
            if let Err(reason) = start_one(id, page) {
                apic::send(id, Signal::Reset);
                log!("the core with APIC id {id} is not used: {reason}");
            }
        }
    }
    smp::others().for_each(|core| spin_until(|| IS_HELD[core].load(Acquire)));
    if smp::count() < present {
        log!("using {} of {present} cores; each needs {} MiB of memory", smp::count(), CORE_MEMORY_BYTES >> 20);
    }
}

fn start_one(apic_id: u32, page: u8) -> Result<(), &'static str> {
    let (index, no_memory) = (smp::count(), "there is no memory for its stacks");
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
    smp::enrol(index, apic_id);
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
    spin_until(|| smp::count() > cores::current());
    tlb::flush();
    entropy::start_core();
    libc::shims::start();
    apic::acknowledge();
    IS_HELD[cores::current()].store(true, Release);
    while !smp::are_released() {
        tlb::while_away(apic::halt_unacknowledged);
        apic::acknowledge();
    }
    cpu::follow_wide_vectors();
    fiber::run(scheduling)
}
