//! What a batch comes across while it works on keys, for a caller that has others to tell.

use alloc::vec::Vec;

#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    pub what: What,
    pub database: usize,
    pub key: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum What {
    Hit,
    Missed,
    Created,
    /// A lookup has passed over the key, because its deadline has passed.
    FoundExpired,
    /// The batch has removed or replaced a key whose deadline had passed.
    Expired,
    Evicted,
    /// The batch has removed so many fields whose deadlines had passed. Without their names, they were all that the key had.
    FieldsExpired(u64, Option<Vec<Vec<u8>>>),
}

/// Which of the frequent events are recorded. The others always are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interest {
    /// How many more lookups count as hits and misses at all. One that is recorded is left for the caller to count.
    pub lookups: u32,
    pub hits: bool,
    pub misses: bool,
    pub creations: bool,
}
