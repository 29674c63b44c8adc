//! Counts that each core keeps for itself.

use crate::machine::explore;
use crate::tally::{Tallies, Tally};

#[test]
fn a_total_that_is_read_during_a_reset_never_goes_below_zero() {
    fn count_and_reset(tallies: &Tallies<Tally>) {
        tallies.local().add(2);
        tallies.reset(|tally| tally);
    }
    fn read_and_count(tallies: &Tallies<Tally>) {
        assert!(tallies.total(|tally| tally) <= 2);
        tallies.local().add(1);
    }
    let finish = |tallies: &Tallies<Tally>| assert!(tallies.total(|tally| tally) <= 1);
    explore(5, Tallies::default, [count_and_reset, read_and_count], finish);
    explore(5, Tallies::default, [read_and_count, count_and_reset], finish);
}
