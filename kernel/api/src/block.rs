//! The block: the unit of caching, of writing and of checksums.
//!
//! ```text
//! 0                      4088     4089         4096
//! +----------------------+--------+------------+
//! | payload              | class  | checksum   |
//! +----------------------+--------+------------+
//! ```
//!
//! The checksum is the upper 56 bits of the payload's XXH64, little-endian, seeded with the block's page number and
//! class. So a block that lands at the wrong address does not verify.

use core::fmt;
use xxhash_rust::xxh64::xxh64;

pub const BLOCK_BYTES: usize = 4096;
pub const PAYLOAD_BYTES: usize = BLOCK_BYTES - 8;

pub type Block = [u8; BLOCK_BYTES];
pub type Payload = [u8; PAYLOAD_BYTES];

/// A block's position on the volume, and its page's position in the mapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageNo(pub u64);

impl PageNo {
    #[must_use]
    pub const fn plus(self, pages: u64) -> Self {
        Self(self.0 + pages)
    }

    pub const fn byte_offset(self) -> u64 {
        self.0 * BLOCK_BYTES as u64
    }
}

impl fmt::Display for PageNo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What kind of block this is. The application chooses the numbers, and gives each an eviction priority.
///
/// The class travels in the block, so neither a load nor a prefetch has to tell the cache what it is reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class(pub u8);

pub fn payload(block: &Block) -> &Payload {
    block.first_chunk().expect("a block holds a payload")
}

fn trailer(page: PageNo, class: Class, payload: &Payload) -> u64 {
    let class = u64::from(class.0);
    xxh64(payload, page.0 ^ (class << 56)) & !0xff | class
}

/// Writes the class and checksum behind the payload that `block` already holds.
pub fn seal(block: &mut Block, page: PageNo, class: Class) {
    let trailer = trailer(page, class, payload(block));
    block[PAYLOAD_BYTES..].copy_from_slice(&trailer.to_le_bytes());
}

/// The block's class, if it was sealed for `page` and has not changed since.
pub fn verify(block: &Block, page: PageNo) -> Option<Class> {
    let stored = u64::from_le_bytes(*block.last_chunk().expect("a block holds a trailer"));
    let class = Class(stored as u8);
    (stored == trailer(page, class, payload(block))).then_some(class)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_and_any_other_address_fail() {
        let mut block: Block = core::array::from_fn(|i| (i * 7) as u8);
        seal(&mut block, PageNo(9), Class(3));
        assert_eq!(verify(&block, PageNo(9)), Some(Class(3)));
        assert_eq!(verify(&block, PageNo(10)), None);
        for bit in 0..BLOCK_BYTES * 8 {
            block[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(verify(&block, PageNo(9)), None, "bit {bit}");
            block[bit / 8] ^= 1 << (bit % 8);
        }
    }

    #[test]
    fn zeros_are_not_a_block() {
        assert!((0..1000).all(|page| verify(&[0; BLOCK_BYTES], PageNo(page)).is_none()));
    }
}
