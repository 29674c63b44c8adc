//! The web console's server: the page, its JSON API, `/metrics` and `/healthz`. docs/console.md describes them.
//!
//! A request is read by [`http`], checked by [`origin`] and [`access`], and answered by one of the [`endpoints`].
//! Those act through an in-process Redis session, so the console can do nothing that its password could not do on the
//! Redis port.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod access;
mod assets;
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

pub use server::{SystemLog, start};
