//! Slows the guessing of passwords, address by address.

use crate::limits::{ATTEMPT_MEMORY_SECONDS, ATTEMPT_WAIT_MAX_SECONDS, FREE_ATTEMPTS, THROTTLED_ADDRESSES_MAX};
use alloc::collections::BTreeMap;
use core::net::IpAddr;
use core::time::Duration;
use pavo_api::Instant;

struct Failures {
    count: u32,
    last: Instant,
}

/// `None` stands for every address that found the table full.
#[derive(Default)]
pub struct Throttle(BTreeMap<Option<IpAddr>, Failures>);

impl Throttle {
    /// Counts an attempt as failed before it is judged, so that attempts in parallel gain nothing. Gives the time left
    /// to wait if it may not be made now.
    pub fn attempt(&mut self, address: IpAddr, now: Instant) -> Result<(), Duration> {
        self.0.retain(|_, failures| now.since(failures.last).as_secs() < ATTEMPT_MEMORY_SECONDS);
        let has_place = self.0.len() < THROTTLED_ADDRESSES_MAX || self.0.contains_key(&Some(address));
        let failures = self.0.entry(has_place.then_some(address)).or_insert(Failures { count: 0, last: now });
        if let Some(doublings) = failures.count.checked_sub(FREE_ATTEMPTS) {
            let until =
                failures.last + Duration::from_secs(2_u64.saturating_pow(doublings).min(ATTEMPT_WAIT_MAX_SECONDS));
            if now < until {
                return Err(until.since(now));
            }
        }
        *failures = Failures { count: failures.count.saturating_add(1), last: now };
        Ok(())
    }

    /// Ends the wait, but leaves one attempt only: behind a proxy, the earlier failures may be somebody else's.
    pub fn succeeded(&mut self, address: IpAddr) {
        let key = Some(address).filter(|&address| self.0.contains_key(&Some(address)));
        if let Some(failures) = self.0.get_mut(&key) {
            failures.count = failures.count.saturating_sub(1).min(FREE_ATTEMPTS - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::net::Ipv4Addr;

    fn host(number: u32) -> IpAddr {
        Ipv4Addr::from_bits(number).into()
    }

    fn at(seconds: u64) -> Instant {
        Instant(seconds * 1_000_000_000)
    }

    #[test]
    fn the_wait_doubles_up_to_its_limit_for_one_address_alone() {
        let mut throttle = Throttle::default();
        let allowed: alloc::vec::Vec<_> = [0, 0, 0]
            .into_iter()
            .chain(0..100)
            .filter(|&second| throttle.attempt(host(1), at(second)).is_ok())
            .collect();
        assert_eq!(allowed, [0, 0, 0, 1, 3, 7, 15, 31, 61, 91]);
        assert_eq!(throttle.attempt(host(1), at(100)), Err(Duration::from_secs(21)));
        assert!(throttle.attempt(host(2), at(100)).is_ok());
    }

    #[test]
    fn the_right_password_is_never_slowed_by_its_own_use() {
        let mut throttle = Throttle::default();
        for _ in 0..100 {
            assert!(throttle.attempt(host(1), at(0)).is_ok());
            throttle.succeeded(host(1));
        }
    }

    #[test]
    fn many_addresses_gain_no_more_attempts_and_take_no_more_memory() {
        let mut throttle = Throttle::default();
        let allowed = (0..10_000).filter(|&number| throttle.attempt(host(number), at(0)).is_ok()).count();
        assert_eq!(allowed, THROTTLED_ADDRESSES_MAX + FREE_ATTEMPTS as usize);
        assert!(throttle.attempt(host(20_000), at(ATTEMPT_MEMORY_SECONDS)).is_ok() && throttle.0.len() == 1);
    }
}
