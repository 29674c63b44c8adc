//! The seam between Pavo's applications and the system under them.
//!
//! The kernel, Linux and the simulator each implement [`Runtime`], [`Volume`] and the traits in [`net`].
//! The image is compiled with `--cfg pavo_kernel`; every other build keeps its per-core state in thread locals.
//!
//! Its layers, highest first:
//!
//! - `volume.rs`, `mapping.rs`: a device's blocks, cached and mapped, and the accessor through which they are read.
//! - `net.rs`: TCP, and the names of hosts.
//! - `runtime.rs`, `memory/`, `sync.rs`, `read_mostly.rs`, `lock_order.rs`, `cores.rs`, `running.rs`,
//!   `turn.rs`: fibers, their locks and their memory. The runtime owns the budget, which waits by the runtime's means.
//! - `preemption.rs`: where a simulator may let other cores overtake.
//! - `no_yield.rs`: sections in which a fiber must keep its core.
//! - `partition.rs`: the partition table of a disk that holds the image.
//! - `block.rs`: the unit of caching, of writing and of checksums.
//! - `checksum.rs`: the checksum of a block, by instruction or without.
//! - `processor.rs`: whether the processor is real or emulated.
//! - `warm.rs`: a hint to the processor's cache.

#![no_std]

extern crate alloc;
#[cfg(not(pavo_kernel))]
extern crate std;

pub mod block;
pub mod checksum;
pub mod cores;
mod lock_order;
mod mapping;
pub mod memory;
pub mod net;
pub mod no_yield;
pub mod partition;
pub mod preemption;
pub mod processor;
mod read_mostly;
pub mod running;
pub mod runtime;
pub mod sync;
pub mod turn;
pub mod volume;
mod warm;

pub use block::{Class, PageNo};
pub use mapping::{Mapping, Readers, Window};
pub use runtime::{FiberId, Instant, Runtime, runtime};
pub use volume::{DeviceError, ReadError, Volume};
pub use warm::{warm, warm_to_write};
