//! Replacing certificates where the files cannot be reached.

use super::prelude::*;
use crate::execute::tls::Role;
use crate::locks::{LockId, Mode};

const OPERATOR: u32 = ADMIN | NOSCRIPT | NO_MULTI;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("pavo.tls|cert", "7.0.0", 3), OPERATOR, |env, a| replace(env, Role::OWN, &a[2]),
        "pem", "Stores a chain and its key in place of `tls-cert-file` and `tls-key-file`, for new connections.")
        .secret(|_, index| index == 2),
    Command::plain(("pavo.tls|client-cert", "7.0.0", 3), OPERATOR, |env, a| replace(env, Role::AS_CLIENT, &a[2]),
        "pem", "The same for `tls-client-cert-file` and `tls-client-key-file`.")
        .secret(|_, index| index == 2),
    Command::plain(("pavo.tls|ca", "7.0.0", 3), OPERATOR, |env, a| replace(env, Role::AUTHORITIES, &a[2]),
        "pem", "The same for `tls-ca-cert-file`."),
];

fn replace(env: &mut Env, role: Role, text: &[u8]) -> Result {
    let server = env.server;
    let _admin = server.locks.hold(LockId::ADMIN, Mode::Alone);
    let settings = server.settings.lock().clone();
    server.tls.replace(&settings, &server.store, role, text)?;
    env.out.ok();
    Ok(())
}
