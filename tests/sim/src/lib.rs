//! A deterministic machine: fibers, virtual time, the real page cache, and a device that does the worst it may.
//!
//! A [`Sim`] owns a [`Disk`] and boots any number of times. Everything that happens follows from its seed.
//!
//! ```
//! use pavo_api::{Class, Mapping, PageNo, Volume};
//! use pavo_sim::{Config, Cut, Sim};
//!
//! let mut sim = Sim::new(7, Config::default());
//! sim.boot(Cut::Never, |volume| {
//!     volume.put(PageNo(3), Class(0), &[42; _]).unwrap();
//!     volume.sync().unwrap();
//! });
//! let byte = sim.boot(Cut::Never, |volume| Mapping::new(volume).read(PageNo(3), |payload| payload[0]));
//! assert_eq!(byte, Some(Ok(42)));
//! ```

mod config;
mod device;
mod disk;
mod heap;
mod machine;
mod memory;
mod preemption;
mod runtime;
mod seeds;
mod tables;
mod volume;
mod world;

pub use config::{Config, Cut, Deallocation, Faults};
pub use disk::Disk;
pub use fastrand::Rng;
pub use machine::Sim;
pub use runtime::{Task, spawn};
pub use seeds::for_seeds;
pub use volume::SimVolume;
pub use world::{Progress, cut_power, progress, random, set_cut, set_faults, with_disk};
