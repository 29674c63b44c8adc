//! Says how one body differs from another, in a few bytes.
//!
//! ```text
//! hunk:  offset | bytes removed | bytes inserted | those bytes
//! ```
//!
//! The numbers are varints. Hunks apply one after another, so two lists of them are joined by concatenation.

use crate::codec::{Reader, Writer, shared_len};
use crate::limits::{PATCHED_BODY_MAX_BYTES, VALUE_MAX_BYTES};
use alloc::vec::Vec;
use core::ops::Range;

/// The size of a hunk that changes nothing.
pub(crate) const MIN_BYTES: usize = 3;
/// A change of up to so many bytes in place, such as a count's, gets a hunk of its own...
const IN_PLACE_MAX_BYTES: usize = 16;
/// ...if so many that follow it are as they were.
const UNCHANGED_MIN_BYTES: usize = 6;

#[inline]
pub(crate) fn put(out: &mut impl Writer, offset: usize, removed: usize, inserted: &[u8]) {
    out.length(offset);
    out.length(removed);
    out.string(inserted);
}

/// What [`put`] writes, in a body that can be patched.
#[inline]
pub(crate) fn size(offset: usize, removed: usize, inserted: usize) -> usize {
    const _: () = assert!(PATCHED_BODY_MAX_BYTES + VALUE_MAX_BYTES < 1 << 14, "each number takes two bytes at most");
    MIN_BYTES + usize::from(offset >= 0x80) + usize::from(removed >= 0x80) + usize::from(inserted >= 0x80) + inserted
}

#[inline]
fn take<'a>(from: &mut Reader<'a>) -> Option<(usize, usize, &'a [u8])> {
    Some((from.length()?, from.length()?, from.string()?))
}

/// Takes a hunk that changes one byte in place, as most changes of a count do. Gives the offset and the byte.
#[inline]
fn take_byte(from: &mut Reader<'_>) -> Option<(usize, u8)> {
    let (offset, byte, rest) = match *from.0 {
        [low @ 0x80..=0xff, high @ 0..=0x7f, 1, 1, byte, ref rest @ ..] => {
            (usize::from(low & 0x7f) | usize::from(high) << 7, byte, rest)
        }
        [offset @ ..0x80, 1, 1, byte, ref rest @ ..] => (offset.into(), byte, rest),
        _ => return None,
    };
    from.0 = rest;
    Some((offset, byte))
}

/// As `Vec::splice`, but by block moves.
#[inline]
pub(crate) fn splice(bytes: &mut Vec<u8>, old: Range<usize>, new: &[u8]) {
    let len = bytes.len();
    if old.end == len {
        bytes.truncate(old.start);
        return bytes.extend_from_slice(new);
    } else if old.len() != new.len() {
        // Any bytes will do to make room.
        new.get(old.len()..).inspect(|more| bytes.extend_from_slice(more));
        bytes.copy_within(old.end..len, old.start + new.len());
        bytes.truncate(len - old.len() + new.len());
    }
    bytes[old.start..][..new.len()].copy_from_slice(new);
}

#[inline]
pub(crate) fn shared_end_len(a: &[u8], b: &[u8]) -> usize {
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
        let body = &mut out[start..];
        while let Some((offset, byte)) = take_byte(&mut from) {
            *body.get_mut(offset)? = byte;
        }
        if !from.0.is_empty() {
            let (offset, removed, inserted) = take(&mut from)?;
            body.len().checked_sub(offset)?.checked_sub(removed)?;
            splice(out, start + offset..start + offset + removed, inserted);
        }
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
        for hunks in [&b"\x05\x00\x00"[..], b"\x02\x03\x00", b"\x00\x00\x02x", b"\x00", b"\x84\x00\x01\x01x"] {
            assert_eq!((apply(hunks, &mut b"four".to_vec(), 0), len_after(hunks, 4)), (None, None));
        }
    }
}
