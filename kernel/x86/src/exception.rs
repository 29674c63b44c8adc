//! Exceptions and interrupts. Each enters on a stack of its own, because compiled code uses the red zone.

use crate::cpu::{self, Core, symbol};
use crate::limits::EXCEPTION_STACK_BYTES;
use crate::memory::{self, layout, stacks, tlb, window};
use crate::{fiber, power, profile, smp};
use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{CS, Segment};
use x86_64::instructions::tables::{lidt, load_tss};
use x86_64::registers::control::Cr2;
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::tss::TaskStateSegment;

const NMI: u64 = 2;
const DOUBLE_FAULT: u64 = 8;
const PAGE_FAULT: u64 = 14;
const MACHINE_CHECK: u64 = 18;

core::arch::global_asm!(
    include_str!("exception.s"),
    exception = sym exception,
    window_fault = sym window::fault,
    scratch = const core::mem::offset_of!(Core, fault_scratch),
    window_bits = const layout::WINDOW_BYTES.ilog2(),
    window_tag = const layout::WINDOW / layout::WINDOW_BYTES,
);

#[repr(C)]
struct Trap {
    vector: u64,
    error: u64,
    rip: usize,
    cs: u64,
    rflags: u64,
    rsp: usize,
}

/// The tops of a core's stacks for exceptions, for interrupts, and for what may come in the middle of either.
pub struct Stacks([usize; 3]);

impl Stacks {
    pub fn of_first_core() -> Self {
        Self([symbol!(pavo_exception_stack_top), symbol!(pavo_interrupt_stack_top), symbol!(pavo_emergency_stack_top)])
    }

    pub fn allocate() -> Option<Self> {
        let [exception, interrupt, emergency] = EXCEPTION_STACK_BYTES.map(memory::allocate_stack);
        Some(Self([exception?, interrupt?, emergency?]))
    }
}

/// Each core calls this once.
pub fn start(stacks: &Stacks) {
    static IDT: Once<[u128; 256]> = Once::new();

    let core = cpu::this();
    let tss = core.tss.get_or_init(|| {
        let mut tss = TaskStateSegment::new();
        for (index, top) in stacks.0.into_iter().enumerate() {
            tss.interrupt_stack_table[index] = VirtAddr::new(top as u64);
        }
        tss
    });
    let mut gdt = GlobalDescriptorTable::new();
    let (code, task) = (gdt.append(Descriptor::kernel_code_segment()), gdt.append(Descriptor::tss_segment(tss)));
    core.gdt.get_or_init(|| gdt).load();

    let gate = |vector: usize| {
        let stub = symbol!(pavo_exception_stubs) + 16 * vector;
        let (entry, stack): (usize, u128) = match vector as u64 {
            PAGE_FAULT => (symbol!(pavo_page_fault), 1),
            NMI | DOUBLE_FAULT | MACHINE_CHECK => (stub, 3),
            0..32 => (stub, 1),
            _ => (symbol!(pavo_interrupt), 2),
        };
        let entry = entry as u128;
        entry & 0xffff | u128::from(code.0) << 16 | stack << 32 | 0x8e << 40 | entry >> 16 << 48
    };
    let idt = IDT.call_once(|| core::array::from_fn(gate));
    // SAFETY: the tables are static, and describe the code that is running.
    unsafe {
        CS::set_reg(code);
        load_tss(task);
        lidt(&DescriptorTablePointer { limit: size_of_val(idt) as u16 - 1, base: VirtAddr::from_ptr(idt) });
    }
}

extern "C" fn exception(trap: &Trap) {
    let address = Cr2::read_raw() as usize;
    match trap.vector {
        NMI => {
            smp::obey_stop();
            if !tlb::catch_up() && pavo_api::cores::current() == 0 {
                profile::sample(trap.rip);
            }
        }
        PAGE_FAULT if trap.error & 1 == 0 && stacks::grow(address) => {}
        _ => fatal(trap, address),
    }
}

#[cold]
#[inline(never)]
fn fatal(trap: &Trap, address: usize) -> ! {
    let Trap { vector, error, rip, rsp, .. } = *trap;
    let fiber = fiber::current_name();
    let what = match vector {
        PAGE_FAULT if stacks::is_guard(address) => format_args!("stack overflow"),
        PAGE_FAULT if error & 16 != 0 => format_args!("jump to {address:#x}, which is not code,"),
        PAGE_FAULT if error & 3 == 3 => format_args!("write to read-only address {address:#x}"),
        PAGE_FAULT => format_args!("access to unmapped address {address:#x}"),
        0 => format_args!("division error"),
        6 => format_args!("invalid instruction"),
        DOUBLE_FAULT => format_args!("double fault"),
        13 => format_args!("general protection fault {error:#x}"),
        MACHINE_CHECK => format_args!("machine check"),
        _ => format_args!("exception {vector}, code {error:#x},"),
    };
    power::crash(format_args!("{what} at {rip:#x} in {fiber}"), rsp)
}
