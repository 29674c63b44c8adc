//! Writes that share a batch because they came in one pipeline do what they would have done one by one.

mod common;

use common::grammar::{random_command, usages};
use common::*;
use pavo_api::runtime;
use pavo_redis::{Server, Session};
use pavo_sim::for_seeds;
use std::sync::mpsc;

/// Their replies depend on neither chance nor the time.
const WRITES: [&str; 22] = [
    "SETNX", "GETSET", "GETDEL", "APPEND", "INCR", "INCRBY", "MOVE", "HSET", "HSETNX", "HINCRBY", "HDEL", "LPUSH",
    "RPUSH", "LPOP", "RPOP", "SADD", "SREM", "ZADD", "ZINCRBY", "ZREM", "ZPOPMIN", "DEL",
];

fn send(session: &mut Session, commands: &[&str]) -> Vec<String> {
    let words: Vec<Vec<_>> = commands.iter().map(|command| command.split(' ').collect()).collect();
    session.pipeline(&words.iter().map(Vec::as_slice).collect::<Vec<_>>()).iter().map(show).collect()
}

/// Streaks begin once lookups have been finding their pages.
fn warm_session(server: &Server) -> Session {
    let mut session = server.session();
    while server.store().wants_prefetch() {
        ask(&mut session, "GET missing");
    }
    session
}

#[test]
fn a_pipeline_replies_and_counts_as_its_commands_do_one_by_one() {
    for_seeds(0..3, |seed| {
        let usages = usages();
        let usages: Vec<_> = usages.iter().filter(|usage| WRITES.contains(&usage.split(' ').next().unwrap())).collect();
        let draw = |_| random_command(usages[pavo_sim::random().usize(..usages.len())]).join(" ");
        let commands: Vec<_> = boot(&mut machine(seed), &[], |_| (0..3000).map(draw).collect());
        let [(singly, batches), (piped, fewer_batches)] = [1, 50].map(|depth| {
            boot(&mut machine(seed), &[("appendfsync", "no")], |server| {
                let (session, commands) = (&mut warm_session(server), commands.iter().map(String::as_str));
                let mut replies: Vec<_> =
                    commands.collect::<Vec<_>>().chunks(depth).flat_map(|chunk| send(session, chunk)).collect();
                replies.extend(["a", "b", "c", "d", "e", "f"].map(|key| ask(session, &format!("DUMP {key}"))));
                let counted = ask(session, "INFO commandstats");
                replies.extend(counted.split([',', '\n']).filter(|part| part.contains("calls=")).map(String::from));
                (replies, server.store().stats().batches)
            })
        });
        assert_eq!(singly, piped);
        assert!(fewer_batches < batches, "{fewer_batches} of {batches}");
    });
}

#[test]
fn a_blocked_client_is_served_between_two_pushes() {
    boot(&mut machine(1), &[], |server| {
        let (session, mut blocked, (sender, popped)) = (&mut warm_session(server), server.session(), mpsc::channel());
        runtime().spawn("blocked", Box::new(move || sender.send(ask(&mut blocked, "BLPOP list 0")).unwrap())).unwrap();
        sleep_ms(10);
        assert_eq!(send(session, &["LPUSH list a", "LPUSH list b", "LPUSH list c"]), ["1", "1", "2"]);
        sleep_ms(100);
        assert_eq!(popped.try_recv().unwrap(), "[list a]");
    });
}

#[test]
fn a_full_volume_refuses_only_the_writes_that_add() {
    boot(&mut machine(1), &[("appendfsync", "no"), ("compression", "no")], |server| {
        let session = &mut server.session();
        expect(session, "RPUSH list a b c => 3");
        for len in [60_000, 1000] {
            let mut fill =
                |number: usize| show(&session.call(&[b"SET", format!("{len}:{number}").as_bytes(), &pattern(len, 0)]));
            assert!((0..).map(&mut fill).find(|reply| reply != "OK").unwrap().starts_with("-OOM"));
        }
        let add = format!("SET new {}", "x".repeat(1500));
        let replies = send(&mut warm_session(server), &["LPOP list", &add, "LPOP list"]);
        assert_eq!(replies.iter().map(|reply| &reply[..reply.len().min(4)]).collect::<Vec<_>>(), ["a", "-OOM", "b"]);
    });
}

#[test]
fn pipelines_that_share_keys_lose_no_increment() {
    for_seeds(0..8, |seed| {
        boot(&mut machine(seed), &[], |server| {
            let (sender, ended) = mpsc::channel();
            for first in 0..4 {
                let (mut session, sender) = (warm_session(server), sender.clone());
                let commands: Vec<_> = (0..12).map(|step| format!("INCR {}", (first + step) % 4)).collect();
                let work = move || {
                    (0..20)
                        .for_each(|_| _ = send(&mut session, &commands.iter().map(String::as_str).collect::<Vec<_>>()));
                    sender.send(()).unwrap();
                };
                runtime().spawn_on(first % runtime().cores(), "client", Box::new(work)).unwrap();
            }
            for _ in 0..4 {
                while ended.try_recv().is_err() {
                    sleep_ms(10);
                }
            }
            expect(&mut server.session(), "MGET 0 1 2 3 => [240 240 240 240]");
        });
    });
}
