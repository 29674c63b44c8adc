//! What a module of commands needs.

pub use crate::clients::Nesting;
pub use crate::execute::{Batch, Call, Command, Env};
pub use crate::history::Argument::{Bytes, Number};
pub use crate::prelude::*;
pub use crate::protocol::{
    Options, Word, bulks, counted, field_listing, listing, reply_double, start_pair, start_pairs,
};
pub use crate::table::keys::*;
pub use crate::table::{ChannelArguments, Cut};
pub use pavo_data::number;
pub use pavo_data::types::collection::Names;
pub use pavo_store::Direction;
