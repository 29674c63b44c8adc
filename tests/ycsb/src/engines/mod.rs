//! The stores that are compared.

mod library;
mod lmdb;
mod pavo;
mod rocksdb;

use crate::Result;
pub use lmdb::Lmdb;
pub use pavo::Pavo;
pub use rocksdb::RocksDb;

/// Reads and writes come in groups. A read sees every write before it, of its own group too.
pub trait Engine {
    fn begin_group(&mut self, will_write: bool) -> Result<()>;

    /// Returns once the group's writes would survive a power cut.
    fn end_group(&mut self) -> Result<()>;

    /// Shows `visit` the value, if there is one.
    fn get(&mut self, key: &[u8], visit: impl FnOnce(&[u8])) -> Result<()>;

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Shows `visit` up to `count` keys and values, from `start` on.
    fn scan(&mut self, start: &[u8], count: usize, visit: impl FnMut(&[u8], &[u8])) -> Result<()>;

    /// Waits until no background work is running or due.
    fn quiesce(&mut self) -> Result<()>;
}
