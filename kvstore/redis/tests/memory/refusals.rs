//! Any allocation of a command is refused or delayed at random.

use crate::common::grammar::{random_command, usages};
use crate::common::*;
use crate::model::{Model, command};
use crate::{is_refusal, pooled_bytes, seeds};
use pavo_redis::{Server, Session, Value};
use pavo_sim::{Config, Faults, Sim, for_seeds, set_faults, spawn};

const CLIENTS: usize = 12;
const ROUNDS: usize = 60;

fn start_mishaps(allocation_refusal: f32) {
    set_faults(Faults { allocation_refusal, allocation_delay: 0.01, ..Faults::default() });
}

fn reopened<'a>(session: &'a mut Session, server: &Server) -> &'a mut Session {
    if session.is_closed() {
        *session = server.session();
    }
    session
}

/// Gives its model, and how many of its changes were refused.
fn change_at_random(server: &Server, client: usize) -> (Model, usize) {
    let (mut model, mut session, mut rng, mut refusals) = (Model::default(), server.session(), pavo_sim::random(), 0);
    for _ in 0..ROUNDS {
        if rng.bool() {
            // A new connection has yet to get its buffers.
            session = server.session();
        }
        let mut changed = model.clone();
        let mut commands: Vec<_> = (0..[1, 1, 4][rng.usize(..3)]).map(|_| changed.change(client, &mut rng)).collect();
        if commands.len() > 1 {
            // A client that sends on after `MULTI` is refused has its commands run one by one.
            while show(&reopened(&mut session, server).call(&["MULTI"])) != "OK" {
                session = server.session();
            }
            commands.push(command(&[&"EXEC"]));
        }
        let reply = reopened(&mut session, server).pipeline(&commands).pop().unwrap();
        if !is_refusal(&reply) {
            assert!(!show(&reply).contains("-ERR"), "{reply:?}");
            model = changed;
            continue;
        }
        refusals += 1;
        model.check(client, |read| {
            let mut replies = std::iter::repeat_with(|| reopened(&mut session, server).call(&split(read))).take(1000);
            replies.find(|reply| !is_refusal(reply)).expect("a read gets its memory in the end")
        });
    }
    (model, refusals)
}

fn split(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn a_refused_command_changes_nothing_and_the_next_works() {
    for_seeds(seeds(), |seed| {
        let mut sim = Sim::new(seed, Config { cache_frames: 256, ..Config::varied(seed, 64 << 10) });
        let models = boot(&mut sim, &[("notify-keyspace-events", "KEA")], |server| {
            // Telling it of changes allocates after they are committed, when a refusal must not undo the reply.
            let mut subscriber = server.session();
            subscriber.call(&["PSUBSCRIBE", "*"]);
            start_mishaps([0.002, 0.008][seed as usize % 2]);
            let start = |client| {
                let server = server.clone();
                spawn("client", move || change_at_random(&server, client))
            };
            let clients: Vec<_> = (0..CLIENTS).map(start).collect();
            let (models, refusals): (Vec<_>, Vec<_>) = clients.into_iter().map(|client| client.join()).unzip();
            set_faults(Faults::default());
            let refusals: usize = refusals.iter().sum();
            assert!((CLIENTS * ROUNDS / 50..CLIENTS * ROUNDS * 3 / 4).contains(&refusals), "{refusals} refusals");
            drop(subscriber);
            assert_eq!(pooled_bytes(), 0);
            models
        });
        boot(&mut sim, &[], |server| {
            let session = &mut server.session();
            for (client, model) in models.iter().enumerate() {
                model.check(client, |read| session.call(&split(read)));
            }
            let increments = models.iter().map(|model| model.increments).sum();
            assert_eq!(session.call(&["INCRBY", "shared", "0"]), Value::Integer(increments));
            expect(session, "FLUSHALL => OK");
            assert_eq!(records(server), 0);
        });
    });
}

#[test]
fn every_command_survives_refusals_and_gives_all_its_memory_back() {
    for_seeds(seeds(), |seed| {
        let mut sim = Sim::new(seed, Config { cache_frames: 256, ..Config::varied(seed, 32 << 10) });
        boot(&mut sim, &[("appendfsync", "no"), ("proto-max-bulk-len", "1mb")], |server| {
            start_mishaps(0.02);
            let start = |_| {
                let server = server.clone();
                spawn("client", move || {
                    let (mut session, usages) = (server.session(), usages());
                    for _ in 0..1000 {
                        let command = random_command(&usages[pavo_sim::random().usize(..usages.len())]);
                        // In a transaction nothing blocks.
                        while show(&session.call(&["MULTI"])) != "OK" {
                            session = server.session();
                        }
                        let replies = session.pipeline(&[&command[..], &["EXEC"]]);
                        assert!(!show(&replies[1]).starts_with("-IOERR"), "{command:?} gave {replies:?}");
                    }
                })
            };
            (0..4).map(start).collect::<Vec<_>>().into_iter().for_each(|client| client.join());
            set_faults(Faults::default());
            expect(&mut server.session(), "SET last x => OK\nFLUSHALL => OK\nSCRIPT FLUSH => OK");
            assert_eq!((records(server), pooled_bytes()), (0, 0));
        });
    });
}
