//! TLS 1.2 and 1.3 over a [`pavo_api::net::Stream`], by rustls and ring. docs/tls.md says what users see.
//!
//! Its layers, highest first:
//!
//! - `context.rs`: what files and settings come to, and the connections that are made with it.
//! - `stream.rs`: one connection.
//! - `failures.rs`: why a connection failed, in a user's words.
//! - `trust.rs`: whether a peer's certificate is good.
//! - `files.rs`: chains and keys, as openssl and certbot write them.
//! - `suites.rs`: versions and ciphers, by OpenSSL's names.
//! - `sessions.rs`: those that can be resumed.
//! - `limits.rs`: every limit.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod context;
mod failures;
mod files;
pub mod limits;
mod sessions;
mod stream;
mod suites;
mod trust;

pub use context::{Asking, ClientAuth, Context, Gate, Options};
pub use failures::Failures;
pub use files::{File, Pair};
pub use sessions::SessionLimits;
pub use stream::Payer;
pub use suites::Choice;
