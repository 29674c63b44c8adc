//! HyperLogLogs, which are strings in Redis's format, so they can be moved between the two.
//!
//! ```text
//! | "HYLL" | 0: dense, 1: sparse | 3 zeros | cached count: u64 LE, stale if its top bit is set | registers |
//! ```
//!
//! Dense registers have 6 bits each, lowest first. Sparse ones are runs: `00nnnnnn` is n + 1 zeros, `01nnnnnn nnnnnnnn`
//! is too, and `1vvvvvnn` is n + 1 registers of v + 1. The estimator is Ertl's (arXiv:1702.01284, algorithm 6).

use crate::prelude::*;
use crate::types::string as strings;
use pavo_api::turn;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const RANK_BITS: usize = 64 - INDEX_BITS as usize;
const HEADER_BYTES: usize = 16;
const COUNT_AT: usize = 8;
const DENSE_BYTES: usize = HEADER_BYTES + REGISTERS * 6 / 8;
const SPARSE_VALUE_MAX: u8 = 32;
const STALE: u8 = 0x80;
const NOT_A_SKETCH: Error = Error::text("WRONGTYPE Key is not a valid HyperLogLog string value.");
const CORRUPT: Error = Error::text("INVALIDOBJ Corrupted HLL object detected");

/// MurmurHash64A, with Redis's seed.
fn murmur(bytes: &[u8]) -> u64 {
    const FACTOR: u64 = 0xc6a4_a793_5bd1_e995;
    let scramble = |word: u64| word ^ word >> 47;
    let (words, rest) = bytes.as_chunks();
    let words = words.chunks(1 << 10).inspect(|part| turn::spend(size_of_val(*part))).flatten();
    let start = 0xadc8_3b19 ^ (bytes.len() as u64).wrapping_mul(FACTOR);
    let mixed = words.map(|word| scramble(u64::from_le_bytes(*word).wrapping_mul(FACTOR)).wrapping_mul(FACTOR));
    let last = (!rest.is_empty()).then(|| rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    let hash = mixed.chain(last).fold(start, |hash, word| (hash ^ word).wrapping_mul(FACTOR));
    scramble(scramble(hash).wrapping_mul(FACTOR))
}

enum Registers {
    /// Those that are not zero, by index.
    Sparse(Vec<(u16, u8)>),
    /// With a spare byte, so that each register lies within two.
    Dense(Vec<u8>),
}

fn dense_get(bytes: &[u8], index: usize) -> u8 {
    let at = index * 6 / 8;
    (u16::from_le_bytes([bytes[at], bytes[at + 1]]) >> (index * 6 % 8)) as u8 & 63
}

impl Registers {
    fn decode(string: &[u8]) -> Result<Self> {
        turn::spend(8 * string.len());
        let mut rest = &string[HEADER_BYTES..];
        if string[4] == 0 {
            return Ok(Self::Dense([rest, &[0]].concat()));
        }
        let (mut set, mut index) = (Vec::new(), 0);
        while let Some(&byte) = rest.split_off_first().filter(|_| index <= REGISTERS) {
            let run = 1 + match byte >> 6 {
                0 => usize::from(byte),
                1 => usize::from(byte & 63) << 8 | usize::from(*rest.split_off_first().ok_or(CORRUPT)?),
                _ => usize::from(byte & 3),
            };
            if byte >= 0x80 {
                set.extend((index..index + run).map(|index| (index as u16, (byte >> 2 & 31) + 1)));
            }
            index += run;
        }
        if index == REGISTERS { Ok(Self::Sparse(set)) } else { Err(CORRUPT) }
    }

    /// Visits at least the registers that are not zero.
    #[inline]
    fn each(&self, mut visit: impl FnMut(usize, u8)) {
        match self {
            Self::Sparse(set) => set.iter().for_each(|&(index, value)| visit(index.into(), value)),
            Self::Dense(bytes) => {
                for (first, &[low, middle, high]) in (0..).step_by(4).zip(bytes.as_chunks().0) {
                    let four = u32::from_le_bytes([low, middle, high, 0]);
                    (0..4).for_each(|place| visit(first + place, (four >> (6 * place)) as u8 & 63));
                }
            }
        }
    }

    fn make_dense(&mut self) {
        if let Self::Sparse(_) = self {
            let sparse = core::mem::replace(self, Self::Dense(vec![0; DENSE_BYTES - HEADER_BYTES + 1]));
            sparse.each(|index, value| _ = self.raise(index, value));
        }
    }

    /// Says whether the register was lower.
    fn raise(&mut self, index: usize, value: u8) -> bool {
        if value > SPARSE_VALUE_MAX {
            self.make_dense();
        }
        match self {
            Self::Sparse(set) => match set.binary_search_by_key(&(index as u16), |register| register.0) {
                Ok(at) if set[at].1 >= value => return false,
                Ok(at) => set[at].1 = value,
                Err(at) => set.insert(at, (index as u16, value)),
            },
            Self::Dense(bytes) => {
                let old = dense_get(bytes, index);
                if old >= value {
                    return false;
                }
                let [low, high] = (u16::from(old ^ value) << (index * 6 % 8)).to_le_bytes();
                bytes[index * 6 / 8] ^= low;
                bytes[index * 6 / 8 + 1] ^= high;
            }
        }
        true
    }

    fn encode(mut self, sparse_max_bytes: usize) -> Vec<u8> {
        let mut string = [&b"HYLL\x01"[..], &[0; 10], &[STALE]].concat();
        if let Self::Sparse(set) = &self {
            let push_zeros = |string: &mut Vec<u8>, run: u16| match run {
                0 => {}
                1..=64 => string.push(run as u8 - 1),
                _ => string.extend((0x4000 | (run - 1)).to_be_bytes()),
            };
            let mut next = 0;
            for run in set.chunk_by(|one, other| (one.0 + 1, one.1) == *other).flat_map(|run| run.chunks(4)) {
                push_zeros(&mut string, run[0].0 - next);
                string.push(0x80 | (run[0].1 - 1) << 2 | (run.len() as u8 - 1));
                next = run[0].0 + run.len() as u16;
            }
            push_zeros(&mut string, REGISTERS as u16 - next);
            if string.len() <= sparse_max_bytes || set.is_empty() {
                return string;
            }
        }
        self.make_dense();
        string.truncate(HEADER_BYTES);
        string[4] = 0;
        if let Self::Dense(bytes) = &self {
            string.extend_from_slice(&bytes[..bytes.len() - 1]);
        }
        string
    }
}

/// `counts` has the number of registers with each value. Zeros may be left out.
fn estimate(counts: &[u32; 64]) -> i64 {
    let all = REGISTERS as f64;
    let zeros = all - f64::from(counts[1..].iter().sum::<u32>());
    let top = all * tau(1.0 - f64::from(counts[RANK_BITS + 1]) / all);
    let sum = counts[1..=RANK_BITS].iter().rev().fold(top, |sum, &count| (sum + f64::from(count)) / 2.0);
    (all * all / (2.0 * core::f64::consts::LN_2) / (sum + all * sigma(zeros / all)) + 0.5) as i64
}

fn sigma(mut x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut weight, mut sum) = (1.0, x);
    loop {
        x *= x;
        if sum + x * weight == sum {
            return sum;
        }
        (sum, weight) = (sum + x * weight, 2.0 * weight);
    }
}

fn tau(mut x: f64) -> f64 {
    if x == 0.0 || x == 1.0 {
        return 0.0;
    }
    let (mut weight, mut sum) = (1.0, 1.0 - x);
    loop {
        (x, weight) = (libm::sqrt(x), weight / 2.0);
        let next = sum - (1.0 - x) * (1.0 - x) * weight;
        if core::mem::replace(&mut sum, next) == next {
            return sum / 3.0;
        }
    }
}

/// The key's string, whose header is valid, and its deadline.
fn read(db: &mut Db, key: &[u8]) -> Result<Option<(Vec<u8>, Option<i64>)>> {
    let Some(entry) = db.find_as(key, Kind::String)? else { return Ok(None) };
    let mut string = Vec::new();
    // No sparse form needs more than two bytes for each register.
    strings::read(db, &entry, 0..strings::len(&entry).min(HEADER_BYTES + 2 * REGISTERS + 1), &mut string)?;
    match (&string[..], string.len()) {
        ([b'H', b'Y', b'L', b'L', 0, ..], DENSE_BYTES) | ([b'H', b'Y', b'L', b'L', 1, ..], HEADER_BYTES..) => {
            Ok(Some((string, entry.deadline)))
        }
        _ => Err(NOT_A_SKETCH),
    }
}

/// As in Redis, the count that `old` has cached stays in the string, marked as stale.
fn write(db: &mut Db, key: &[u8], registers: Registers, old: Option<(Vec<u8>, Option<i64>)>) -> Result {
    let mut string = registers.encode(db.setting(Setting::HllSparseMaxBytes) as usize);
    if let Some((old, _)) = &old {
        string[COUNT_AT..HEADER_BYTES].copy_from_slice(&old[COUNT_AT..HEADER_BYTES]);
        string[HEADER_BYTES - 1] |= STALE;
    }
    strings::put(db, key, &string, old.and_then(|(_, deadline)| deadline))
}

/// Says whether the string has changed.
pub fn add<'e>(db: &mut Db, key: &[u8], elements: impl Iterator<Item = &'e [u8]>) -> Result<bool> {
    let old = read(db, key)?;
    let (mut registers, mut has_changed) = match &old {
        Some((string, _)) => (Registers::decode(string)?, false),
        None => (Registers::Sparse(Vec::new()), true),
    };
    for hash in elements.map(murmur) {
        db.pace()?;
        let rank = (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() + 1;
        has_changed |= registers.raise(hash as usize % REGISTERS, rank as u8);
    }
    if has_changed {
        write(db, key, registers, old)?;
    }
    Ok(has_changed)
}

/// Each register's highest value among all the keys, and whether any of them is dense.
fn union<'k>(db: &mut Db, keys: impl Iterator<Item = &'k [u8]>) -> Result<(Vec<u8>, bool)> {
    turn::spend(8 * REGISTERS);
    let (mut highest, mut is_dense) = (vec![0; REGISTERS], false);
    for key in keys {
        db.pace()?;
        let Some((string, _)) = read(db, key)? else { continue };
        let registers = Registers::decode(&string)?;
        registers.each(|index, value| highest[index] = value.max(highest[index]));
        is_dense |= matches!(registers, Registers::Dense(_));
    }
    Ok((highest, is_dense))
}

pub fn count_union<'k>(db: &mut Db, keys: impl Iterator<Item = &'k [u8]>) -> Result<i64> {
    let mut counts = [0; 64];
    union(db, keys)?.0.iter().for_each(|&value| counts[usize::from(value & 63)] += 1);
    Ok(estimate(&counts))
}

/// Gives the estimate, and whether it has stored that in the string. Unlike Redis it does so only for a follower, whose
/// primary has: a read would have to wait for the device.
pub fn count(db: &mut Db, key: &[u8]) -> Result<(i64, bool)> {
    let Some((mut string, deadline)) = read(db, key)? else { return Ok((0, false)) };
    if string[HEADER_BYTES - 1] & STALE == 0 {
        return Ok((i64::from_le_bytes(core::array::from_fn(|index| string[COUNT_AT + index])), false));
    }
    let mut counts = [0; 64];
    Registers::decode(&string)?.each(|_, value| counts[usize::from(value & 63)] += 1);
    let count = estimate(&counts);
    if db.follows_primary() {
        string[COUNT_AT..HEADER_BYTES].copy_from_slice(&count.to_le_bytes());
        strings::put(db, key, &string, deadline)?;
    }
    Ok((count, db.follows_primary()))
}

/// Adds the sources to `key`.
pub fn merge<'k>(db: &mut Db, key: &'k [u8], sources: impl Iterator<Item = &'k [u8]>) -> Result {
    let (highest, is_dense) = union(db, [key].into_iter().chain(sources))?;
    let mut registers = Registers::Sparse(Vec::new());
    if is_dense {
        registers.make_dense();
    }
    highest
        .iter()
        .enumerate()
        .filter(|register| *register.1 > 0)
        .for_each(|(index, &value)| _ = registers.raise(index, value));
    let old = read(db, key)?;
    write(db, key, registers, old)
}
