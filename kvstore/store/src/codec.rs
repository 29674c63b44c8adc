//! Integers and byte strings on the volume. Fixed-width integers are little-endian; varints are LEB128.

use alloc::vec::Vec;

/// Each method gives `None` if too few bytes are left.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Some(value)
    }

    #[inline]
    pub fn length(&mut self) -> Option<usize> {
        let (len, rest) = match *self.0 {
            [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
            [low, high @ ..0x80, ref rest @ ..] => (usize::from(low & 0x7f) | usize::from(high) << 7, rest),
            _ => return self.varint().map(|len| len as usize),
        };
        self.0 = rest;
        Some(len)
    }

    pub fn signed(&mut self) -> Option<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.length()?;
        self.take(len)
    }

    /// Appends what [`Writer::sparse`] wrote.
    pub fn sparse(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let mut mask = 0;
        for at in 0..self.length()? {
            mask = if at % 8 == 0 { self.u8()? } else { mask >> 1 };
            out.push(if mask & 1 == 0 { 0 } else { self.u8()? });
        }
        Some(())
    }
}

pub(crate) trait Writer {
    fn u8(&mut self, byte: u8);

    fn bytes(&mut self, bytes: &[u8]);

    fn u64(&mut self, value: u64) {
        self.bytes(&value.to_le_bytes());
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.u8(value as u8);
    }

    fn length(&mut self, len: usize) {
        self.varint(len as u64);
    }

    fn signed(&mut self, value: i64) {
        self.varint((value << 1 ^ value >> 63) as u64);
    }

    fn string(&mut self, bytes: &[u8]) {
        self.length(bytes.len());
        self.bytes(bytes);
    }

    /// For bytes with many zeros, such as wide ids: their length, then for each eight a bit for each that is not zero,
    /// and those.
    fn sparse(&mut self, bytes: &[u8]) {
        self.length(bytes.len());
        for group in bytes.chunks(8) {
            self.u8(group.iter().rev().fold(0, |mask, &byte| mask << 1 | u8::from(byte != 0)));
            group.iter().filter(|&&byte| byte != 0).for_each(|&byte| self.u8(byte));
        }
    }
}

impl Writer for Vec<u8> {
    #[inline]
    fn u8(&mut self, byte: u8) {
        self.push(byte);
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// The first `N` bytes, filled up with zeros. Strings that differ in these are in the same order as these are.
#[inline]
pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| core::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
}

/// The length of the prefix that two strings share.
#[inline]
pub(crate) fn shared_len(a: &[u8], b: &[u8]) -> usize {
    let len = a.len().min(b.len());
    let mut at = 0;
    while let (Some(x), Some(y)) = (a[at..len].first_chunk(), b[at..len].first_chunk()) {
        let difference = u64::from_le_bytes(*x) ^ u64::from_le_bytes(*y);
        if difference != 0 {
            return at + difference.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while at < len && a[at] == b[at] {
        at += 1;
    }
    at
}

/// The same order as `a.cmp(b)`. Keys are short, so a call to `memcmp` would cost more than the comparison.
#[inline]
pub(crate) fn compare(a: &[u8], b: &[u8]) -> core::cmp::Ordering {
    let at = shared_len(a, b);
    a.get(at).cmp(&b.get(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signed_varints_round_trip_and_a_cut_one_is_noticed() {
        for value in [0, 1, -1, 63, -64, 64, 1 << 40, i64::MAX, i64::MIN] {
            let mut bytes = Vec::new();
            bytes.signed(value);
            assert_eq!(Reader(&bytes).signed(), Some(value));
            assert_eq!(Reader(&bytes[..bytes.len() - 1]).signed(), None);
        }
    }

    #[test]
    fn compare_agrees_with_the_standard_order() {
        let string = |len: usize, at: usize| (0..len).map(|i| if i == at { 0x90 } else { 7 }).collect::<Vec<u8>>();
        let strings: Vec<_> = (0..19).flat_map(|len| (0..=len).map(move |at| string(len, at))).collect();
        for (a, b) in strings.iter().flat_map(|a| strings.iter().map(move |b| (a, b))) {
            assert_eq!(compare(a, b), a.cmp(b));
        }
    }
}
