//! `ACL`.

use super::clients::close;
use super::prelude::*;
use crate::acl::{DEFAULT, Denial, Rules, Selector, Source, hex};
use crate::execute::access;
use crate::locks::{LockId, Mode};
use crate::notify::Topic;
use crate::table::{CATEGORIES, table};
use alloc::collections::BTreeSet;
use pavo_api::{runtime, turn};

const OPERATOR: u32 = ADMIN | NOSCRIPT;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("acl|setuser", "6.0.0", -3), OPERATOR, setuser,
        "user [rule ...]", "Creates or changes a user, and stores it on the volume at once.")
        .secret(|_, index| index > 1),
    Command::plain(("acl|getuser", "6.0.0", 3), OPERATOR, getuser, "user", "Describes a user."),
    Command::plain(("acl|deluser", "6.0.0", -3), OPERATOR, deluser,
        "user [user ...]", "Deletes users and closes their connections."),
    Command::plain(("acl|list", "6.0.0", 2), OPERATOR, list, "", "Lists the users with their rules."),
    Command::plain(("acl|users", "6.0.0", 2), OPERATOR, users, "", "Lists the users' names."),
    Command::plain(("acl|whoami", "6.0.0", 2), NOSCRIPT, whoami, "", "Returns the connection's user."),
    Command::plain(("acl|cat", "6.0.0", -2), NOSCRIPT, cat,
        "[category]", "Lists the categories, or the commands in one."),
    Command::plain(("acl|dryrun", "7.0.0", -4), OPERATOR, dryrun,
        "user command [argument ...]", "Says whether a user may run a command."),
    Command::plain(("acl|genpass", "6.0.0", -2), NOSCRIPT, genpass, "[bits]", "Makes a random password."),
    Command::plain(("acl|log", "6.0.0", -2), OPERATOR, log, "[count|RESET]", "Returns the latest refusals."),
    Command::plain(("acl|save", "6.0.0", 2), OPERATOR, save,
        "", "Stores the users again. Every change has already done so."),
];

fn setuser(env: &mut Env, a: Args) -> Result {
    let (server, name) = (env.server, a.at(2));
    if name.iter().any(|byte| byte.is_ascii_whitespace() || *byte == 0) {
        return Err("ERR Usernames can't contain spaces or null characters".into());
    }
    if OwnedArgs::size_of(a) > pavo_store::limits::NOTE_MAX_BYTES {
        return Err(pavo_store::Error::ValueTooLong(OwnedArgs::size_of(a)).into());
    }
    let _admin = server.locks.hold(LockId::ADMIN, Mode::Alone);
    let all_channels = server.setting(Id::AclPubsubDefault) != 0;
    let mut rules = server.users.get(name).map_or_else(|| Rules::new(all_channels), |user| (*user.rules()).clone());
    rules.apply_all(a.from(3), Source::Client(all_channels))?;
    access::store_user(server, name, rules.clone())?;
    if name == DEFAULT {
        server.protect();
    }
    for topic in Topic::ALL {
        let is_allowed =
            |channel: &[u8]| rules.selectors.iter().any(|each| each.allows_channel(channel, topic == Topic::Pattern));
        server.channels.each_name(topic, |channel| {
            let peers = if is_allowed(channel) { Vec::new() } else { server.channels.subscribers(topic, channel) };
            peers.iter().filter(|peer| peer.details.lock().user.name == name).for_each(|peer| close(env, peer));
        });
    }
    env.out.ok();
    Ok(())
}

fn write_selector(out: &mut Reply, selector: &Selector) {
    let parts = [selector.describe_commands(), selector.describe_keys(), selector.describe_channels()];
    for (name, text) in ["commands", "keys", "channels"].into_iter().zip(parts) {
        out.bulk(name);
        out.bulk(text);
    }
}

fn getuser(env: &mut Env, a: Args) -> Result {
    let Some(rules) = env.server.users.get(&a[2]).map(|user| user.rules()) else {
        env.out.null();
        return Ok(());
    };
    let out = &mut *env.out;
    out.map(6);
    out.bulk("flags");
    out.set(rules.flags().count());
    rules.flags().for_each(|flag| out.bulk(flag));
    out.bulk("passwords");
    out.array(rules.passwords.len());
    rules.passwords.iter().for_each(|hash| out.bulk(hex(hash)));
    write_selector(out, &rules.selectors[0]);
    out.bulk("selectors");
    out.array(rules.selectors.len() - 1);
    for selector in &rules.selectors[1..] {
        out.map(3);
        write_selector(out, selector);
    }
    Ok(())
}

fn deluser(env: &mut Env, a: Args) -> Result {
    let server = env.server;
    if a.from(2).any(|name| name == DEFAULT) {
        return Err("ERR The 'default' user cannot be removed".into());
    }
    let _admin = server.locks.hold(LockId::ADMIN, Mode::Alone);
    let mut names = BTreeSet::new();
    names.extend(a.from(2).inspect(|_| turn::step()).filter(|name| server.users.get(name).is_some()));
    let removed = server.users.remove(&server.store, &names)?;
    for peer in server.peers.all() {
        turn::step();
        if names.contains(&peer.details.lock().user.name[..]) {
            close(env, &peer);
        }
    }
    env.out.integer(removed.len() as i64);
    Ok(())
}

fn reply_words(out: &mut Reply, words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result {
    let words: Vec<_> = words.into_iter().collect();
    out.array(words.len());
    words.iter().for_each(|word| out.bulk(word));
    Ok(())
}

fn list(env: &mut Env, _: Args) -> Result {
    let users = env.server.users.all();
    reply_words(
        env.out,
        users.iter().map(|user| [b"user ", &user.name[..], b" ", &user.rules().describe().join(&b' ')].concat()),
    )
}

fn users(env: &mut Env, _: Args) -> Result {
    reply_words(env.out, env.server.users.all().iter().map(|user| &user.name))
}

fn whoami(env: &mut Env, _: Args) -> Result {
    env.out.bulk(&env.client.user.name);
    Ok(())
}

fn cat(env: &mut Env, a: Args) -> Result {
    match a.len() {
        2 => reply_words(env.out, CATEGORIES),
        3 if CATEGORIES.iter().any(|name| a.is(2, name)) => reply_words(
            env.out,
            table().rows.iter().filter(|row| row.category_names().any(|name| a.is(2, name))).map(|row| row.name),
        ),
        3 => Err(format!("ERR Unknown category '{}'", lossy(&a[2])).into()),
        _ => Err(wrong_arity("acl|cat")),
    }
}

fn dryrun(env: &mut Env, a: Args) -> Result {
    let user = env.server.users.get(&a[2]).ok_or_else(|| format!("ERR User '{}' not found", lossy(&a[2])))?;
    let command = OwnedArgs::new(a.from(3));
    let args = command.args();
    let row = table().find(args).ok_or_else(|| format!("ERR Command '{}' not found", lossy(&a[3])))?;
    if !row.accepts(args.len()) {
        return Err(wrong_arity(row.name));
    }
    let what = match user.rules().check(row, args) {
        Ok(()) => {
            env.out.ok();
            return Ok(());
        }
        Err(Denial::Command) => format!("run the '{}' command", row.name),
        Err(Denial::Key(index)) => format!("access the '{}' key", lossy(&args[index])),
        Err(Denial::Channel(index)) => format!("access the '{}' channel", lossy(&args[index])),
    };
    env.out.bulk(format!("User {} has no permissions to {what}", lossy(&user.name)));
    Ok(())
}

fn genpass(env: &mut Env, a: Args) -> Result {
    let bits = if a.len() > 2 { a.int(2)? } else { 256 };
    if !(1..=4096).contains(&bits) {
        return Err(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096"
                .into(),
        );
    }
    env.out.bulk(pavo_data::db::identity::random_hex((bits as usize).div_ceil(4)));
    Ok(())
}

fn log(env: &mut Env, a: Args) -> Result {
    if a.is(2, "reset") {
        env.server.users.refusals.lock().clear();
        env.out.ok();
        return Ok(());
    }
    let count = if a.len() > 2 { a.int(2)?.max(0) as usize } else { 10 };
    let refusals: Vec<_> = env.server.users.refusals.lock().iter().take(count).cloned().collect();
    env.out.array(refusals.len());
    for refusal in refusals {
        env.out.map(7);
        env.out.bulk("count");
        env.out.integer(refusal.count);
        let words = [
            "reason",
            refusal.reason,
            "context",
            refusal.context,
            "object",
            &refusal.object,
            "username",
            &refusal.user,
        ];
        words.iter().chain(&["age-seconds"]).for_each(|word| env.out.bulk(word));
        reply_double(env.out, runtime().now().since(refusal.at).as_millis() as f64 / 1000.0);
        env.out.bulk("client-info");
        env.out.bulk(refusal.client);
    }
    Ok(())
}

fn save(env: &mut Env, _: Args) -> Result {
    let _admin = env.server.locks.hold(LockId::ADMIN, Mode::Alone);
    env.server.users.store(&env.server.store, &BTreeSet::new(), None, &[])?;
    env.out.ok();
    Ok(())
}
