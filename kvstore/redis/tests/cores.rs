//! Clients on several cores, any of which may stall between two steps of a command.

mod common;

use common::*;
use pavo_api::runtime;
use pavo_redis::{Server, Session};
use pavo_sim::{Config, Sim, Task, for_seeds, random, spawn};
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

fn on_four_cores(test: fn(&Server)) {
    for_seeds(0..8, |seed| {
        let config =
            Config { cores: 4, preemption_chance: 0.3, latency: Duration::from_micros(2), ..machine(0).config };
        boot(&mut Sim::new(seed, config), &[], test);
    });
}

fn client<T: 'static>(server: &Server, body: impl FnOnce(&mut Session) -> T + 'static) -> Task<T> {
    let mut session = server.session();
    spawn("client", move || body(&mut session))
}

/// Runs `body` while other clients each repeat a command.
fn amid(server: &Server, commands: &[&'static str], body: impl FnOnce(&mut Session)) {
    let is_over = Rc::new(Cell::new(false));
    let repeat = |&command| {
        let is_over = is_over.clone();
        client(server, move |session| {
            while !is_over.get() {
                assert!(!ask(session, command).starts_with('-'), "{command}");
                runtime().yield_now();
            }
        })
    };
    let others: Vec<_> = commands.iter().map(repeat).collect();
    body(&mut server.session());
    is_over.set(true);
    others.into_iter().for_each(Task::join);
}

#[test]
fn a_key_that_is_no_longer_watched_fails_no_transaction() {
    on_four_cores(|server| {
        expect(&mut server.session(), "CONFIG SET appendfsync no => OK");
        amid(server, &["INCR hot", "INCR hot"], |session| {
            for _ in 0..300 {
                expect(session, "WATCH hot => OK\nUNWATCH => OK\nMULTI => OK\nPING => QUEUED\nEXEC => [PONG]");
            }
        });
    });
}

#[test]
fn nothing_is_written_once_a_pause_has_been_answered() {
    on_four_cores(|server| {
        expect(&mut server.session(), "CONFIG SET appendfsync no => OK");
        amid(server, &["INCR a", "MSET b 1 c 2", "EVAL redis.call('incr','d') 0"], |session| {
            for _ in 0..40 {
                expect(session, "CLIENT PAUSE 100000 WRITE => OK");
                let last = server.store().last_lsn();
                sleep_ms(1);
                assert_eq!(server.store().last_lsn(), last);
                expect(session, "CLIENT UNPAUSE => OK");
                runtime().sleep(Duration::from_micros(random().u64(..200)));
            }
        });
    });
}

#[test]
fn each_pushed_element_reaches_one_blocked_client() {
    on_four_cores(|server| {
        let consume = |session: &mut Session| {
            let mut taken = Vec::new();
            loop {
                match &*ask(session, random().choice(["BLPOP one two 0.001", "BRPOP two one 0"]).unwrap()) {
                    "nil" => {}
                    "[one end]" => return taken,
                    pair => taken.push(pair[5..pair.len() - 1].parse::<usize>().unwrap()),
                }
            }
        };
        let consumers = [(); 3].map(|()| client(server, consume));
        let producers = [("one", 0..40), ("two", 40..80)].map(|(list, numbers)| {
            client(server, move |session| numbers.for_each(|it| _ = ask(session, &format!("RPUSH {list} {it}"))))
        });
        producers.into_iter().for_each(Task::join);
        let session = &mut server.session();
        while ask(session, "EXISTS one two") != "0" {
            sleep_ms(1);
        }
        ask(session, "RPUSH one end end end");
        let mut taken: Vec<_> = consumers.into_iter().flat_map(Task::join).collect();
        taken.sort_unstable();
        assert!(taken.into_iter().eq(0..80));
    });
}

#[test]
fn subscribers_hear_all_messages_in_one_order() {
    on_four_cores(|server| {
        let mut listeners = [(); 2].map(|()| server.session());
        listeners.iter_mut().for_each(|listener| expect(listener, "SUBSCRIBE news => [subscribe news 1]"));
        let senders = ["a", "b", "c"].map(|name| {
            client(server, move |session| {
                (0..30).for_each(|it| expect(session, &format!("PUBLISH news {name}{it} => 2")))
            })
        });
        senders.into_iter().for_each(Task::join);
        let [one, other] = listeners.map(|mut listener| String::from_utf8(listener.exchange(Vec::new())).unwrap());
        assert!(one == other && one.matches("message").count() == 90);
    });
}

#[test]
fn a_client_does_not_stay_subscribed_to_a_channel_that_is_taken_from_it() {
    on_four_cores(|server| {
        let admin = &mut server.session();
        for _ in 0..40 {
            expect(admin, "ACL SETUSER guest on nopass +@all &news => OK");
            let guest = client(server, |session| {
                expect(session, "AUTH guest any => OK");
                runtime().sleep(Duration::from_micros(random().u64(..400)));
                let reply = ask(session, "SUBSCRIBE news");
                sleep_ms(20);
                assert!(reply.starts_with('-') || session.is_closed(), "{reply}");
            });
            expect(admin, "ACL SETUSER guest resetchannels => OK");
            guest.join();
        }
    });
}

#[test]
fn every_core_s_commands_are_counted_and_reset() {
    on_four_cores(|server| {
        let session = &mut server.session();
        expect(session, "SET key x => OK");
        for _ in 0..2 {
            let readers =
                [(); 4].map(|()| client(server, |session| (0..25).for_each(|_| expect(session, "GET key => x"))));
            readers.into_iter().for_each(Task::join);
            assert_eq!(info(session, "keyspace_hits"), 100);
            assert!(ask(session, "INFO commandstats").contains("cmdstat_get:calls=100,"));
            expect(session, "CONFIG RESETSTAT => OK");
        }
    });
}

#[test]
fn a_core_that_has_gone_idle_keeps_no_segment_from_being_freed() {
    on_four_cores(|server| {
        let session = &mut server.session();
        let empty = info(session, "volume_used_bytes");
        (0..80).for_each(|it| _ = session.call(&[b"SET", format!("{it}").as_bytes(), &pattern(100_000, it)]));
        expect(session, "SAVE => OK");
        [(); 4]
            .map(|()| client(server, |session| expect(session, "STRLEN 1 => 100000")))
            .into_iter()
            .for_each(Task::join);
        expect(session, "FLUSHALL => OK");
        sleep_ms(5000);
        assert!(info(session, "freed_segments") >= 3 && info(session, "background_busy") == 0);
        assert!(info(session, "volume_used_bytes") <= empty + 6 * MIB as u64);
    });
}
