//! Damaged messages are refused or heeded, and neither ever panics.

use pavo_cluster::message::{Address, Beat, Body, Extension, HEADER_BYTES, Header, Message, Rumour, mark};
use pavo_cluster::{Action, Cluster, Config, Facts, Name};

fn name(chance: &mut fastrand::Rng) -> Name {
    Name::parse(&[b'0' + chance.u8(..6); Name::BYTES]).unwrap()
}

fn address(chance: &mut fastrand::Rng) -> Address {
    let ip = ["", "10.0.0.1", "10.0.0.2", "2001:db8::1"][chance.usize(..4)].parse().ok();
    Address { ip, port: chance.u16(..3), other_port: chance.u16(..), bus_port: chance.u16(..3) }
}

fn message(chance: &mut fastrand::Rng) -> Message<'static> {
    let slots = |chance: &mut fastrand::Rng| (chance.u16(..60)..chance.u16(..200)).chain([16383]).collect();
    let sender = name(chance);
    let header = Header {
        sender,
        address: address(chance),
        primary: Some(name(chance)).filter(|&primary| primary != sender && chance.bool()),
        current_epoch: chance.u64(..20),
        config_epoch: chance.u64(..20),
        offset: chance.u64(..),
        slots: slots(chance),
        flags: chance.u16(..),
        is_down: chance.bool(),
        marks: chance.u8(..) | mark::EXTENSIONS,
    };
    let rumour =
        |_| Rumour { name: name(chance), address: address(chance), pinged: 1, answered: 2, flags: chance.u16(..16) };
    let rumours = (0..2).map(rumour).collect();
    let forgotten = Extension::Forgotten { name: name(chance), seconds: chance.u64(..) >> chance.u8(..64) };
    let extensions =
        [Extension::Hostname("a.test"), Extension::HumanName("a"), Extension::Shard(name(chance)), forgotten];
    let body = match chance.usize(..12) {
        kind @ ..6 => Body::Heartbeat(
            [Beat::Ping, Beat::Pong, Beat::Meet][kind % 3],
            rumours,
            extensions[..chance.usize(..=4)].into(),
        ),
        6 => Body::Fail(name(chance)),
        7 => Body::Publish { is_sharded: chance.bool(), channel: b"channel", message: b"" },
        8 => Body::VoteRequest,
        9 => Body::Vote,
        10 => Body::Update { name: name(chance), config_epoch: chance.u64(..20), slots: slots(chance) },
        _ => Body::HandOver,
    };
    Message { header, body }
}

fn damage(chance: &mut fastrand::Rng, bytes: &mut Vec<u8>) {
    // The slots are most of a message, and any bits do for them.
    let at = [chance.usize(..80), chance.usize(2128..bytes.len())][chance.usize(..2)];
    match chance.u8(..5) {
        0 => bytes[at] ^= 1 << chance.u8(..8),
        1 => bytes[at] = [0, 0xff][chance.usize(..2)],
        2 => bytes.truncate(at),
        3 => bytes.extend((0..chance.usize(..200)).map(|_| chance.u8(..))),
        _ => bytes.iter_mut().skip(at).take(8).for_each(|byte| *byte = 0xff),
    }
    if let Some(len) = (bytes.len() >= HEADER_BYTES && chance.bool()).then(|| (bytes.len() as u32).to_be_bytes()) {
        bytes[4..8].copy_from_slice(&len);
    }
}

#[test]
fn any_message_leaves_a_state_that_holds_together() {
    let (mut heeded, mut refused) = (0, 0);
    for seed in 0..40 {
        let chance = &mut fastrand::Rng::with_seed(seed);
        let config =
            Config { node_timeout: 500, allows_migration: true, replica_acks: chance.usize(..2), ..Config::default() };
        let mut facts = Facts { offset: Some(5), ..Facts::default() };
        let mut cluster = Cluster::new(name(chance), config.clone(), facts, seed);
        cluster.add_slots(&(0..50).collect()).unwrap();
        for _ in 0..1500 {
            let whole = message(chance);
            let mut bytes = whole.encode();
            assert_eq!(Message::parse(&bytes).as_ref(), Ok(&whole));
            if chance.bool() {
                damage(chance, &mut bytes);
            }
            let known = chance.choice(cluster.links().keys().copied()).filter(|_| chance.u8(..8) != 0);
            let link = known.unwrap_or_else(|| cluster.accepted(address(chance).ip, address(chance).ip));
            match Message::parse(&bytes) {
                Ok(message) => heeded += usize::from(cluster.receive(link, &message)),
                Err(_) => (refused, ()) = (refused + 1, cluster.closed(link)),
            }
            (facts.now, facts.following) = (facts.now + chance.u64(..60), cluster.my().primary());
            cluster.observe(facts);
            cluster.tick();

            let work = cluster.take_work();
            for action in work.actions {
                assert!(!matches!(action, Action::Send(_, bytes) if Message::parse(&bytes).is_err()), "seed {seed}");
            }
            let lines = |it: &Cluster| -> Vec<_> {
                it.nodes().filter(|it| !it.is_stranger()).map(|it| (it.name, it.role, it.slots.clone())).collect()
            };
            work.state.inspect(|state| {
                assert_eq!(lines(&Cluster::restore(state, config.clone(), facts, 0).unwrap()), lines(&cluster))
            });
            let owned = cluster.nodes().fold(pavo_cluster::Slots::default(), |all, node| all.with(&node.slots));
            assert_eq!(owned.len(), cluster.nodes().filter(|node| node.serves()).map(|node| node.slots.len()).sum());
            assert!(cluster.nodes().all(|node| cluster.describe(node, false).split(' ').count() >= 8));
        }
    }
    assert!(heeded > 10_000 && refused > 10_000, "{heeded} heeded and {refused} refused");
}
