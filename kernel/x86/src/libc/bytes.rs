//! `memcpy`, `memmove`, `memset` and `memcmp`. Outside the kernel they have only Pavo's names.

core::arch::global_asm!(include_str!("bytes.s"), standard_names = const cfg!(pavo_kernel) as u8);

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
    fn moves_of_every_length_and_overlap() {
        for (len, to) in (0..400).flat_map(|len| (0..800).map(move |to| (len, to))) {
            let (mut expected, mut bytes) = (pattern(), pattern());
            expected.copy_within(400..400 + len, to);
            let start = bytes.as_mut_ptr();
            // SAFETY: both ranges are inside the vector.
            unsafe { assert_eq!(pavo_memmove(start.add(to), start.add(400), len), start.add(to)) };
            assert!(bytes == expected, "{len} bytes to {to}");
        }
    }

    #[test]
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
