//! Whether this CPU can run the SPDK that was linked, which by default is compiled for its build machine's.

use core::arch::x86_64::{__cpuid, __cpuid_count};

/// The extensions that the C compiler announces for SPDK's target architecture.
const ASSUMED: &str = env!("PAVO_SPDK_EXTENSIONS");

/// An extension that SPDK's code may use and this CPU lacks. Only those that compilers use unasked are looked at.
pub fn missing_extension() -> Option<&'static str> {
    let (basic, extended) = (__cpuid(1).ecx, __cpuid(0x8000_0001).ecx);
    let structured = (__cpuid(0).eax >= 7).then(|| __cpuid_count(7, 0));
    let (ebx, ecx) = structured.map_or((0, 0), |leaf| (leaf.ebx, leaf.ecx));
    let extensions = [
        ("SSE3", basic, 0),
        ("SSSE3", basic, 9),
        ("FMA", basic, 12),
        ("SSE4_1", basic, 19),
        ("SSE4_2", basic, 20),
        ("MOVBE", basic, 22),
        ("POPCNT", basic, 23),
        ("AVX", basic, 28),
        ("LZCNT", extended, 5),
        ("BMI", ebx, 3),
        ("AVX2", ebx, 5),
        ("BMI2", ebx, 8),
        ("AVX512F", ebx, 16),
        ("AVX512DQ", ebx, 17),
        ("AVX512BW", ebx, 30),
        ("AVX512VL", ebx, 31),
        ("AVX512VBMI", ecx, 1),
    ];
    let mut lacking = extensions.into_iter().filter(|&(_, word, bit)| word >> bit & 1 == 0).map(|(name, ..)| name);
    lacking.find(|&name| ASSUMED.split(' ').any(|assumed| assumed == name))
}
