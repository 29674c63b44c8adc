//! What each core keeps to itself. GS points at it, and [`this`] is the one way to it.

use crate::fiber::CoreFibers;
use crate::memory::heap::QuickLists;
use crate::memory::stacks::Stash;
use crate::smp;
use alloc::boxed::Box;
use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::cell::{Cell, OnceCell, UnsafeCell};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use pavo_api::processor::{Processor, processor};
use x86_64::VirtAddr;
use x86_64::registers::control::{Cr4, Cr4Flags};
use x86_64::registers::model_specific::{FsBase, GsBase};
use x86_64::registers::xcontrol::XCr0;
use x86_64::structures::gdt::GlobalDescriptorTable;
use x86_64::structures::tss::TaskStateSegment;

const THREAD_LOCALS_MAX_BYTES: usize = 1024;

/// What C code finds through FS: its thread-local variables, then a block that starts with its own address.
#[repr(C, align(64))]
struct Thread {
    locals: [u8; THREAD_LOCALS_MAX_BYTES],
    control: [u64; 64],
}

#[repr(C)]
pub struct Core {
    /// `pavo_api::no_yield` counts here.
    no_yield: Cell<i32>,
    /// `pavo_api::cores` reads this.
    number: u32,
    this: Cell<*const Core>,
    /// Where a fault in the window keeps four registers while it changes stacks.
    pub fault_scratch: UnsafeCell<[u64; 4]>,
    pub fibers: CoreFibers,
    pub quick_lists: QuickLists,
    pub stash: Stash,
    pub tss: OnceCell<TaskStateSegment>,
    pub gdt: OnceCell<GlobalDescriptorTable>,
    thread: UnsafeCell<Thread>,
}

struct Owned(Core);

// SAFETY: only the core whose GS points at it reaches it.
unsafe impl Sync for Owned {}

pub fn first() -> &'static Core {
    static FIRST: Owned = Owned(Core::new(0));
    &FIRST.0
}

/// The address of a symbol that the linker script or the entry code defines.
macro_rules! symbol {
    ($name:ident) => {{
        unsafe extern "C" {
            static $name: u8;
        }
        // The compiler takes two symbols for two addresses, but these can be the same.
        core::hint::black_box(&raw const $name as usize)
    }};
}
pub(crate) use symbol;

/// Makes `core` the calling core's.
pub fn start(core: &'static Core) {
    core.this.set(core);
    GsBase::write(VirtAddr::from_ptr(core));

    // SAFETY: no C code has run on this core yet.
    let thread = unsafe { &mut *core.thread.get() };
    let start = symbol!(pavo_tls_start);
    // SAFETY: the linker put the variables' first values there.
    let values = unsafe { core::slice::from_raw_parts(start as *const u8, symbol!(pavo_tls_data_end) - start) };
    thread.locals[THREAD_LOCALS_MAX_BYTES - (symbol!(pavo_tls_end) - start)..][..values.len()].copy_from_slice(values);
    thread.control[0] = thread.control.as_ptr() as u64;
    FsBase::write(VirtAddr::new(thread.control[0]));
}

/// Sets the value with which C code guards its stack frames. No such frame may be live.
pub fn set_stack_canary(canary: u64) {
    // SAFETY: FS points at this core's control block.
    unsafe { asm!("mov qword ptr fs:[0x28], {}", in(reg) canary, options(nostack, preserves_flags)) }
}

pub fn is_virtual() -> bool {
    processor() != Processor::Bare
}

static WANTS_WIDE_VECTORS: AtomicBool = AtomicBool::new(false);

/// Lets code use AVX and AVX-512, if the CPU has them. Call while the other cores are held: each follows as it is
/// released, before it runs a driver or a fiber.
pub fn enable_wide_vectors() {
    assert!(!smp::are_released(), "the other cores may already run code that uses wide vectors");
    WANTS_WIDE_VECTORS.store(true, Release);
    follow_wide_vectors();
}

/// Enables them on the calling core, if they are wanted.
pub fn follow_wide_vectors() {
    const HAS_XSAVE: u32 = 1 << 26;
    const X87_TO_AVX512: u32 = 0xe7;
    if WANTS_WIDE_VECTORS.load(Acquire) && __cpuid(1).ecx & HAS_XSAVE != 0 {
        // SAFETY: the CPU has the register, and lists the parts that are enabled in it.
        unsafe {
            Cr4::update(|flags| flags.insert(Cr4Flags::OSXSAVE));
            XCr0::write_raw((__cpuid_count(0xd, 0).eax & X87_TO_AVX512).into());
        }
    }
}

/// Fibers stay on their core, so the reference stays right.
#[inline(always)]
pub fn this() -> &'static Core {
    let core: *const Core;
    // SAFETY: `start` stored the block's address there before anything else ran.
    unsafe {
        asm!("mov {}, qword ptr gs:[8]", out(reg) core, options(nostack, pure, nomem, preserves_flags));
        &*core
    }
}

impl Core {
    const fn new(number: u32) -> Self {
        Self {
            no_yield: Cell::new(0),
            number,
            this: Cell::new(core::ptr::null()),
            fault_scratch: UnsafeCell::new([0; _]),
            fibers: CoreFibers::new(),
            quick_lists: QuickLists::new(),
            stash: Stash::new(),
            tss: OnceCell::new(),
            gdt: OnceCell::new(),
            thread: UnsafeCell::new(Thread { locals: [0; _], control: [0; _] }),
        }
    }

    pub fn new_leaked(number: usize) -> &'static Self {
        Box::leak(Box::new(Self::new(number as u32)))
    }

    /// Whether the caller is a fiber outside any no-yield section.
    #[inline]
    pub fn may_yield(&self) -> bool {
        self.no_yield.get() == 0
    }
}
