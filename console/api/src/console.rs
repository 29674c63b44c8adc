//! What the console's fibers share.

use crate::access::Access;
use crate::history::History;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use pavo_api::Instant;
use pavo_api::sync::SpinLock;
use pavo_redis::Server;

/// Gives the latest lines of the system's log, oldest first.
pub type SystemLog = Box<dyn Fn() -> Vec<(Instant, String)> + Send + Sync>;

pub struct Console {
    pub server: Server,
    pub access: Access,
    pub history: SpinLock<History>,
    pub log: SystemLog,
    pub connections: AtomicUsize,
}
