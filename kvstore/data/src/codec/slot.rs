//! The slot of a key in Redis Cluster.

use crc::{CRC_16_XMODEM, Crc};

const SLOTS: u16 = 16384;
static CHECKSUM: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// What lies between the first `{` and the next `}`, if anything does.
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
}

pub fn slot_of(key: &[u8]) -> u16 {
    CHECKSUM.checksum(hash_tag(key).unwrap_or(key)) % SLOTS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_the_specification() {
        assert_eq!([&b"123456789"[..], b"", b"foo"].map(slot_of), [0x31c3, 0, 12182]);
        for (key, hashed) in [("{a}.b", "a"), ("a{}{b}", "a{}{b}"), ("a{{b}}c", "{b"), ("a{b}{c}", "b"), ("a{b", "a{b")]
        {
            assert_eq!(hash_tag(key.as_bytes()).unwrap_or(key.as_bytes()), hashed.as_bytes());
        }
    }
}
