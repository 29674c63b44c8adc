//! From a request to its batch and back: who may run what, under which locks, and who hears of it.

pub mod access;
mod attempts;
mod batch;
pub mod blocking;
mod call;
mod command;
mod dispatch;
mod effects;
mod hits;
mod limit;
pub mod membership;
mod permissions;
mod priorities;
mod propagation;
pub mod quorum;
mod routing;
mod shared;
pub mod streak;
mod strings;
pub mod tls;
pub mod transaction;

pub use attempts::{is_undone_with_batch, transact_or_alone};
pub use batch::{BUSY, Batch, Env, extend_plan, on_own_behalf, prefetch, transact, unlocked};
pub use call::Call;
pub use command::{Command, Group, Run, install};
pub use dispatch::{dispatch, permit, read_as, reply_error, reply_nested_error, run_nested};
pub use limit::Eviction;
pub use permissions::{authenticate, check_rules};
pub use priorities::Rule;
pub use propagation::{READ_ONLY, trim_history};
pub use shared::{GENERATED_PASSWORD_NOTICE, Pause, Shared, alert};
