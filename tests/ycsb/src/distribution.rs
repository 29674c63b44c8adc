//! How YCSB chooses a record.

use fastrand::Rng;

const THETA: f64 = 0.99;
/// YCSB's scrambled distribution draws from this many items, whatever the number of records, and has their zeta ready.
const SCRAMBLED_ITEMS: u64 = 10_000_000_000;
const SCRAMBLED_ZETA: f64 = 26.469_028_201_783_02;

/// YCSB's `fnvhash64`: FNV-1a of the eight bytes, made positive.
pub fn fnv(number: u64) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    (number.to_le_bytes().into_iter().fold(0xcbf2_9ce4_8422_2325, step) as i64).unsigned_abs()
}

/// Ranks from 0, the likeliest, by the method of Gray et al. that YCSB uses.
#[derive(Default)]
pub struct Zipfian {
    items: u64,
    zeta: f64,
    eta: f64,
}

fn weight(rank: u64) -> f64 {
    ((rank + 1) as f64).powf(-THETA)
}

impl Zipfian {
    fn new(items: u64, zeta: f64) -> Self {
        let eta = (1.0 - (2.0 / items as f64).powf(1.0 - THETA)) / (1.0 - (weight(0) + weight(1)) / zeta);
        Self { items, zeta, eta }
    }

    /// The one whose ranks YCSB hashes, to spread the popular records over the keys.
    pub fn for_scrambling() -> Self {
        Self::new(SCRAMBLED_ITEMS, SCRAMBLED_ZETA)
    }

    pub fn grow_to(&mut self, items: u64) {
        if items > self.items {
            *self = Self::new(items, self.zeta + (self.items..items).map(weight).sum::<f64>());
        }
    }

    pub fn rank(&self, rng: &mut Rng) -> u64 {
        let chance = rng.f64();
        match chance * self.zeta {
            mass if mass < weight(0) => 0,
            mass if mass < weight(0) + weight(1) => 1,
            _ => {
                let share = (self.eta * chance - self.eta + 1.0).powf(1.0 / (1.0 - THETA));
                ((self.items as f64 * share) as u64).min(self.items - 1)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_record_has_the_key_that_ycsb_gives_it() {
        assert_eq!(fnv(0), 6_284_781_860_667_377_211);
    }

    #[test]
    fn the_top_ranks_get_their_share() {
        let (mut zipfian, mut rng) = (Zipfian::default(), Rng::with_seed(1));
        zipfian.grow_to(100);
        zipfian.grow_to(10_000);
        let ranks: Vec<_> = (0..100_000).map(|_| zipfian.rank(&mut rng)).collect();
        for top in [1, 100, 1000, 10_000] {
            let drawn = ranks.iter().filter(|&&rank| rank < top).count() as f64 / ranks.len() as f64;
            let expected = (0..top).map(weight).sum::<f64>() / (0..10_000).map(weight).sum::<f64>();
            assert!((drawn - expected).abs() < 0.02, "the top {top} got {drawn}, not {expected}");
        }
    }
}
