//! What the data types, dumps and repair all need.

pub use crate::codec::{Entry, Head, Kind, Need, element_key, prefix_end};
pub use crate::db::{Dataset, Db, Role, Setting};
pub use crate::error::{Error, NO_SUCH_KEY, NOT_FLOAT, NOT_INTEGER, Result, WRONG_TYPE};
pub(crate) use crate::{limits, number};
pub use alloc::string::{String, ToString};
pub use alloc::vec::Vec;
pub use alloc::{format, vec};
pub use pavo_decimal::{Digits, parse_integer};
pub use pavo_store::{Direction, Draft, Record};
