//! The state of a connection.

use super::prelude::*;
use crate::acl;
use crate::clients::Replies;
use crate::execute::authenticate;
use pavo_data::rdb::REDIS_VERSION;
use pavo_resp::Protocol;

const OPENS: u32 = NOSCRIPT | FAST | NO_AUTH | WHILE_BUSY;
const LEAVES: u32 = OPENS | IMMEDIATE | WHILE_SUBSCRIBED;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("ping", "1.0.0", -1), FAST | WHILE_SUBSCRIBED, ping,
        "[message]",
        "Answers `PONG`, or the message. Once a failed write has made the volume read-only, it answers `MISCONF`."),
    Command::plain(("echo", "1.0.0", 2), FAST, echo, "message", "Returns the message."),
    Command::plain(("select", "1.0.0", 2), FAST, select, "db", "Chooses a database, from 0 to 15."),
    Command::plain(("auth", "1.0.0", -2), OPENS, auth, "[user] password", "Logs in.").secret(|_, index| index > 0),
    Command::plain(("hello", "6.0.0", -1), OPENS, hello,
        "[2|3 [AUTH user password] [SETNAME name]]", "Chooses the protocol, and describes the server.")
        .secret(|a, index| (1..=2).any(|back| index > back && a.is(index - back, "auth"))),
    Command::plain(("reset", "6.2.0", 1), LEAVES, reset, "", "Makes the connection as good as new."),
    Command::plain(("quit", "1.0.0", -1), LEAVES, quit, "", "Closes the connection."),
];

fn ping(env: &mut Env, a: Args) -> Result {
    // Sentinel judges a server by this reply alone.
    if let Some(cause) = env.server.store.write_failure() {
        return Err(pavo_store::Error::ReadOnly(cause).into());
    }
    match a.get(1) {
        _ if a.len() > 2 => return Err(wrong_arity("ping")),
        message if env.client.is_subscribed && !env.out.is_resp3() => {
            env.out.array(2);
            env.out.bulk("pong");
            env.out.bulk(message.unwrap_or_default());
        }
        Some(message) => env.out.bulk(message),
        None => env.out.raw(b"+PONG\r\n"),
    }
    Ok(())
}

fn echo(env: &mut Env, a: Args) -> Result {
    env.out.bulk(&a[1]);
    Ok(())
}

fn select(env: &mut Env, a: Args) -> Result {
    if env.server.cluster.is_some() && a.int(1)? != 0 {
        return Err("ERR SELECT is not allowed in cluster mode".into());
    }
    env.client.select(super::keys::database(a.int(1)?)?);
    env.out.ok();
    Ok(())
}

fn auth(env: &mut Env, a: Args) -> Result {
    let is_protected = env.client.peer.addresses.is_some_and(|(peer, _)| env.server.is_protected_from(peer));
    match a.len() {
        2 if env.server.users.default.rules().needs_no_password && !is_protected => {
            return Err("ERR AUTH <password> called without any password configured for the default user. \
                        Are you sure your configuration is correct?"
                .into());
        }
        2 => authenticate(env.server, env.client, acl::DEFAULT, &a[1])?,
        3 => authenticate(env.server, env.client, &a[1], &a[2])?,
        _ => return Err(SYNTAX),
    }
    env.out.ok();
    Ok(())
}

fn hello(env: &mut Env, a: Args) -> Result {
    let protocol =
        match a.get(1).map(|_| a.int_or(1, "ERR Protocol version is not an integer or out of range")).transpose()? {
            None => env.out.protocol,
            Some(2) => Protocol::Resp2,
            Some(3) => Protocol::Resp3,
            Some(_) => return Err("NOPROTO unsupported protocol version".into()),
        };
    let (mut options, mut login, mut name) = (a.options(2), None, None);
    while let Some(option) = options.next() {
        match (&*option, options.left()) {
            ("auth", 2..) => login = Some((options.value()?, options.value()?)),
            ("setname", 1..) => name = Some(super::clients::checked_name(options.value()?)?),
            _ => return Err(format!("ERR Syntax error in HELLO option '{}'", lossy(options.last())).into()),
        }
    }
    if let Some((user, password)) = login {
        authenticate(env.server, env.client, user, password)?;
    }
    if !env.client.is_authenticated {
        return Err(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO AUTH <user> \
                    <pass> option can be used to authenticate the client and select the RESP protocol version at the \
                    same time"
                .into(),
        );
    }
    if let Some(name) = name {
        env.client.peer.details.lock().name = name;
    }
    env.client.set_protocol(env.out, protocol);
    env.out.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| env.out.bulk(word));
    env.out.integer(protocol as i64);
    env.out.bulk("id");
    env.out.integer(env.client.peer.id as i64);
    let role = if env.server.replication.is_replica() { "replica" } else { "master" };
    ["mode", env.server.mode(), "role", role, "modules"].iter().for_each(|word| env.out.bulk(word));
    env.out.array(0);
    Ok(())
}

fn reset(env: &mut Env, _: Args) -> Result {
    let client = &mut *env.client;
    env.server.detach(client);
    client.peer.take_mail();
    client.select(0);
    client.set_protocol(env.out, Protocol::Resp2);
    (client.replies, client.no_touch, client.is_asking, client.reads_replica) = (Replies::On, false, false, false);
    client.log_in(env.server.users.default.clone());
    client.is_authenticated = client.peer.addresses.is_none_or(|(peer, _)| env.server.admits_without_password(peer));
    let mut details = client.peer.details.lock();
    (details.name, details.no_evict, details.no_touch, details.reads_replica) = (Vec::new(), false, false, false);
    drop(details);
    env.out.status("RESET");
    Ok(())
}

fn quit(env: &mut Env, _: Args) -> Result {
    env.client.is_closing = true;
    env.out.ok();
    Ok(())
}
