//! Logs clients in, checks their commands against their users' rules, and keeps the log of refusals.

use super::Shared;
use crate::acl::{DEFAULT, Denial, Refusal, Rules, User, hash};
use crate::clients::{Client, Nesting};
use crate::prelude::*;
use crate::table::Row;
use alloc::sync::Arc;
use pavo_api::runtime;

const LOG_GROUPING: core::time::Duration = core::time::Duration::from_secs(60);

pub fn authenticate(server: &Shared, client: &mut Client, name: &[u8], password: &[u8]) -> Result {
    let is_protected = name == DEFAULT && client.peer.addresses.is_some_and(|(peer, _)| server.is_protected_from(peer));
    let accepts = |user: &Arc<User>| match &*user.rules() {
        Rules { is_enabled: false, .. } => false,
        Rules { needs_no_password: true, .. } => !is_protected || server.is_generated_password(password),
        Rules { passwords, .. } => passwords.contains(&hash(password)),
    };
    let Some(user) = server.users.get(name).filter(accepts) else {
        log_refusal(server, client, "auth", b"AUTH", name);
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    };
    client.log_in(user);
    Ok(())
}

#[cold]
pub fn check_rules(server: &Shared, client: &Client, row: &Row, args: Args) -> Result {
    let Err(denial) = client.user.check(row, args) else { return Ok(()) };
    let (reason, object) = match denial {
        Denial::Command => ("command", row.name.as_bytes()),
        Denial::Key(index) => ("key", args.at(index)),
        Denial::Channel(index) => ("channel", args.at(index)),
    };
    log_refusal(server, client, reason, object, &client.user.name);
    Err(format!("NOPERM {}", denial.explain(&client.user.name, row)).into())
}

fn log_refusal(server: &Shared, client: &Client, reason: &'static str, object: &[u8], user: &[u8]) {
    let context = match client.nesting {
        Nesting::Script => "lua",
        Nesting::None if client.queue.is_none() => "toplevel",
        _ => "multi",
    };
    let (at, description) = (runtime().now(), client.peer.describe());
    let mut new = Refusal {
        count: 1,
        reason,
        context,
        object: lossy(object).into(),
        user: lossy(user).into(),
        at,
        client: description,
    };
    let mut log = server.users.refusals.lock();
    let is_same = |old: &Refusal| {
        (old.reason, old.context, &old.object, &old.user) == (reason, context, &new.object, &new.user)
            && at.since(old.at) < LOG_GROUPING
    };
    if let Some(old) = log.iter().take(10).position(is_same).and_then(|index| log.remove(index)) {
        new.count += old.count;
    }
    log.push_front(new);
    log.truncate(server.setting(Id::AclLogMaxLen) as usize);
}
