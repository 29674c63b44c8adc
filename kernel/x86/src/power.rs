//! The three ways in which the machine ends.

use crate::cpu::{self, symbol};
use crate::memory::paging;
use crate::ring::Line;
use crate::{apic, clock, fiber, firmware, last_words, log, screen, smp};
use core::time::Duration;
use crate::limits::TICK_MS;
use core::arch::asm;
use core::fmt;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use x86_64::instructions::port::Port;

/// QEMU's `isa-debug-exit` device. QEMU exits with twice the value written, plus one.
const DEBUG_EXIT_PORT: u16 = 0xf4;
const TRACE_MAX_ADDRESSES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Stopped = 0x10,
    Error = 0x11,
    Panic = 0x12,
}

/// Says whether the power button was pressed before `pause` was over.
fn await_button(pause: Option<Duration>) -> bool {
    let Some(firmware) = firmware::try_get() else { return true };
    let end = pause.map(|pause| clock::now() + pause);
    while end.is_none_or(|end| clock::now() < end) {
        if firmware.take_power_button() {
            return true;
        }
        clock::set_alarm(Duration::from_millis(TICK_MS));
        apic::halt();
    }
    false
}

/// Tries the firmware's way, the chipset's and the keyboard controller's. In the end, a triple fault resets any PC.
fn restart() -> ! {
    let ways = firmware::get().reset.into_iter().chain([(0xcf9, 0x06), (0x64, 0xfe)]);
    // SAFETY: nothing is left to be harmed.
    unsafe {
        for (port, value) in ways {
            Port::<u8>::new(port).write(value);
            await_button(Some(Duration::from_millis(TICK_MS)));
        }
        asm!("lidt [{}]", "ud2", in(reg) &[0_u16; 5], options(noreturn));
    }
}

fn tell_hypervisor(outcome: Outcome) {
    smp::stop_others();
    if cpu::is_virtual() {
        // SAFETY: a virtual machine has that device there, or nothing.
        unsafe { Port::new(DEBUG_EXIT_PORT).write(outcome as u32) };
    }
}

fn power_off() -> ! {
    firmware::try_get().inspect(|firmware| firmware.power_off());
    loop {
        x86_64::instructions::hlt();
    }
}

/// Ends after a clean shutdown.
pub fn stop() -> ! {
    screen::set_status("stopped");
    log::line(format_args!("stopped"));
    tell_hypervisor(Outcome::Stopped);
    power_off()
}

/// Ends with one line that says what is wrong. A restart would not help, so it stays on until its power button is pressed.
pub fn fail(reason: fmt::Arguments<'_>) -> ! {
    screen::set_status("could not start; the reason is on the last line");
    log::line(format_args!("error: {reason}"));
    tell_hypervisor(Outcome::Error);
    await_button(None);
    power_off()
}

/// The words on a stack that point into code. Most are return addresses, and some are left from earlier calls.
struct Trace(usize);

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = symbol!(pavo_text_start)..symbol!(pavo_rodata_start);
        let places = (self.0 & !7..).step_by(8).take(8192).take_while(|&place| paging::translate(place).is_some());
        // SAFETY: the place is mapped.
        let words = places.map(|place| unsafe { (place as *const usize).read_volatile() });
        words.filter(|word| code.contains(word)).take(TRACE_MAX_ADDRESSES).try_for_each(|word| write!(f, " {word:#x}"))
    }
}

/// Restarts after a bug, once there has been time to read the screen. It takes no lock that it must wait for, and does not allocate.
pub(crate) fn crash(reason: fmt::Arguments<'_>, stack: usize) -> ! {
    static CRASHES: AtomicU32 = AtomicU32::new(0);
    smp::stop_others();
    let mut pause = Duration::from_secs(crate::limits::PANIC_PAUSE_MAX_SECONDS);
    match CRASHES.fetch_add(1, Relaxed) {
        0 => {
            let line = Line::new(format_args!("panic: {reason}"));
            log::to_serial(line.as_str());
            log::to_serial(Line::new(format_args!("trace:{}", Trace(stack))).as_str());
            tell_hypervisor(Outcome::Panic);
            pause = last_words::leave(&line.as_str()["panic: ".len()..], Duration::from_nanos(clock::now().0));
            let status = Line::new(format_args!("crashed; restarting in {} s", pause.as_secs()));
            log::to_serial(status.as_str());
            screen::set_status(status.as_str());
            screen::add_line(line.as_str());
        }
        1 => log::to_serial("panic: another, while reporting the first"),
        _ => {}
    }
    tell_hypervisor(Outcome::Panic);
    if await_button(Some(pause)) { power_off() } else { restart() }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let stack: usize;
    // SAFETY: it only reads the stack pointer.
    unsafe { asm!("mov {}, rsp", out(reg) stack, options(nomem, nostack, preserves_flags)) };
    let (file, line) = info.location().map_or(("?", 0), |place| (place.file(), place.line()));
    crash(format_args!("{} at {file}:{line} in {}", info.message(), fiber::current_name()), stack)
}
