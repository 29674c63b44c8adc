//! What most modules need.

pub(crate) use crate::limits;
pub use crate::protocol::{Args, OwnedArgs, SYNTAX, glob, wrong_arity};
pub use crate::settings::{Id, event};
pub use crate::table::Row;
pub use crate::table::flag::*;
pub use alloc::string::{String, ToString};
pub use alloc::vec::Vec;
pub use alloc::{format, vec};
pub use pavo_data::codec::{Entry, Kind};
pub use pavo_data::{Db, Error, NO_SUCH_KEY, NOT_INTEGER, Result, lossy};
pub use pavo_decimal::{Digits, parse_integer};
pub use pavo_resp::Reply;
