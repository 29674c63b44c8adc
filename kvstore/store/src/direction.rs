//! The two ways to go through keys.

use crate::codec::compare;
use core::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

impl Direction {
    /// `Less` if `a` is met first.
    #[inline]
    pub(crate) fn order(self, a: &[u8], b: &[u8]) -> Ordering {
        if self == Self::Forward { compare(a, b) } else { compare(b, a) }
    }
}
