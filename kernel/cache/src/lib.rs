//! The page cache behind the mapped volume, over any [`Device`] and any [`Memory`].
//!
//! A [`Pager`] is the [`pavo_api::Volume`] that applications see. The system under it calls [`Pager::fault`] from its
//! fault handler, [`Pager::poll`] from its scheduler, and [`Pager::reclaim`] from its heap.

#![no_std]

extern crate alloc;

mod cache;
mod device;
mod evict;
mod io;
pub mod limits;
mod memory;
mod pager;
mod table;
mod volume;
mod waiters;

pub use device::{Command, Completion, Device, DeviceInfo, QueueFull, Tag};
pub use memory::{Frame, Memory, NoTableFrame};
pub use pager::Pager;
