//! Plans each phase before it is timed, with the answer that every read must get.

use crate::distribution::{Zipfian, fnv};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::io::Write;

/// `user` and up to 19 digits.
const KEY_MAX_BYTES: usize = 23;
const SCAN_MAX_RECORDS: u32 = 100;
/// Few enough that making a value is not a miss in the processor's cache.
const DISTINCT_VALUES: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Phase {
    #[value(skip)]
    Load,
    /// 50% reads, 50% updates
    A,
    /// 95% reads, 5% updates
    B,
    /// Only reads
    C,
    /// 95% reads of the latest records, 5% inserts
    D,
    /// 95% scans, 5% inserts
    E,
    /// 50% reads, 50% read-modify-writes
    F,
}

/// Padded with zeros, so that the derived order is that of the bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    bytes: [u8; KEY_MAX_BYTES],
    len: u8,
}

impl Key {
    fn of(record: u64) -> Self {
        let mut bytes = [0; KEY_MAX_BYTES];
        let mut rest = &mut bytes[..];
        write!(rest, "user{}", fnv(record)).expect("a key has room for 63 bits");
        Self { len: (KEY_MAX_BYTES - rest.len()) as u8, bytes }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

#[derive(Clone, Copy)]
pub struct ValueId(u32);

/// Random bytes, of which each value is a window.
#[derive(Clone)]
pub struct Values {
    noise: Vec<u8>,
    value_bytes: usize,
}

impl Values {
    pub fn get(&self, id: ValueId) -> &[u8] {
        &self.noise[id.0 as usize..][..self.value_bytes]
    }
}

/// Depends on every byte of a run of records, and on their order. It is quick, since it runs while the clock does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    #[inline]
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        for bytes in [key, value] {
            let (words, _) = bytes.as_chunks();
            let start = bytes.last_chunk().map_or(0, |last| u64::from_le_bytes(*last)) ^ bytes.len() as u64;
            let sum = words.iter().fold(start, |sum, word| sum.wrapping_add(u64::from_le_bytes(*word)));
            self.0 = (self.0.rotate_left(5) ^ sum).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }
}

#[derive(Clone, Copy)]
pub enum Action {
    Read(Digest),
    Write(ValueId),
    ReadModifyWrite(Digest, ValueId),
    Scan(Digest, u32),
}

pub struct Operation {
    pub key: Key,
    pub action: Action,
}

/// What the database holds once all that has been planned has run.
pub struct Model {
    records: BTreeMap<Key, ValueId>,
    values: Values,
    latest: Zipfian,
    rng: Rng,
}

impl Model {
    pub fn new(value_bytes: usize, seed: u64) -> Self {
        let (mut rng, mut noise) = (Rng::with_seed(seed), vec![0; DISTINCT_VALUES as usize + value_bytes]);
        rng.fill(&mut noise);
        Self { records: BTreeMap::new(), values: Values { noise, value_bytes }, latest: Zipfian::default(), rng }
    }

    pub fn values(&self) -> &Values {
        &self.values
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn digest_of_all(&self) -> Digest {
        self.digest(self.records.iter())
    }

    fn digest<'a>(&self, records: impl Iterator<Item = (&'a Key, &'a ValueId)>) -> Digest {
        let mut digest = Digest::default();
        records.for_each(|(key, &value)| digest.add(key.bytes(), self.values.get(value)));
        digest
    }

    fn read(&self, key: Key, count: u32) -> Digest {
        self.digest(self.records.range(key..).take(count as usize))
    }

    fn write(&mut self, key: Key) -> ValueId {
        let value = ValueId(self.rng.u32(..DISTINCT_VALUES));
        self.records.insert(key, value);
        value
    }

    pub fn plan(&mut self, phase: Phase, count: u32) -> Vec<Operation> {
        let write_percent = match phase {
            Phase::Load => 100,
            Phase::A | Phase::F => 50,
            Phase::B | Phase::D | Phase::E => 5,
            Phase::C => 0,
        };
        let (scrambled, loaded) = (Zipfian::for_scrambling(), self.len() as u64);
        let next = |_| {
            let (writes, records) = (self.rng.u32(..100) < write_percent, self.len() as u64);
            let key = Key::of(match phase {
                Phase::Load | Phase::D | Phase::E if writes => records,
                Phase::D => {
                    self.latest.grow_to(records);
                    records - 1 - self.latest.rank(&mut self.rng)
                }
                _ => fnv(scrambled.rank(&mut self.rng)) % loaded,
            });
            let action = match phase {
                Phase::F if writes => Action::ReadModifyWrite(self.read(key, 1), self.write(key)),
                _ if writes => Action::Write(self.write(key)),
                Phase::E => {
                    let count = self.rng.u32(1..=SCAN_MAX_RECORDS);
                    Action::Scan(self.read(key, count), count)
                }
                _ => Action::Read(self.read(key, 1)),
            };
            Operation { key, action }
        };
        (0..count).map(next).collect()
    }
}
