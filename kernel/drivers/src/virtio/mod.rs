//! Virtio devices on PCI, modern and legacy. Names and sections are those of Virtio 1.2.
//!
//! Every device has `transport.rs` and `queue.rs`. The two kinds of disk also share `disk.rs` and `lane.rs`.

mod block;
mod disk;
mod lane;
mod net;
mod queue;
mod scsi;
mod transport;

pub use block::start as start_block;
pub use net::start as start_net;
pub use scsi::start as start_scsi;
