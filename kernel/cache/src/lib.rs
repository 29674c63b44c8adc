//! The page cache behind the mapped volume, over any [`Device`] and any [`Memory`].
//!
//! A [`Pager`] is the [`pavo_api::Volume`] that applications see. The system under it calls [`Pager::fault`] from its
//! fault handler, [`Pager::poll`] from each scheduler, and [`Pager::reclaim`] from its heap.

#![no_std]

extern crate alloc;

mod cache;
mod common;
mod device;
mod directory;
mod evict;
mod io;
pub mod limits;
mod memory;
mod page_tables;
mod pager;
mod supply;
mod table;
mod vacate;
mod volume;
mod waiters;

pub use device::{Command, Completion, Device, DeviceInfo, QueueFull, Tag};
pub use memory::{Frame, MapError, Memory};
pub use pager::Pager;
