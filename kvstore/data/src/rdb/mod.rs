//! Values in Redis's RDB format, as a payload and a dump file hold them.
//!
//! [`read`] knows every encoding up to Redis 8.8 and Valkey 9.1, and nothing of the store. [`load`] and [`save`] join values to keys.
//! [`import`] and [`export`] do whole files, and [`transfer`] does them for a tool.
//! A [`Dialect`] chooses the version that is written.

mod dialect;
pub mod export;
pub mod file;
mod foreign;
pub mod import;
pub mod input;
mod large_string;
pub mod load;
mod lzf;
mod older;
pub mod payload;
pub mod read;
pub mod save;
pub mod stream;
pub mod transfer;

pub use crate::codec::atom::MALFORMED;
pub use dialect::Dialect;
pub use foreign::{Obstacle, name_foreign_value};

/// The newest release of which Pavo has every command on data. Clients choose what to send by it.
pub const REDIS_VERSION: &str = "8.4.0";

/// The dump version of Redis 7.0.
pub const PLAIN_VERSION: u16 = 10;
/// That of Redis 7.2, the last that Valkey shares.
pub const SHARED_VERSION: u16 = 11;
pub const NEWEST_VERSION: u16 = 14;
/// From Valkey 9 on, its versions have numbers of their own.
pub const VALKEY_VERSION: u16 = 80;

pub static CHECKSUM: crc::Crc<u64, crc::Table<16>> = crc::Crc::<u64, crc::Table<16>>::new(&crc::CRC_64_REDIS);

/// The byte before a value.
pub mod format {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const ZSET: u8 = 3;
    pub const HASH: u8 = 4;
    pub const ZSET_2: u8 = 5;
    pub const MODULE: u8 = 6;
    pub const MODULE_2: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const ZSET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_QUICKLIST: u8 = 14;
    pub const STREAM: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const ZSET_LISTPACK: u8 = 17;
    pub const LIST_QUICKLIST_2: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    pub const HASH_METADATA_PRE_GA: u8 = 22;
    pub const HASH_LISTPACK_EX_PRE_GA: u8 = 23;
    pub const HASH_METADATA: u8 = 24;
    pub const HASH_LISTPACK_EX: u8 = 25;
    pub const STREAM_4: u8 = 26;
    pub const STREAM_5: u8 = 27;
    pub const ARRAY: u8 = 28;
    /// Valkey has the byte [`HASH_METADATA_PRE_GA`] for this.
    pub const VALKEY_HASH: u8 = 255;

    /// What a byte stands for in a dump of this version.
    pub fn of(byte: u8, version: u16) -> u8 {
        match (byte, version == super::VALKEY_VERSION) {
            (HASH_METADATA_PRE_GA, true) => VALKEY_HASH,
            // No version has this type.
            (HASH_METADATA_PRE_GA.., true) | (VALKEY_HASH, _) => 8,
            _ => byte,
        }
    }
}
