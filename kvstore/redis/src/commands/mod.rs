//! The commands. Each module has its rows of the table, and their functions.

mod admin;
mod bitfield;
mod bitmap;
mod caching;
mod client_filters;
mod clients;
mod cluster;
mod combine;
mod comparing;
mod connection;
mod dump;
mod expiry;
mod field_expiry;
mod function;
mod geo;
mod hash;
mod hyperloglog;
mod increx;
pub mod info;
mod introspection;
mod keys;
mod latency;
mod lcs;
mod list;
mod listing;
mod migrate;
mod outcomes;
mod pavo;
mod popping;
mod prelude;
mod pubsub;
mod reference;
mod replication;
mod restate;
mod sampling;
mod scanning;
mod script;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod string;
mod tls;
mod transaction;
mod users;

use crate::execute::{Group, Run};
pub use reference::reference;

static GROUPS: &[Group] = &[
    ("Strings", "string", string::COMMANDS),
    ("Strings", "string", comparing::COMMANDS),
    ("Bitmaps", "bitmap", bitmap::COMMANDS),
    ("HyperLogLog", "hyperloglog", hyperloglog::COMMANDS),
    ("Keys", "keyspace", keys::COMMANDS),
    ("Keys", "keyspace", expiry::COMMANDS),
    ("Keys", "keyspace", listing::COMMANDS),
    ("Keys", "keyspace", dump::COMMANDS),
    ("Keys", "keyspace", migrate::COMMANDS),
    ("Hashes", "hash", hash::COMMANDS),
    ("Hashes", "hash", field_expiry::COMMANDS),
    ("Lists", "list", list::COMMANDS),
    ("Lists", "list", sort::COMMANDS),
    ("Sets", "set", set::COMMANDS),
    ("Sorted sets", "sortedset", sorted_set::COMMANDS),
    ("Geo", "geo", geo::COMMANDS),
    ("Streams", "stream", stream::COMMANDS),
    ("Transactions", "transaction", transaction::COMMANDS),
    ("Scripts", "scripting", script::COMMANDS),
    ("Scripts", "scripting", function::COMMANDS),
    ("Pub/sub", "pubsub", pubsub::COMMANDS),
    ("Connection", "connection", connection::COMMANDS),
    ("Connection", "connection", clients::COMMANDS),
    ("Connection", "connection", introspection::COMMANDS),
    ("Server", "", admin::COMMANDS),
    ("Server", "", info::COMMANDS),
    ("Server", "", latency::COMMANDS),
    ("Replication", "", replication::COMMANDS),
    ("Cluster", "", cluster::COMMANDS),
    ("Users", "", users::COMMANDS),
    ("Pavo", "", pavo::COMMANDS),
    ("Pavo", "", tls::COMMANDS),
];

/// See [`crate::execute::install`].
pub fn install() -> &'static [Run] {
    crate::execute::install(GROUPS)
}
