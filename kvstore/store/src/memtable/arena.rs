//! The bytes of L0's entries. Nothing is freed until the whole table is.
//!
//! ```text
//! entry:  key length u32 | where the slot is u32 | key
//! slot:   room u8 | length u8 | LSN u64 | value
//! ```
//!
//! A new value goes in the old slot if it fits, so rewriting the same keys does not fill the table. Otherwise
//! the slot doubles, so neither does a value that keeps growing.

use crate::address::Lsn;
use crate::limits::VALUE_MAX_BYTES;
use alloc::vec::Vec;
use pavo_api::warm;

const CHUNK_BYTES: usize = 1 << 16;
/// From this size on, what does not fit in the current chunk gets one of its own.
const SMALL_MAX_BYTES: usize = CHUNK_BYTES / 16;
const ENTRY_HEADER_BYTES: usize = 8;
const SLOT_HEADER_BYTES: usize = 10;
/// Enough for a short key and a small value, whose first slot follows it.
const WARMED_BYTES: usize = 192;

/// A chunk's number in the high half, and an offset in the low.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EntryId(pub(super) u32);

#[derive(Default)]
pub(super) struct Arena {
    chunks: Vec<Vec<u8>>,
    /// The chunk that small allocations come from.
    current: usize,
    bytes: usize,
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("the header is whole"))
}

impl Arena {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A chunk with room for `len` more bytes, and the address they will have.
    fn reserve(&mut self, len: usize) -> (u32, &mut Vec<u8>) {
        self.bytes += len;
        let mut index = self.current;
        if self.chunks.get(index).is_none_or(|chunk| chunk.len() + len >= CHUNK_BYTES) {
            index = self.chunks.len();
            let is_small = len < SMALL_MAX_BYTES;
            self.chunks.push(Vec::with_capacity(if is_small { CHUNK_BYTES } else { len }));
            if is_small {
                self.current = index;
            }
        }
        let chunk = &mut self.chunks[index];
        (u32::try_from(index << 16 | chunk.len()).expect("L0 is far below 4 GiB"), chunk)
    }

    #[inline]
    fn at(&self, address: u32) -> &[u8] {
        &self.chunks[address as usize >> 16][address as usize & 0xffff..]
    }

    fn at_mut(&mut self, address: u32) -> &mut [u8] {
        &mut self.chunks[address as usize >> 16][address as usize & 0xffff..]
    }

    fn give_slot(&mut self, id: EntryId, value_len: usize) -> u32 {
        let room = value_len.next_multiple_of(4);
        debug_assert!(room <= VALUE_MAX_BYTES, "a value of {value_len} bytes is too long for a slot");
        let (address, chunk) = self.reserve(SLOT_HEADER_BYTES + room);
        chunk.push(room as u8);
        chunk.resize(chunk.len() + SLOT_HEADER_BYTES - 1 + room, 0);
        self.at_mut(id.0)[4..8].copy_from_slice(&address.to_le_bytes());
        address
    }

    /// Gives the new entry, and the stored copy of its value.
    #[inline]
    pub fn add(&mut self, key: &[u8], value: &[u8], lsn: Lsn) -> (EntryId, &mut [u8]) {
        let (room, key_end) = (value.len().next_multiple_of(4), ENTRY_HEADER_BYTES + key.len());
        if key_end + SLOT_HEADER_BYTES + room >= SMALL_MAX_BYTES {
            return self.add_long(key, value, lsn);
        }
        let (address, chunk) = self.reserve(key_end + SLOT_HEADER_BYTES + room);
        chunk.extend_from_slice(&(u64::from(address + key_end as u32) << 32 | key.len() as u64).to_le_bytes());
        chunk.extend_from_slice(key);
        let [header @ .., _, _, _, _, _, _] =
            (u128::from(lsn.0) << 16 | (value.len() << 8 | room) as u128).to_le_bytes();
        chunk.extend_from_slice(&header);
        let start = chunk.len();
        chunk.extend_from_slice(value);
        (value.len()..room).for_each(|_| chunk.push(0));
        (EntryId(address), &mut chunk[start..][..value.len()])
    }

    /// An address cannot reach past a long key, so its slot lies apart.
    #[cold]
    fn add_long(&mut self, key: &[u8], value: &[u8], lsn: Lsn) -> (EntryId, &mut [u8]) {
        let (address, chunk) = self.reserve(ENTRY_HEADER_BYTES + key.len());
        chunk.extend_from_slice(&(key.len() as u64).to_le_bytes());
        chunk.extend_from_slice(key);
        self.give_slot(EntryId(address), value.len());
        (EntryId(address), self.set_value(EntryId(address), value, lsn))
    }

    #[inline]
    pub fn warm(&self, id: EntryId) {
        warm(self.at(id.0), 0, WARMED_BYTES);
    }

    #[inline]
    pub fn warm_key(&self, id: EntryId) {
        warm(self.at(id.0), ENTRY_HEADER_BYTES, 1);
    }

    /// The key's length, and its bytes from `depth` on.
    #[inline]
    pub fn warm_key_at(&self, id: EntryId, depth: usize) {
        let entry = self.at(id.0);
        warm(entry, 0, 1);
        warm(entry, ENTRY_HEADER_BYTES + depth + size_of::<u128>(), 1);
    }

    #[inline]
    pub fn key(&self, id: EntryId) -> &[u8] {
        let entry = self.at(id.0);
        &entry[ENTRY_HEADER_BYTES..][..word(entry, 0) as usize]
    }

    #[inline]
    pub fn value(&self, id: EntryId) -> (&[u8], Lsn) {
        let slot = self.at(word(self.at(id.0), 4));
        let lsn = u64::from_le_bytes(*slot[2..].first_chunk().expect("the header is whole"));
        (&slot[SLOT_HEADER_BYTES..][..usize::from(slot[1])], Lsn(lsn))
    }

    /// Stores the value, and gives the stored copy.
    pub fn set_value(&mut self, id: EntryId, value: &[u8], lsn: Lsn) -> &mut [u8] {
        let mut address = word(self.at(id.0), 4);
        let room = usize::from(self.at(address)[0]);
        if room < value.len() {
            address = self.give_slot(id, value.len().max(VALUE_MAX_BYTES.min(2 * room)));
        }
        let slot = self.at_mut(address);
        slot[1] = value.len() as u8;
        slot[2..SLOT_HEADER_BYTES].copy_from_slice(&lsn.0.to_le_bytes());
        let stored = &mut slot[SLOT_HEADER_BYTES..][..value.len()];
        stored.copy_from_slice(value);
        stored
    }
}
