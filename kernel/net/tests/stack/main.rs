//! The stack against a second smoltcp host, and against frames made by hand.

mod addressing;
mod hostile;
mod packets;
mod streams;
mod world;
