//! The block: the unit of caching, of writing and of checksums.
//!
//! ```text
//! 0                      4088     4089         4096
//! +----------------------+--------+------------+
//! | payload              | class  | checksum   |
//! +----------------------+--------+------------+
//! ```
//!
//! The checksum covers the payload, the class and the block's page number, so a block that lands at the wrong address
//! does not verify. The class byte's highest bit says which it is:
//!
//! | Bit | Checksum, little-endian |
//! |---|---|
//! | 1 | That of [`crate::checksum`], with `page ^ class byte << 56` as the block's last word |
//! | 0 | The upper 56 bits of the payload's XXH64, with that word as its seed. It is all that format 1 knows. |

use crate::checksum::checksum;
use core::fmt;
use xxhash_rust::xxh64::xxh64;

pub const BLOCK_BYTES: usize = 4096;
pub const PAYLOAD_BYTES: usize = BLOCK_BYTES - 8;

const HAS_CRC: u8 = 1 << 7;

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

/// What kind of block this is. The application chooses the numbers, below 128, and gives each an eviction priority.
///
/// The class travels in the block, so neither a load nor a prefetch has to tell the cache what it is reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class(pub u8);

pub fn payload(block: &Block) -> &Payload {
    block.first_chunk().expect("a block holds a payload")
}

#[inline(never)]
fn old_checksum(block: &Block, place: u64) -> u64 {
    xxh64(payload(block), place)
}

#[inline(always)]
fn trailer(block: &Block, page: PageNo, class_byte: u8) -> u64 {
    let place = page.0 ^ u64::from(class_byte) << 56;
    let sum = if class_byte & HAS_CRC != 0 { checksum(block, place) } else { old_checksum(block, place) };
    sum & !0xff | u64::from(class_byte)
}

fn seal_with(block: &mut Block, page: PageNo, class: Class, kind: u8) {
    assert!(class.0 < HAS_CRC, "there is no class {}", class.0);
    let trailer = trailer(block, page, class.0 | kind);
    block[PAYLOAD_BYTES..].copy_from_slice(&trailer.to_le_bytes());
}

/// Writes the class and checksum behind the payload that `block` already holds.
pub fn seal(block: &mut Block, page: PageNo, class: Class) {
    seal_with(block, page, class, HAS_CRC);
}

/// As [`seal`], with the slower checksum that every release can verify.
pub fn seal_for_any_release(block: &mut Block, page: PageNo, class: Class) {
    seal_with(block, page, class, 0);
}

/// The block's class, if it was sealed for `page` and has not changed since.
#[inline]
pub fn verify(block: &Block, page: PageNo) -> Option<Class> {
    let stored = u64::from_le_bytes(*block.last_chunk().expect("a block holds a trailer"));
    (stored == trailer(block, page, stored as u8)).then_some(Class(stored as u8 & !HAS_CRC))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_and_any_other_address_fail() {
        for seal in [seal, seal_for_any_release] {
            let mut block: Block = core::array::from_fn(|i| (i * 7) as u8);
            seal(&mut block, PageNo(9), Class(3));
            assert_eq!(verify(&block, PageNo(9)), Some(Class(3)));
            assert!((0..56).all(|bit| verify(&block, PageNo(9 ^ 1 << bit)).is_none()));
            assert!((10..10_000).all(|page| verify(&block, PageNo(page)).is_none()));
            for bit in 0..BLOCK_BYTES * 8 {
                block[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(verify(&block, PageNo(9)), None, "bit {bit}");
                block[bit / 8] ^= 1 << (bit % 8);
            }
        }
    }

    #[test]
    fn zeros_are_not_a_block() {
        assert!((0..1000).all(|page| verify(&[0; BLOCK_BYTES], PageNo(page)).is_none()));
    }
}
