//! Asks a server for the time (RFC 4330).
//!
//! ```text
//! leap: 2 bits, version: 3, mode: 3 | stratum: u8 | ... | at 24: originate: u64 | receive: u64 | transmit: u64
//! ```

use crate::limits::ANSWER_WAIT_MS;
use crate::stack::Stack;
use core::net::IpAddr;
use core::time::Duration;
use pavo_api::net::NetError;
use pavo_api::runtime;

const PORT: u16 = 123;
const MESSAGE_BYTES: usize = 48;
const VERSION_4_CLIENT: u8 = 4 << 3 | 3;
const SERVER_MODE: u8 = 4;
const UNSYNCHRONIZED: u8 = 3;
const SECONDS_FROM_1900_TO_1970: u32 = 2_208_988_800;

/// The seconds wrap in 2036, and counting them from 1970 puts that off until 2106.
fn unix_micros(timestamp: u64) -> u64 {
    let seconds = ((timestamp >> 32) as u32).wrapping_sub(SECONDS_FROM_1900_TO_1970);
    u64::from(seconds) * 1_000_000 + ((u64::from(timestamp as u32) * 1_000_000) >> 32)
}

/// The time now, if the server answers `nonce` and vouches for its clock.
fn read_answer(bytes: &[u8], nonce: u64, round_trip: Duration) -> Option<u64> {
    let message: &[u8; MESSAGE_BYTES] = bytes.first_chunk()?;
    let [originate, receive, transmit] = [3, 4, 5].map(|word| u64::from_be_bytes(message.as_chunks().0[word]));
    let is_sound = message[0] & 7 == SERVER_MODE && message[0] >> 6 != UNSYNCHRONIZED && matches!(message[1], 1..=15);
    let on_the_way =
        (round_trip.as_micros() as u64).saturating_sub(unix_micros(transmit).saturating_sub(unix_micros(receive)));
    (is_sound && originate == nonce && transmit != 0).then(|| unix_micros(transmit) + on_the_way / 2)
}

impl Stack {
    /// In microseconds since 1970.
    pub fn ask_time(&self, server: IpAddr) -> Result<u64, NetError> {
        // The server repeats what is sent as the time, so a random one shows that the answer is to this question.
        let (mut question, nonce) = ([0; MESSAGE_BYTES], runtime().random_u64());
        question[0] = VERSION_4_CLIENT;
        question[40..].copy_from_slice(&nonce.to_be_bytes());
        let deadline = runtime().now() + Duration::from_millis(ANSWER_WAIT_MS);
        self.exchange((server.into(), PORT), &question, deadline, &mut |bytes, round_trip| {
            read_answer(bytes, nonce, round_trip)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(first: u8, stratum: u8, originate: u64, seconds: u32) -> Option<u64> {
        let transmit = u64::from(seconds) << 32 | 1 << 31;
        let words =
            [u64::from_be_bytes([first, stratum, 0, 0, 0, 0, 0, 0]), 0, 0, originate, transmit - (1 << 30), transmit];
        read_answer(words.map(u64::to_be_bytes).as_flattened(), 7, Duration::from_millis(350))
    }

    #[test]
    fn half_of_the_time_on_the_wire_is_added() {
        assert_eq!(answer(0x24, 2, 7, SECONDS_FROM_1900_TO_1970 + 10), Some(10_550_000));
        assert_eq!(answer(0x24, 2, 7, 4), Some(2_085_978_500_550_000));
    }

    #[test]
    fn a_server_that_does_not_vouch_is_not_believed() {
        for (first, stratum, originate) in [(0xe4, 2, 7), (0x24, 0, 7), (0x24, 16, 7), (0x23, 2, 7), (0x24, 2, 8)] {
            assert_eq!(answer(first, stratum, originate, 4), None);
        }
    }
}
