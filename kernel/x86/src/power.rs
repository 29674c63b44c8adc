//! The three ways in which the machine ends.

use crate::cpu::{self, symbol};
use crate::memory::paging;
use crate::ring::Line;
use crate::{fiber, firmware, log, screen, smp};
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

/// After a failure the machine stays on, so that its screen can be read, until its power button is pressed.
fn end(outcome: Outcome) -> ! {
    smp::stop_others();
    if cpu::is_virtual() {
        // SAFETY: a virtual machine has that device there, or nothing.
        unsafe { Port::new(DEBUG_EXIT_PORT).write(outcome as u32) };
    }
    if let Some(firmware) = firmware::try_get() {
        while outcome != Outcome::Stopped && !firmware.take_power_button() {
            crate::clock::set_alarm(core::time::Duration::from_millis(crate::limits::TICK_MS));
            crate::apic::halt();
        }
        firmware.power_off();
    }
    loop {
        x86_64::instructions::hlt();
    }
}

/// Ends after a clean shutdown.
pub fn stop() -> ! {
    screen::set_status("stopped");
    log::line(format_args!("stopped"));
    end(Outcome::Stopped)
}

/// Ends with one line that says what is wrong.
pub fn fail(reason: fmt::Arguments<'_>) -> ! {
    screen::set_status("could not start; the reason is on the last line");
    log::line(format_args!("error: {reason}"));
    end(Outcome::Error)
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

/// Ends after a bug. It takes no lock that it must wait for, and does not allocate.
pub(crate) fn crash(reason: fmt::Arguments<'_>, stack: usize) -> ! {
    static CRASHES: AtomicU32 = AtomicU32::new(0);
    smp::stop_others();
    match CRASHES.fetch_add(1, Relaxed) {
        0 => {
            let line = Line::new(format_args!("panic: {reason}"));
            log::to_serial(line.as_str());
            log::to_serial(Line::new(format_args!("trace:{}", Trace(stack))).as_str());
            screen::set_status("crashed");
            screen::add_line(line.as_str());
        }
        1 => log::to_serial("panic: another, while reporting the first"),
        _ => {}
    }
    end(Outcome::Panic)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let stack: usize;
    // SAFETY: it only reads the stack pointer.
    unsafe { asm!("mov {}, rsp", out(reg) stack, options(nomem, nostack, preserves_flags)) };
    let (file, line) = info.location().map_or(("?", 0), |place| (place.file(), place.line()));
    crash(format_args!("{} at {file}:{line} in {}", info.message(), fiber::current_name()), stack)
}
