//! A leaf's Bloom filter, with four probes. In the deepest run, about one miss in 80 gets through. Most lookups pass all the
//! other runs, so there it is one in 400.
//!
//! It also has the *families* of its keys, which are their prefixes of certain lengths. So if the leaf is lost, a scan of
//! a family that was not in it can go on.

use crate::limits::{FILTER_MAX_BYTES, SHORT_KEY_MAX_BYTES};
use core::ops::RangeInclusive;

const DEEPEST_BITS_PER_KEY: usize = 10;
const UPPER_BITS_PER_KEY: usize = 16;
const PROBES: u32 = 4;

/// Covers only the part of a key that a node holds, so a filter can be built from the node alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FilterHash(u64);

/// The lengths of the prefixes that a filter has. Bit `n` stands for `n + 3` bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Families(pub u8);

impl Families {
    const LENGTHS: RangeInclusive<usize> = 3..=9;
    /// An index cell keeps them in these bits of its link, which no page number reaches.
    pub const SHIFT: u32 = 41;
    pub const MASK: u64 = 0x7f << Self::SHIFT;

    /// A length that cannot be had is left out.
    pub fn with(self, len: usize) -> Self {
        Self(self.0 | if Self::LENGTHS.contains(&len) { 1 << (len - Self::LENGTHS.start()) } else { 0 })
    }

    pub fn lengths(self) -> impl Iterator<Item = usize> {
        Self::LENGTHS.enumerate().filter(move |(bit, _)| self.0 >> bit & 1 != 0).map(|(_, len)| len)
    }
}

impl FilterHash {
    #[inline]
    pub fn new(key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(&key[..key.len().min(SHORT_KEY_MAX_BYTES)]))
    }

    #[inline]
    fn bits(self, filter_bytes: usize) -> impl Iterator<Item = (usize, u8)> {
        (0..PROBES).map(move |probe| {
            let bit = (usize::from((self.0 >> (16 * probe)) as u16) * filter_bytes * 8) >> 16;
            (bit / 8, 1 << (bit % 8))
        })
    }

    #[inline]
    pub fn add_to(self, filter: &mut [u8]) {
        for (byte, mask) in self.bits(filter.len()) {
            filter[byte] |= mask;
        }
    }

    #[inline]
    pub fn may_be_in(self, filter: &[u8]) -> bool {
        self.bits(filter.len()).all(|(byte, mask)| filter.get(byte).is_none_or(|bits| bits & mask != 0))
    }
}

pub(crate) fn bytes_for(keys: usize, is_deepest: bool) -> usize {
    (keys * if is_deepest { DEEPEST_BITS_PER_KEY } else { UPPER_BITS_PER_KEY }).div_ceil(8).min(FILTER_MAX_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_pass_and_few_others_do() {
        let hash = |n: u32| FilterHash::new(&n.to_be_bytes());
        let mut filter = alloc::vec![0; bytes_for(120, true)];
        (0..120).for_each(|n| hash(n).add_to(&mut filter));
        assert!((0..120).all(|n| hash(n).may_be_in(&filter)));
        assert!((120..100_120).filter(|&n| hash(n).may_be_in(&filter)).count() < 2000);
    }
}
