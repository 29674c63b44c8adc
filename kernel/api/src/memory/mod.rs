//! The one owner of the memory that clients can cause to be held.
//!
//! - The machine has one [`Budget`]. Connections take a [`Standing`] part of it, and all else goes through a client's
//!   [`Account`], which waits in line when there is too little.
//! - Memory that outlives a command is taken from the account by name, before it is allocated.
//! - Inside [`metered`], the allocator charges every other block before it hands it out. So no command can hold memory
//!   that nobody thought of charging.

mod account;
mod budget;
mod limits;
mod line;
pub(crate) mod meter;

pub use account::{Account, Purpose};
pub use budget::{Budget, BudgetStats, Standing};
pub use limits::{ACCOUNT_BASE_BYTES, STACK_BASE_BYTES};
#[cfg(not(pavo_kernel))]
pub use meter::{Mishap, set_mishaps};
pub use meter::{afford, allocating, check, freed, metered, note, refuse, unmetered};
