//! `memcpy`, `memmove`, `memset` and `memcmp`. Outside the kernel they have only Pavo's names.

use core::sync::atomic::{AtomicBool, AtomicUsize};

static IS_WIDE: AtomicBool = AtomicBool::new(false);
static STRING_MIN_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);

core::arch::global_asm!(
    include_str!("bytes.s"),
    standard_names = const cfg!(pavo_kernel) as u8,
    is_wide = sym IS_WIDE,
    string_min_bytes = sym STRING_MIN_BYTES,
);

/// From now on, long ranges move through SSE registers, and the longest by string instructions if those are fast.
#[cfg(any(pavo_kernel, test))]
pub fn use_wide_moves(has_fast_strings: bool) {
    use core::sync::atomic::Ordering::Relaxed;
    STRING_MIN_BYTES.store(if has_fast_strings { crate::limits::STRING_MOVE_MIN_BYTES } else { usize::MAX }, Relaxed);
    IS_WIDE.store(true, Relaxed);
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    unsafe extern "C" {
        fn pavo_memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8;
        fn pavo_memset(to: *mut u8, byte: i32, len: usize) -> *mut u8;
        fn pavo_memcmp(left: *const u8, right: *const u8, len: usize) -> i32;
    }

    fn pattern() -> Vec<u8> {
        (0..1200u32).map(|at| (at * 7 + at / 256) as u8).collect()
    }

    #[test]
    fn narrow_and_wide_moves_do_the_same() {
        for has_fast_strings in [None, Some(false), Some(true)] {
            has_fast_strings.into_iter().for_each(super::use_wide_moves);
            moves_of_every_length_and_overlap();
            fills_of_every_length();
            long_moves_and_fills();
        }
    }

    fn long_moves_and_fills() {
        for (len, to) in (2000..2100).flat_map(|len| [0, 2150, 2203, 4401].map(|to| (len, to))) {
            let (mut expected, mut bytes) = (pattern().repeat(6), pattern().repeat(6));
            let start = bytes.as_mut_ptr();
            expected.copy_within(2200..2200 + len, to);
            // SAFETY: both ranges are inside the vector.
            unsafe { assert_eq!(pavo_memmove(start.add(to), start.add(2200), len), start.add(to)) };
            assert!(bytes == expected, "{len} bytes to {to}");
            expected[to..to + len].fill(0xa5);
            // SAFETY: the range is inside the vector.
            unsafe { assert_eq!(pavo_memset(start.add(to), 0x1a5, len), start.add(to)) };
            assert!(bytes == expected, "{len} bytes at {to}");
        }
    }

    fn moves_of_every_length_and_overlap() {
        let pattern = pattern();
        for (len, to) in (0..400).flat_map(|len| (0..800).map(move |to| (len, to))) {
            let (mut expected, mut bytes) = (pattern.clone(), pattern.clone());
            expected.copy_within(400..400 + len, to);
            let start = bytes.as_mut_ptr();
            // SAFETY: both ranges are inside the vector.
            unsafe { assert_eq!(pavo_memmove(start.add(to), start.add(400), len), start.add(to)) };
            assert!(bytes == expected, "{len} bytes to {to}");
        }
    }

    fn fills_of_every_length() {
        for len in 0..400 {
            let (mut expected, mut bytes) = (pattern(), pattern());
            expected[3..3 + len].fill(0xa5);
            // SAFETY: the range is inside the vector.
            unsafe { pavo_memset(bytes.as_mut_ptr().add(3), 0x1a5, len) };
            assert!(bytes == expected, "{len} bytes");
        }
    }

    #[test]
    fn comparisons_follow_the_first_difference() {
        for (len, at) in (0..70).flat_map(|len| (0..=len).map(move |at| (len, at))) {
            let (left, mut right) = (pattern(), pattern());
            right[at] ^= 0x80;
            right[at + 1] ^= 0xff;
            // SAFETY: both ranges are inside their vectors.
            let order = unsafe { pavo_memcmp(left.as_ptr(), right.as_ptr(), len) };
            assert_eq!(order.cmp(&0), left[..len].cmp(&right[..len]), "{len} bytes, differing at {at}");
        }
    }
}
