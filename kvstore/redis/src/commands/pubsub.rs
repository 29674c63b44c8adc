//! Publishing and subscribing.

use super::prelude::*;
use crate::notify::{Topic, subscription_bytes};
use crate::table::table;
use pavo_api::{memory, turn};
use pavo_resp::{Aggregate, Allowance};

const JOINS: u32 = NOSCRIPT | WHILE_SUBSCRIBED;

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::plain(("subscribe", "2.0.0", -2), JOINS | SENDS_MESSAGES, |env, a| subscribe(env, a, Topic::Channel),
        "channel [channel ...]", "Listens to channels.").channels(ChannelArguments::All),
    Command::plain(("psubscribe", "2.0.0", -2), JOINS | SENDS_MESSAGES, |env, a| subscribe(env, a, Topic::Pattern),
        "pattern [pattern ...]", "Listens to the channels that match.").channels(ChannelArguments::Patterns),
    Command::plain(("ssubscribe", "7.0.0", -2), JOINS | NO_MULTI | SENDS_MESSAGES,
        |env, a| subscribe(env, a, Topic::Shard), "channel [channel ...]", "Listens to shard channels.")
        .channels(ChannelArguments::All).placed_by(&[keys_from(1, NOT_KEY)]),
    Command::plain(("unsubscribe", "2.0.0", -1), JOINS | SENDS_MESSAGES, |env, a| unsubscribe(env, a, Topic::Channel),
        "[channel ...]", "Stops listening to channels."),
    Command::plain(("punsubscribe", "2.0.0", -1), JOINS | SENDS_MESSAGES, |env, a| unsubscribe(env, a, Topic::Pattern),
        "[pattern ...]", "Stops listening to patterns."),
    Command::plain(("sunsubscribe", "7.0.0", -1), JOINS | SENDS_MESSAGES, |env, a| unsubscribe(env, a, Topic::Shard),
        "[channel ...]", "Stops listening to shard channels.").placed_by(&[keys_from(1, NOT_KEY)]),
    Command::plain(("publish", "2.0.0", 3), FAST | MAY_WRITE, |env, a| publish(env, a, Topic::Channel),
        "channel message", "Sends a message, which arrives once the sender's earlier writes are durable.")
        .when_nested(|batch, a| publish_on_commit(batch, a, Topic::Channel))
        .stated().channels(ChannelArguments::First),
    Command::plain(("spublish", "7.0.0", 3), FAST | MAY_WRITE, |env, a| publish(env, a, Topic::Shard),
        "channel message", "Sends a message to a shard channel.").stated().channels(ChannelArguments::First)
        .when_nested(|batch, a| publish_on_commit(batch, a, Topic::Shard)).placed_by(&[key(1, NOT_KEY)]),
    Command::plain(("pubsub|channels", "2.8.0", -2), 0, |env, a| list(env, a, Topic::Channel),
        "[pattern]", "Lists the channels that have subscribers."),
    Command::plain(("pubsub|numsub", "2.8.0", -2), 0, |env, a| count(env, a, Topic::Channel),
        "[channel ...]", "Counts each channel's subscribers."),
    Command::plain(("pubsub|numpat", "2.8.0", 2), 0, numpat, "", "Counts the patterns that have subscribers."),
    Command::plain(("pubsub|shardchannels", "7.0.0", -2), 0, |env, a| list(env, a, Topic::Shard),
        "[pattern]", "Lists the shard channels that have subscribers."),
    Command::plain(("pubsub|shardnumsub", "7.0.0", -2), 0, |env, a| count(env, a, Topic::Shard),
        "[channel ...]", "Counts each shard channel's subscribers."),
];

fn confirm(env: &mut Env, a: Args, topic: Topic, name: Option<&[u8]>) {
    let [channels, patterns, shards] = env.client.subscriptions.each_ref().map(|names| names.len());
    turn::spend(turn::STEP_WORK + name.map_or(0, <[u8]>::len));
    env.out.aggregate(Aggregate::Push, 3);
    env.out.bulk(&*a.word(0));
    env.out.bulk_or_null(name);
    env.out.integer(if topic == Topic::Shard { shards } else { channels + patterns } as i64);
}

fn subscribe(env: &mut Env, a: Args, topic: Topic) -> Result {
    if !env.client.peer.take(a.from(1).map(subscription_bytes).sum()) {
        return Err(Error::Memory);
    }
    for name in a.from(1) {
        env.server.channels.subscribe(env.client, topic, name);
        confirm(env, a, topic, Some(name));
    }
    // `ACL SETUSER` closes the subscribers that it finds, and may have looked just before these joined.
    env.client.is_closing |= table().find(a).is_some_and(|row| env.client.user.check(row, a).is_err());
    Ok(())
}

fn unsubscribe(env: &mut Env, a: Args, topic: Topic) -> Result {
    let first = |env: &Env| env.client.subscriptions[topic as usize].first().cloned();
    let leave = |env: &mut Env, name: &[u8]| {
        env.server.channels.unsubscribe(env.client, topic, name);
        // No message may follow the confirmation.
        if env.client.nesting == Nesting::None && env.client.peer.has_mail() {
            env.client.unsent.collect_mail(&env.client.peer, env.out);
        }
        confirm(env, a, topic, Some(name));
    };
    if a.len() == 1 && first(env).is_none() {
        confirm(env, a, topic, None);
    }
    while a.len() == 1
        && let Some(name) = first(env)
    {
        leave(env, &name);
    }
    a.from(1).for_each(|name| leave(env, name));
    Ok(())
}

fn publish(env: &mut Env, a: Args, topic: Topic) -> Result {
    if env.server.cluster.is_some() {
        memory::afford(2 * OwnedArgs::size_of(a))?;
        env.server.broadcast(topic, &a[1], &a[2]);
    } else if env.server.replication.is_involved() {
        crate::replication::announce(env.server, &[&a[0], &a[1], &a[2]]);
    }
    env.out.integer(env.server.channels.publish(topic, &a[1], &a[2], env.client.unsent.needed) as i64);
    Ok(())
}

fn publish_on_commit(batch: &mut Batch, a: Args, topic: Topic) -> Result {
    let receivers = batch.server.channels.receivers(topic, &a[1]);
    if receivers > 0 {
        memory::afford(OwnedArgs::size_of(a))?;
        batch.call().publish(topic, &a[1], &a[2]);
    }
    batch.out.integer(receivers as i64);
    if batch.server.cluster.is_none() || batch.client.follows_primary {
        return batch.call().propagate_words(a.from(0));
    }
    memory::afford(3 * OwnedArgs::size_of(a))?;
    batch.call().broadcast(topic, &a[1], &a[2]);
    Ok(())
}

fn list(env: &mut Env, a: Args, topic: Topic) -> Result {
    if a.len() > 3 {
        return Err(format!(
            "ERR unknown subcommand or wrong number of arguments for '{}'. Try PUBSUB HELP.",
            lossy(&a[1])
        )
        .into());
    }
    let (at, mut count) = (env.out.bytes().len(), 0);
    env.server.channels.each_name(topic, |name| {
        if a.get(2).is_none_or(|pattern| glob::matches(pattern, name)) {
            env.out.bulk(name);
            count += 1;
        }
    });
    env.out.insert(at, |out| out.array(count));
    Ok(())
}

fn count(env: &mut Env, a: Args, topic: Topic) -> Result {
    env.out.array(2 * (a.len() - 2));
    for name in a.from(2) {
        env.out.bulk(name);
        env.out.integer(env.server.channels.audience(topic, name) as i64);
    }
    Ok(())
}

fn numpat(env: &mut Env, _: Args) -> Result {
    env.out.integer(env.server.channels.count(Topic::Pattern) as i64);
    Ok(())
}
