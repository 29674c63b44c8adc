//! One client's state, what others can see of it, and its output that has yet to be sent.

mod client;
mod cursors;
mod parts;
mod peer;
mod unsent;
mod waiter;

pub use client::{Client, Nesting, Replies, Snapshot};
pub use cursors::Cursors;
pub use parts::{Handover, Introduction, Queue, Queued, Traces, Tracker, TrackingMode, Uploaded, Wait, Watched};
pub use peer::{Charge, Details, NO_ADDRESS, Peer, Peers};
pub use unsent::{Splice, Unsent};
pub use waiter::{BlockRequest, Blocking, Outcome, Waiter};
