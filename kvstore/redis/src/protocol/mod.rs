//! A request's arguments, and the shapes of replies.

mod args;
pub mod glob;
mod options;
mod replies;

use alloc::format;
pub use args::{Args, OwnedArgs, Word};
pub use options::Options;
use pavo_data::Error;
pub use replies::{bulks, counted, field_listing, listing, reply_double, start_pair, start_pairs};

pub const SYNTAX: Error = Error::text("ERR syntax error");

pub fn wrong_arity(command: &str) -> Error {
    format!("ERR wrong number of arguments for '{command}' command").into()
}
