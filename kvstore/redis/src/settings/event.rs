//! The classes of `notify-keyspace-events`.

pub const GENERIC: u32 = 1 << 0;
pub const STRING: u32 = 1 << 1;
pub const LIST: u32 = 1 << 2;
pub const SET: u32 = 1 << 3;
pub const HASH: u32 = 1 << 4;
pub const ZSET: u32 = 1 << 5;
pub const EXPIRED: u32 = 1 << 6;
pub const EVICTED: u32 = 1 << 7;
pub const STREAM: u32 = 1 << 8;
pub const NEW_KEY: u32 = 1 << 10;
pub const KEYSPACE: u32 = 1 << 11;
pub const KEYEVENT: u32 = 1 << 12;
pub const KEY_MISS: u32 = 1 << 13;
/// The letter of each bit, lowest first.
pub const LETTERS: &[u8] = b"g$lshzxetdnKEm";
/// What `A` stands for.
pub const ALL: u32 = NEW_KEY - 1;
