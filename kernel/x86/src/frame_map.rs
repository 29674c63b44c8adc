//! Which frames are free, and which the page cache has.
//!
//! The cache takes the highest free frames and all others take the lowest. So what cannot be moved gathers at the
//! bottom, and above it lie long runs that are free or that the cache can vacate.

use crate::limits::RUN_SEARCH_MAX_GAPS;
use core::ops::Range;

const BITS: usize = u64::BITS as usize;

pub struct FrameMap<'a> {
    free: &'a mut [u64],
    cached: &'a mut [u64],
    /// A bit for each word of `free` that is not zero.
    summary: &'a mut [u64],
    /// The summary's other words are zero.
    occupied: Range<usize>,
}

/// The words that hold a range's bits, each with the mask of those.
fn masks(frames: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let below = |word: usize, end: usize| !u64::MAX.unbounded_shl(end.saturating_sub(word * BITS).min(BITS) as u32);
    let words = frames.start / BITS..frames.end.div_ceil(BITS);
    words.map(move |word| (word, below(word, frames.end) & !below(word, frames.start)))
}

impl<'a> FrameMap<'a> {
    pub const fn empty() -> Self {
        Self { free: &mut [], cached: &mut [], summary: &mut [], occupied: 0..0 }
    }

    /// The room that a map of this many frames needs.
    pub fn words(frames: usize) -> usize {
        2 * frames.div_ceil(BITS) + frames.div_ceil(BITS * BITS)
    }

    /// No frame is free at first.
    pub fn new(frames: usize, words: &'a mut [u64]) -> Self {
        words.fill(0);
        let (free, rest) = words.split_at_mut(frames.div_ceil(BITS));
        let (cached, summary) = rest.split_at_mut(free.len());
        Self { free, cached, summary, occupied: 0..0 }
    }

    #[inline]
    fn set_free(&mut self, word: usize, bits: u64) {
        let (at, bit) = (word / BITS, 1 << (word % BITS));
        self.free[word] = bits;
        if bits == 0 {
            self.summary[at] &= !bit;
        } else {
            self.summary[at] |= bit;
            self.occupied = self.occupied.start.min(at)..self.occupied.end.max(at + 1);
        }
    }

    #[inline]
    fn take_from(&mut self, word: usize) -> usize {
        let bits = self.free[word];
        self.set_free(word, bits & (bits - 1));
        word * BITS + bits.trailing_zeros() as usize
    }

    pub fn take_lowest(&mut self) -> Option<usize> {
        let at = self.occupied.clone().find(|&at| self.summary[at] != 0)?;
        self.occupied.start = at;
        Some(self.take_from(at * BITS + self.summary[at].trailing_zeros() as usize))
    }

    pub fn take_for_cache(&mut self) -> Option<usize> {
        let at = self.occupied.clone().rfind(|&at| self.summary[at] != 0)?;
        self.occupied.end = at + 1;
        let frame = self.take_from(at * BITS + self.summary[at].ilog2() as usize);
        self.cached[frame / BITS] |= 1 << (frame % BITS);
        Some(frame)
    }

    /// The frame stays taken, but not by the cache.
    #[inline]
    pub fn leave_cache(&mut self, frame: usize) {
        self.cached[frame / BITS] &= !(1 << (frame % BITS));
    }

    /// Frees those of the frames that the cache does not have, and says how many.
    #[inline]
    pub fn give(&mut self, frames: Range<usize>) -> usize {
        let give = |(word, mask): (usize, u64)| {
            assert!(self.free[word] & mask == 0, "a frame is freed twice");
            let given = mask & !self.cached[word];
            self.set_free(word, self.free[word] | given);
            given.count_ones() as usize
        };
        masks(frames).map(give).sum()
    }

    /// Takes those of the frames that are free, and says how many.
    pub fn take(&mut self, frames: Range<usize>) -> usize {
        let take = |(word, mask): (usize, u64)| {
            let bits = self.free[word];
            self.set_free(word, bits & !mask);
            (bits & mask).count_ones() as usize
        };
        masks(frames).map(take).sum()
    }

    pub fn count_cached(&self, frames: Range<usize>) -> usize {
        masks(frames).map(|(word, mask)| (self.cached[word] & mask).count_ones() as usize).sum()
    }

    /// The lowest run of frames that are free or, if `may_be_cached`, the cache's. Where memory is in many small pieces
    /// it may give up before it finds one.
    pub fn find_run(&self, len: usize, may_be_cached: bool) -> Option<Range<usize>> {
        let usable = |word: usize| self.free[word] | if may_be_cached { self.cached[word] } else { 0 };
        let first = |frames: Range<usize>, flip: u64| {
            let found = masks(frames).map(|(word, mask)| (word, (usable(word) ^ flip) & mask)).find(|it| it.1 != 0);
            found.map(|(word, bits)| word * BITS + bits.trailing_zeros() as usize)
        };
        let (mut start, end) = (0, self.free.len() * BITS);
        for _ in 0..RUN_SEARCH_MAX_GAPS {
            start = first(start..end, 0).filter(|start| start + len <= end)?;
            match first(start..start + len, u64::MAX) {
                Some(gap) => start = gap,
                None => return Some(start..start + len),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    enum Use {
        Free,
        Cached,
        Taken,
    }

    #[test]
    fn it_agrees_with_a_plain_array() {
        const FRAMES: usize = 9000;
        let (mut words, mut model) = (vec![7; FrameMap::words(FRAMES)], vec![Use::Taken; FRAMES]);
        let mut map = FrameMap::new(FRAMES, &mut words);
        let mut state = 1u64;
        let mut below = |end: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % end
        };
        let change =
            |model: &mut [Use], from, to| model.iter_mut().filter(|it| **it == from).map(|it| *it = to).count();
        for _ in 0..20_000 {
            let (start, len) = (below(FRAMES), 1 + below(300));
            let frames = start..FRAMES.min(start + len);
            match below(8) {
                0 => {
                    let frames = start..frames.clone().find(|&at| model[at] == Use::Free).unwrap_or(frames.end);
                    assert_eq!(map.give(frames.clone()), change(&mut model[frames], Use::Taken, Use::Free));
                }
                1 => assert_eq!(map.take(frames.clone()), change(&mut model[frames], Use::Free, Use::Taken)),
                2 => {
                    let lowest = model.iter().position(|&it| it == Use::Free);
                    assert_eq!(map.take_lowest(), lowest);
                    lowest.into_iter().for_each(|frame| model[frame] = Use::Taken);
                }
                3 | 4 => {
                    let (highest, taken) = (model.iter().rposition(|&it| it == Use::Free), map.take_for_cache());
                    assert_eq!(taken.map(|frame| frame / BITS), highest.map(|frame| frame / BITS));
                    assert!(taken.is_none_or(|frame| change(&mut model[frame..=frame], Use::Free, Use::Cached) == 1));
                }
                5 => {
                    let cached = change(&mut model[frames.clone()], Use::Cached, Use::Taken);
                    assert_eq!(map.count_cached(frames.clone()), cached);
                    frames.for_each(|frame| map.leave_cache(frame));
                }
                kind => {
                    let mut run = 0;
                    let last = model.iter().position(|&it| {
                        run = if it == Use::Free || (it == Use::Cached && kind == 6) { run + 1 } else { 0 };
                        run == len
                    });
                    assert_eq!(map.find_run(len, kind == 6), last.map(|last| last + 1 - len..last + 1));
                }
            }
        }
    }
}
