//! Tells a service manager how far `pavo run` is, as in sd_notify(3). The crate of that name has no abstract sockets.

use crate::log::warn;
use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub const READY: &str = "READY=1";
pub const STOPPING: &str = "STOPPING=1";

/// It does nothing unless a manager has asked.
pub fn notify(state: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return };
    let address = match name.as_bytes() {
        [b'@', rest @ ..] => SocketAddr::from_abstract_name(rest),
        _ => SocketAddr::from_pathname(&name),
    };
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)) {
        warn(format_args!("pavo: cannot reach the service manager at {name:?}: {error}"));
    }
}
