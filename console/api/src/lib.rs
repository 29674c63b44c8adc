//! The web console's server: the page, its JSON API, `/metrics` and the probes. docs/console.md describes them.
//!
//! A request is read by [`http`], checked by [`origin`] and [`access`], and answered by one of the [`endpoints`].
//! Those act through an in-process Redis session, so the console can do nothing that its password could not do on the
//! Redis port.
//!
//! Its layers, highest first:
//!
//! - `server.rs`: the fibers that accept, serve and keep the history.
//! - `endpoints/`: every path.
//! - `console.rs`: what the fibers share.
//! - `access.rs`: who may use the API.
//! - `origin.rs`: keeps other sites' pages out.
//! - `assets.rs`: the page's files.
//! - `history.rs`: the figures of the last 15 minutes.
//! - `metrics.rs`: Prometheus's text format.
//! - `warnings.rs`: what an operator should know at a glance.
//! - `condition.rs`: whether the appliance is ready, follows its primary, and has room.
//! - `info.rs`: the fields of `INFO`.
//! - `redis.rs`: the in-process session.
//! - `http/`: requests and responses.
//! - `throttle.rs`: slows the guessing of passwords.
//! - `text.rs`: any bytes as text, and back.
//! - `limits.rs`: every limit.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod access;
mod assets;
mod condition;
mod console;
mod endpoints;
mod history;
mod http;
mod info;
mod limits;
mod metrics;
mod origin;
mod redis;
mod server;
mod text;
mod throttle;
mod warnings;

pub use console::SystemLog;
pub use server::start;
