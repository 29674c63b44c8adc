//! What runs the code: a processor itself, a hypervisor on one, or QEMU's emulator.
//!
//! Their costs differ so much that some tuning suits only one of them.

use core::arch::x86_64::__cpuid;
use spin::Once;

const HYPERVISOR_PRESENT: u32 = 1 << 31;
const HYPERVISOR_LEAF: u32 = 0x4000_0000;
const TCG_SIGNATURE: &[u8] = b"TCGTCGTCGTCG";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    Bare,
    /// A real one under a hypervisor, such as KVM.
    Virtual,
    /// QEMU's TCG.
    Emulated,
}

impl Processor {
    /// `features` is ECX of CPUID's leaf 1. The signature means nothing unless that says there is a hypervisor.
    fn from_cpuid(features: u32, signature: [u32; 3]) -> Self {
        match signature.map(u32::to_le_bytes).as_flattened() {
            _ if features & HYPERVISOR_PRESENT == 0 => Self::Bare,
            TCG_SIGNATURE => Self::Emulated,
            _ => Self::Virtual,
        }
    }
}

pub fn processor() -> Processor {
    static FOUND: Once<Processor> = Once::new();
    *FOUND.call_once(|| {
        let hypervisor = __cpuid(HYPERVISOR_LEAF);
        Processor::from_cpuid(__cpuid(1).ecx, [hypervisor.ebx, hypervisor.ecx, hypervisor.edx])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tcg_is_taken_for_an_emulator() {
        let decide = |features, signature: &[u8; 12]| {
            let word = |index: usize| u32::from_le_bytes(signature.as_chunks().0[index]);
            Processor::from_cpuid(features, core::array::from_fn(word))
        };
        assert_eq!(decide(HYPERVISOR_PRESENT, b"TCGTCGTCGTCG"), Processor::Emulated);
        assert_eq!(decide(!HYPERVISOR_PRESENT, b"TCGTCGTCGTCG"), Processor::Bare);
        for signature in [b"KVMKVMKVM\0\0\0", b"Microsoft Hv", b"VMwareVMware", b"XenVMMXenVMM", &[0; 12]] {
            assert_eq!(decide(HYPERVISOR_PRESENT, signature), Processor::Virtual);
        }
    }
}
