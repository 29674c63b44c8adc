//! A list of keys, each with some bytes, in one allocation.

use alloc::vec::Vec;

#[derive(Default)]
pub(crate) struct Pairs {
    bytes: Vec<u8>,
    /// Where each key starts, ends, and where its data ends.
    bounds: Vec<[u32; 3]>,
}

impl Pairs {
    pub fn len(&self) -> usize {
        self.bounds.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bounds.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bounds.clear();
    }

    /// Gives the copy of the data.
    pub fn push(&mut self, key: &[u8], data: &[u8]) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(data);
        self.bounds.push([start, start + key.len(), self.bytes.len()].map(|at| at as u32));
        &mut self.bytes[start + key.len()..]
    }

    #[inline]
    pub fn get(&self, index: usize) -> (&[u8], &[u8]) {
        let [start, middle, end] = self.bounds[index].map(|at| at as usize);
        (&self.bytes[start..middle], &self.bytes[middle..end])
    }

    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        self.get(index).0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (0..self.len()).map(|index| self.get(index))
    }
}
