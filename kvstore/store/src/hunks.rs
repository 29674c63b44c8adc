//! Says how one body differs from another, in a few bytes.
//!
//! ```text
//! hunk:  offset | bytes removed | bytes inserted | those bytes
//! ```
//!
//! The numbers are varints. Hunks apply one after another, so two lists of them are joined by concatenation.

use crate::codec::{Reader, Writer, shared_len};
use alloc::vec::Vec;

/// A change of up to so many bytes in place, such as a count's, gets a hunk of its own...
const IN_PLACE_MAX_BYTES: usize = 16;
/// ...if so many that follow it are as they were.
const UNCHANGED_MIN_BYTES: usize = 6;

fn put(out: &mut Vec<u8>, offset: usize, removed: usize, inserted: &[u8]) {
    out.length(offset);
    out.length(removed);
    out.string(inserted);
}

fn take<'a>(from: &mut Reader<'a>) -> Option<(usize, usize, &'a [u8])> {
    Some((from.length()?, from.length()?, from.string()?))
}

fn shared_end_len(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_rchunks::<8>().1.iter().rev().zip(b.as_rchunks::<8>().1.iter().rev());
    let len = 8 * words.take_while(|(a, b)| a == b).count();
    len + a.iter().rev().zip(b.iter().rev()).skip(len).take_while(|(a, b)| a == b).count()
}

/// Replaces `out` with at least one hunk, which turn `old` into `new`. Says whether they fit in `room`.
pub(crate) fn find(old: &[u8], new: &[u8], room: usize, out: &mut Vec<u8>) -> bool {
    out.clear();
    let mut at = shared_len(old, new);
    let end_len = shared_end_len(&old[at..], &new[at..]);
    let (old, new) = (&old[..old.len() - end_len], &new[..new.len() - end_len]);
    while out.len() <= room
        && let Some(len) = (old[at..].windows(UNCHANGED_MIN_BYTES).zip(new[at..].windows(UNCHANGED_MIN_BYTES)))
            .take(IN_PLACE_MAX_BYTES + 1)
            .position(|(old, new)| old == new)
    {
        put(out, at, len, &new[at..at + len]);
        at += len + shared_len(&old[at + len..], &new[at + len..]);
    }
    out.len() + new.len() - at <= room && {
        put(out, at, old.len() - at, &new[at..]);
        out.len() <= room
    }
}

/// The length that they give a body of this length, or `None` if they do not fit it.
pub(crate) fn len_after(hunks: &[u8], mut len: usize) -> Option<usize> {
    let mut from = Reader(hunks);
    while !from.0.is_empty() {
        let (offset, removed, inserted) = take(&mut from)?;
        len = len.checked_sub(offset)?.checked_sub(removed)? + offset + inserted.len();
    }
    Some(len)
}

/// Changes the body that is in `out` from `start` on. `None` means that they do not fit it.
pub(crate) fn apply(hunks: &[u8], out: &mut Vec<u8>, start: usize) -> Option<()> {
    let mut from = Reader(hunks);
    while !from.0.is_empty() {
        let (offset, removed, inserted) = take(&mut from)?;
        let after = (out.len() - start).checked_sub(offset)?.checked_sub(removed)?;
        let (at, end) = (start + offset, start + offset + inserted.len());
        if removed != inserted.len() {
            out.resize(out.len().max(end + after), 0);
            out.copy_within(at + removed..at + removed + after, end);
            out.truncate(end + after);
        }
        out[at..end].copy_from_slice(inserted);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use xxhash_rust::xxh3::xxh3_64;

    #[test]
    fn joined_hunks_turn_the_first_body_into_the_last() {
        let mut count = 0_u64;
        let mut random = |below: usize| (count += 1, xxh3_64(&count.to_le_bytes()) as usize % below).1;
        for _ in 0..2000 {
            let alphabet = [1, 2, 256][random(3)];
            let first: Vec<u8> = (0..random(300)).map(|_| random(alphabet) as u8).collect();
            let (mut last, mut joined, mut found) = (first.clone(), Vec::new(), Vec::new());
            for _ in 0..random(6) {
                let old = last.clone();
                for _ in 0..random(4) {
                    let at = random(last.len() + 1);
                    let removed = random(20).min(last.len() - at);
                    let inserted = [removed, random(20)][random(2)];
                    last.splice(at..at + removed, (0..inserted).map(|_| random(alphabet) as u8));
                }
                assert!(find(&old, &last, usize::MAX, &mut found) && !found.is_empty());
                assert!(!find(&old, &last, found.len() - 1, &mut Vec::new()));
                joined.extend_from_slice(&found);
            }
            let mut out = [b"before", &first[..]].concat();
            assert_eq!((apply(&joined, &mut out, 6), len_after(&joined, first.len())), (Some(()), Some(last.len())));
            assert_eq!(out, [b"before", &last[..]].concat());
        }
    }

    #[test]
    fn a_count_and_an_insertion_cost_only_themselves() {
        let old: Vec<u8> = (0..=255).collect();
        let (new, mut found) = ([&[9], &old[1..100], b"new", &old[100..]].concat(), Vec::new());
        assert!(find(&old, &new, 10, &mut found));
        assert_eq!(found, b"\x00\x01\x01\x09\x64\x00\x03new");
    }

    #[test]
    fn hunks_that_do_not_fit_are_refused() {
        for hunks in [&b"\x05\x00\x00"[..], b"\x02\x03\x00", b"\x00\x00\x02x", b"\x00"] {
            assert_eq!((apply(hunks, &mut b"four".to_vec(), 0), len_after(hunks, 4)), (None, None));
        }
    }
}
