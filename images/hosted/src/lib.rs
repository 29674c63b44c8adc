//! [`pavo_api`] on Linux: fibers on one thread, sockets through epoll, and a volume that is a mapped file.
//!
//! A miss or a flush blocks the thread, and so every fiber. That is the cost which Pavo's kernel exists to avoid.
//! Without sockets, it can also have a thread for each of several cores.

mod heap;
mod net;
mod page_set;
mod reactor;
mod runs;
mod runtime;
mod threads;
mod volume;

pub use heap::CountingHeap;
pub use net::HostNetwork;
pub use reactor::StopSignals;
pub use runtime::{run, run_quietly};
pub use threads::run_on_cores;
pub use volume::{Access, FileVolume, partition_in};
