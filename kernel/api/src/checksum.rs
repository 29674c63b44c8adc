//! The 56-bit checksum of 4 KiB whose last word is given apart: a CRC32C, above 24 bits of Fletcher's sums.
//!
//! The CRC catches any burst of 32 bits, any three flipped bits and any odd number of them. Alone it would miss other
//! damage one time in 2^32, so every word also goes into sums that have nothing in common with it. They are two 64-bit
//! sums, of the even and of the odd words, and the sums of their partial sums, which make each word's place count.
//!
//! Both methods give the same value.

use crate::processor::{Processor, processor};
use core::arch::asm;
use core::arch::x86_64::{__cpuid, __m128i, _mm_crc32_u64, _mm_setzero_si128, _rdtsc};
use core::hint::black_box;
use core::mem::transmute;
use spin::Once;

const BYTES: usize = 4096;
/// The instruction takes three cycles and can start one in each, so it works on four parts at once.
const PART_BYTES: usize = BYTES / 4;
/// Castagnoli's, with its lowest power in the highest bit.
const POLYNOMIAL: u32 = 0x82f6_3b78;
const HAS_SSE4_2: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// SSE4.2's `crc32`. Only [`method`] says that it may be used.
    Instruction,
    Portable,
}

struct Parts {
    crc: u32,
    sums: [u64; 2],
    sums_of_sums: [u64; 2],
}

#[repr(align(16))]
struct Aligned([u8; BYTES]);

/// The method in use. An emulator may work the instruction out a bit at a time, so there the clock decides.
#[inline]
pub fn method() -> Method {
    static CHOSEN: Once<Method> = Once::new();
    *CHOSEN.call_once(|| {
        let has_instruction = __cpuid(1).ecx & HAS_SSE4_2 != 0;
        // SAFETY: it is called only if the processor has the instruction.
        let is_slow = || cycles(|bytes| unsafe { by_instruction(bytes, 0) }) > cycles(|bytes| portably(bytes, 0));
        match has_instruction && !(processor() == Processor::Emulated && is_slow()) {
            true => Method::Instruction,
            false => Method::Portable,
        }
    })
}

/// The quickest of several runs, which is the least disturbed.
fn cycles(run: fn(&[u8; BYTES]) -> u64) -> u64 {
    let bytes = Aligned(core::array::from_fn(|at| (at * 167 + at / 7) as u8));
    // SAFETY: every x86-64 has the instruction.
    let now = || unsafe { _rdtsc() };
    let time = |_| {
        let start = now();
        black_box(run(black_box(&bytes.0)));
        now().wrapping_sub(start)
    };
    (0..8).map(time).fold(u64::MAX, u64::min)
}

/// The checksum, in the upper 56 bits, of `bytes` with `last` in place of their last eight.
#[inline]
pub fn checksum(bytes: &[u8; BYTES], last: u64) -> u64 {
    match method() {
        // SAFETY: the processor has the instruction.
        Method::Instruction => unsafe { by_instruction(bytes, last) },
        Method::Portable => portably(bytes, last),
    }
}

impl Parts {
    #[inline(always)]
    fn finish(self) -> u64 {
        let mix = |mixed: u64, sum: u64| {
            let product = u128::from(mixed ^ sum) * 0x9e37_79b9_7f4a_7c15;
            (product >> 64) as u64 ^ product as u64
        };
        let mixed = self.sums.into_iter().chain(self.sums_of_sums).fold(0x243f_6a88_85a3_08d3, mix);
        u64::from(self.crc) << 32 | mixed >> 40 << 8
    }
}

/// A remainder times x to this power.
const fn shifted(mut remainder: u32, mut bits: usize) -> u32 {
    while bits > 0 {
        (remainder, bits) = (remainder >> 1 ^ ((remainder & 1) * POLYNOMIAL), bits - 1);
    }
    remainder
}

/// Each byte's product with a remainder, which stands for the byte's highest bit.
const fn products(mut remainder: u32) -> [u32; 256] {
    let (mut table, mut bit) = ([0; 256], 128);
    while bit > 0 {
        let mut higher = 0;
        while higher < 256 {
            table[higher + bit] = table[higher] ^ remainder;
            higher += 2 * bit;
        }
        (remainder, bit) = (shifted(remainder, 1), bit / 2);
    }
    table
}

static PAST_BYTE: [u32; 256] = products(POLYNOMIAL);

/// What each byte of a remainder becomes after a part of zeros.
static PAST_PART: [[u32; 256]; 4] = {
    let power = shifted(1 << 31, 8 * PART_BYTES);
    [products(shifted(power, 24)), products(shifted(power, 16)), products(shifted(power, 8)), products(power)]
};

#[target_feature(enable = "sse4.2")]
fn by_instruction(bytes: &[u8; BYTES], last: u64) -> u64 {
    if !bytes.as_ptr().cast::<Aligned>().is_aligned() {
        return by_instruction_on_a_copy(bytes, last);
    }
    let (mut crcs, mut sums, mut sums_of_sums) =
        ([u64::from(!0u32), 0, 0, 0], _mm_setzero_si128(), _mm_setzero_si128());
    // SAFETY: the two rounds read the bytes, which are aligned, and no others.
    unsafe {
        asm!(
            "2:",
            ".set .Lat, 0",
            ".rept {part} / 2 / 8",
            "crc32 {0}, qword ptr [{parts} + .Lat]",
            "crc32 {1}, qword ptr [{parts} + .Lat + {part}]",
            "crc32 {2}, qword ptr [{parts} + .Lat + 2 * {part}]",
            "crc32 {3}, qword ptr [{parts} + .Lat + 3 * {part}]",
            "paddq {sums}, [{whole} + 4 * .Lat]",
            "paddq {sums_of_sums}, {sums}",
            "paddq {sums}, [{whole} + 4 * .Lat + 16]",
            "paddq {sums_of_sums}, {sums}",
            ".set .Lat, .Lat + 8",
            ".endr",
            "add {parts}, {part} / 2",
            "add {whole}, 2 * {part}",
            "cmp {whole}, {end}",
            "jne 2b",
            inout(reg) crcs[0],
            inout(reg) crcs[1],
            inout(reg) crcs[2],
            inout(reg) crcs[3],
            sums = inout(xmm_reg) sums,
            sums_of_sums = inout(xmm_reg) sums_of_sums,
            parts = inout(reg) bytes.as_ptr() => _,
            whole = inout(reg) bytes.as_ptr() => _,
            end = in(reg) bytes.as_ptr_range().end,
            part = const PART_BYTES,
            options(nostack, pure, readonly),
        );
    }
    let past_part = |crc: u32| (0..4).fold(0, |sum, at| sum ^ PAST_PART[at][usize::from(crc.to_le_bytes()[at])]);
    let crc = crcs[1..].iter().fold(crcs[0] as u32, |crc, &next| past_part(crc) ^ next as u32);
    // All of this is linear, so the last word can be exchanged afterwards.
    let found = u64::from_le_bytes(*bytes.last_chunk().expect("there is a last word"));
    let exchange = |pair: __m128i| {
        // SAFETY: any 16 bytes are two words.
        let [even, odd] = unsafe { transmute::<__m128i, [u64; 2]>(pair) };
        [even, odd.wrapping_add(last).wrapping_sub(found)]
    };
    Parts {
        crc: !crc ^ _mm_crc32_u64(0, found ^ last) as u32,
        sums: exchange(sums),
        sums_of_sums: exchange(sums_of_sums),
    }
    .finish()
}

#[cold]
#[inline(never)]
#[target_feature(enable = "sse4.2")]
fn by_instruction_on_a_copy(bytes: &[u8; BYTES], last: u64) -> u64 {
    by_instruction(&Aligned(*bytes).0, last)
}

/// The polynomial divides x^209 + x^144 + x^54 + x^39 + x^14 + 1. So a bit may be cleared if those 65, 155, 170, 195
/// and 209 places later are flipped, which clears all but the last four words with shifts. Tables would take a load for
/// each byte, and loads are what an emulator is slow at.
#[inline(never)]
fn portably(bytes: &[u8; BYTES], last: u64) -> u64 {
    let (mut flips, mut sums, mut sums_of_sums) = ([u64::from(!0u32), 0, 0, 0], [0u64; 2], [0u64; 2]);
    let mut add = |at: usize, word: u64| {
        sums[at % 2] = sums[at % 2].wrapping_add(word);
        sums_of_sums[at % 2] = sums_of_sums[at % 2].wrapping_add(sums[at % 2]);
    };
    let (tail, groups) = bytes.as_chunks::<8>().0.as_chunks::<4>().0.split_last().expect("there are words");
    for group in groups {
        let mut clear = |at: usize| {
            let word = u64::from_le_bytes(group[at]);
            add(at, word);
            let word = word ^ flips[0];
            flips = [
                flips[1] ^ word << 1,
                flips[2] ^ word >> 63 ^ word << 27 ^ word << 42,
                flips[3] ^ word >> 37 ^ word >> 22 ^ word << 3 ^ word << 17,
                word >> 61 ^ word >> 47,
            ];
        };
        clear(0);
        clear(1);
        clear(2);
        clear(3);
    }
    let mut crc = 0;
    for at in 0..4 {
        let word = if at < 3 { u64::from_le_bytes(tail[at]) } else { last };
        add(at, word);
        for byte in (word ^ flips[at]).to_le_bytes() {
            crc = crc >> 8 ^ PAST_BYTE[usize::from(crc as u8 ^ byte)];
        }
    }
    Parts { crc: !crc, sums, sums_of_sums }.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::collections::BTreeSet;
    use alloc::vec::Vec;
    use xxhash_rust::xxh64::xxh64;

    fn noise(seed: u64, len: usize) -> Vec<u8> {
        (0..len).map(|at| xxh64(&at.to_le_bytes(), seed) as u8).collect()
    }

    fn crc32c(bytes: &[u8]) -> u32 {
        !bytes.iter().fold(!0, |crc, &byte| shifted(crc ^ u32::from(byte), 8))
    }

    fn by_definition(bytes: &[u8; BYTES], last: u64) -> u64 {
        let bytes = [&bytes[..BYTES - 8], &last.to_le_bytes()].concat();
        let weighed = |lane: usize, weight: fn(u64) -> u64| {
            let words = bytes.as_chunks().0.iter().skip(lane).step_by(2).map(|word| u64::from_le_bytes(*word));
            words.zip(0..).fold(0u64, |sum, (word, at)| sum.wrapping_add(word.wrapping_mul(weight(at))))
        };
        let (sums, sums_of_sums) = ([0, 1].map(|it| weighed(it, |_| 1)), [0, 1].map(|it| weighed(it, |at| 256 - at)));
        Parts { crc: crc32c(&bytes), sums, sums_of_sums }.finish()
    }

    #[test]
    fn both_methods_follow_the_definition_at_any_alignment() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
        for seed in 0..200 {
            let bytes = noise(seed, BYTES + 16);
            let (bytes, last) = (bytes[seed as usize % 16..].first_chunk().unwrap(), xxh64(b"last", seed));
            assert_eq!(portably(bytes, last), by_definition(bytes, last));
            if __cpuid(1).ecx & HAS_SSE4_2 != 0 {
                // SAFETY: the processor has the instruction.
                assert_eq!(unsafe { by_instruction(bytes, last) }, by_definition(bytes, last));
            }
        }
    }

    /// A shifted copy of the polynomial is damage that no CRC sees. Sums of 24 bits leave few such pairs alike.
    #[test]
    fn the_sums_catch_what_the_crc_cannot() {
        for bytes in [[0; BYTES], *noise(1, BYTES).first_chunk().unwrap()] {
            let whole = checksum(&bytes, 7);
            let damaged = |bit: usize| {
                let (mut bytes, damage) = (bytes, (u64::from(POLYNOMIAL) << 1 | 1) << (bit % 8));
                bytes[bit / 8..].iter_mut().zip(damage.to_le_bytes()).for_each(|(byte, flips)| *byte ^= flips);
                checksum(&bytes, 7)
            };
            let found: Vec<_> = (0..8 * (BYTES - 16)).map(damaged).collect();
            assert!(found.iter().all(|&sum| sum >> 32 == whole >> 32 && sum != whole));
            assert!(found.iter().collect::<BTreeSet<_>>().len() > found.len() * 99 / 100);
        }
    }

    #[test]
    fn the_sums_notice_pieces_that_change_places() {
        let bytes: [u8; BYTES] = *noise(2, BYTES).first_chunk().unwrap();
        for (first, second) in (0..255).flat_map(|first| (0..first).map(move |second| (first, second))) {
            let mut swapped = bytes;
            swapped.as_chunks_mut::<16>().0.swap(first, second);
            assert_ne!(checksum(&swapped, 0) as u32, checksum(&bytes, 0) as u32);
        }
    }
}
