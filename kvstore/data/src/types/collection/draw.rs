//! Distinct random slots of a set, drawn from the highest down.
//!
//! Removing a member moves only the last one, whose slot has been passed by then. So the same draw gives the same
//! members whether or not they are removed as it goes, and two numbers record what is left of it.

use pavo_api::turn;

/// With more slots than this for each that is wanted, the gap to the next is drawn at once. That is uniform to within a
/// thousandth.
const DENSE_MAX_SLOTS: u64 = 1024;

#[derive(Clone, Copy)]
pub struct Draw {
    pub state: u64,
    /// The slots from here on have been passed.
    pub below: u64,
}

impl Draw {
    /// SplitMix64. A stored draw depends on it, so it must not change.
    fn random(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// The highest of `wanted` more slots, if there are so many.
    pub fn next(&mut self, wanted: u64) -> Option<u64> {
        let spare = self.below.checked_sub(wanted).filter(|_| wanted > 0)?;
        if spare / wanted > DENSE_MAX_SLOTS {
            let highest = libm::pow((self.random() >> 11) as f64 / (1_u64 << 53) as f64, 1.0 / wanted as f64);
            self.below = wanted - 1 + (((spare + 1) as f64 * highest) as u64).min(spare);
            return Some(self.below);
        }
        loop {
            turn::spend(8);
            let chance = ((u128::from(self.random()) * u128::from(self.below)) >> 64) as u64;
            self.below -= 1;
            if chance < wanted {
                return Some(self.below);
            }
        }
    }
}
