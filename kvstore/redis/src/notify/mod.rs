//! Who must hear of what: subscribers, monitors, and clients that watch, cache or wait for keys.

mod channels;
mod tracking;
mod waiters;
mod watch;

pub use channels::*;
pub use tracking::{Tracking, note_read};
pub use waiters::Waiters;
pub use watch::Watchers;
