//! From the loader's jump to the first fiber.

mod other_cores;

use crate::boot_info::BootInfo;
use crate::limits::MEMORY_MIN_BYTES;
use crate::{
    apic, clock, cpu, entropy, exception, fiber, firmware, last_words, libc, log, machine, memory, power, screen,
    tuning,
};
use alloc::boxed::Box;
use pavo_api::no_yield::NoYield;

const MULTIBOOT_MAGIC: u32 = 0x36d7_6289;

core::arch::global_asm!(
    include_str!("entry.s"),
    start = sym start,
    enter = sym other_cores::enter,
    launch = sym other_cores::LAUNCH,
    tables = sym memory::paging::TOP,
);

unsafe extern "Rust" {
    /// The image's own code, which runs as the first fiber.
    safe fn pavo_main(boot: &'static BootInfo) -> !;
}

extern "C" fn start(magic: u32, information: u32) -> ! {
    cpu::start(cpu::first());
    let scheduling = NoYield::enter();
    exception::start(&exception::Stacks::of_first_core());
    log::start();

    // This function never returns, so its frame can hold what is needed before there is a heap.
    let mut boot = BootInfo::EMPTY;
    // SAFETY: the loader put what it describes in the first 4 GiB, which are mapped and not yet reused.
    let bytes = |address: u64, len: usize| unsafe { core::slice::from_raw_parts(address as *const u8, len) };
    match magic {
        MULTIBOOT_MAGIC => boot.read_multiboot(information.into(), bytes),
        _ => boot.read_pvh(information.into(), bytes),
    }

    last_words::collect(&boot.memory);
    start_memory(&boot);
    if let Some(display) = boot.display {
        screen::start(display);
    }
    require_minimum_memory();
    firmware::start(boot.acpi_root);
    apic::start();
    clock::start();
    entropy::start();
    fiber::start(other_cores::planned());
    machine::install();
    tuning::start();
    last_words::report();
    libc::shims::start();
    other_cores::start(&boot.memory);

    // SAFETY: the frame lasts as long as the machine.
    let boot: &'static BootInfo = unsafe { &*core::ptr::from_ref(&boot) };
    fiber::spawn(0, "main", Box::new(move || pavo_main(boot))).expect("there is memory for the first fiber");
    fiber::run(scheduling)
}

/// A machine that is too small says so once it has a screen, unless it has too little even for that.
fn start_memory(boot: &BootInfo) {
    let mut free = memory::measure(&boot.memory);
    boot.files().filter_map(|file| file.place.clone()).for_each(|place| free.remove(place));
    last_words::PLACES.into_iter().for_each(|place| free.remove(place..place + 1));
    if free.bytes() < 1 << 20 {
        require_minimum_memory();
    }
    memory::start(&free);
}

fn require_minimum_memory() {
    if memory::total_bytes() < MEMORY_MIN_BYTES {
        let found = memory::total_bytes().div_ceil(1 << 20);
        power::fail(format_args!("too little memory: this machine has {found} MiB and Pavo needs 64 MiB"));
    }
}
