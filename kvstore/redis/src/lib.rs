//! The Redis server, over the data types of `pavo-data`.
//!
//! A request goes from `connection` to `execute`, which finds its row in `table`, takes its locks and begins a batch. The
//! row's function in `commands` parses the arguments, calls the data type and writes the reply.
//!
//! Each of these uses only those below it:
//!
//! - `import/`: dumps and append-only logs into a volume that has no server.
//! - `server/`: starts a server, and has its own fibers.
//! - `connection/`: sockets, pipelines, uploads and waiting.
//! - `commands/`: a row and a function for each command.
//! - `cluster/`: the fibers of a node of Redis Cluster.
//! - `replication/`: the links to a primary and to replicas.
//! - `scripting/`: runs scripts, and loads libraries.
//! - `execute/`: dispatch, batches, their effects and their propagation, and what all clients share.
//! - `topology/`: the state of the cluster, its routes, and what waits on its links.
//! - `notify/`: channels, watched and tracked keys, and blocked clients.
//! - `history/`: the replication stream, and who has how much of it.
//! - `interpreters/`: the sources, libraries and Lua states that are kept between scripts.
//! - `stats/`: counters, latencies and the slow log.
//! - `clients/`: one client's state, and what others can see of it.
//! - `acl/`: users and their rules.
//! - `locks/`: the locks of keys, and the global lock.
//! - `prelude.rs`: what most of those need.
//! - `table/`: what a command's row says of it.
//! - `settings/`: their table and their values.
//! - `protocol/`: arguments, options, patterns and shapes of reply.
//! - `limits.rs`: the limits.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod acl;
mod clients;
mod cluster;
mod commands;
mod connection;
mod execute;
mod history;
pub mod import;
mod interpreters;
pub mod limits;
mod locks;
mod notify;
mod prelude;
mod protocol;
mod replication;
mod scripting;
mod server;
pub mod settings;
mod stats;
mod table;
mod topology;

pub use commands::reference as command_reference;
pub use connection::Session;
pub use execute::access::{Standing, stored_settings};
pub use execute::tls::Files;
pub use execute::{GENERATED_PASSWORD_NOTICE, Rule};
pub use pavo_cluster::limits::BUS_PORT_OFFSET;
pub use pavo_resp::Value;
pub use pavo_tls::limits as tls_limits;
pub use server::{Outside, Server, StartError, start, start_with};
pub use settings::{SettingError, Settings};
pub use stats::Latency;
