//! Clients that together want several times the budget.

use crate::common::*;
use crate::{is_refusal, pooled_bytes, seeds};
use pavo_api::memory::{Account, Purpose};
use pavo_api::runtime;
use pavo_redis::{Server, Session, Value};
use pavo_sim::{Config, Sim, for_seeds, spawn};
use std::cell::Cell;
use std::rc::Rc;

fn small_machine(seed: u64) -> Sim {
    Sim::new(seed, Config { memory_bytes: 32 << 20, cache_frames: 512, ..Config::varied(seed, 128 << 10) })
}

/// Runs `work` in so many clients at once, and checks all the while that no more is granted than there is.
fn crowd<T: 'static>(server: &Server, clients: usize, work: fn(&mut Session, usize) -> T) -> Vec<T> {
    let left = Rc::new(Cell::new(clients));
    let start = |client| {
        let (server, left) = (server.clone(), left.clone());
        spawn("client", move || (work(&mut server.session(), client), left.set(left.get() - 1)).0)
    };
    let clients: Vec<_> = (0..clients).map(start).collect();
    while left.get() > 0 {
        let budget = runtime().budget().stats();
        assert!(budget.pooled_bytes <= budget.total_bytes, "{budget:?}");
        sleep_ms(1);
    }
    assert!(runtime().budget().stats().waits > 0);
    clients.into_iter().map(|client| client.join()).collect()
}

#[test]
fn requests_that_fit_one_at_a_time_all_succeed() {
    for_seeds(seeds(), |seed| {
        boot(&mut small_machine(seed), &[], |server| {
            let replies = crowd(server, 24, |session, client| {
                let (key, value) = (client.to_string(), pattern(60_000, client));
                let mut command = vec![&b"RPUSH"[..], key.as_bytes()];
                command.extend([&value[..]; 30]);
                (
                    session.call(&command),
                    session.call(&["LRANGE", &key, "0", "-1"]) == Value::Array(vec![Value::Bulk(value); 30]),
                )
            });
            assert_eq!(replies, vec![(Value::Integer(30), true); 24]);
            assert_eq!(pooled_bytes(), 0);
        });
    });
}

#[test]
fn a_request_that_cannot_be_met_is_refused_and_small_ones_get_by() {
    boot(&mut small_machine(1), &[], |server| {
        let half = [&b"*2\r\n$4\r\nECHO\r\n$7000000\r\n"[..], &vec![0; 6_000_000]].concat();
        let mut stalled = server.session();
        assert_eq!(stalled.exchange(half), b"");
        sleep_ms(5000);
        assert_eq!(show(&server.session().call(&[b"SET", &b"small"[..], &pattern(50_000, 0)])), "OK");
        let reply = server.session().call(&[&b"EXISTS"[..], &vec![0; 7_000_000]]);
        assert!(is_refusal(&reply), "{reply:?}");
        drop(stalled);
        assert_eq!(server.session().call(&[&b"EXISTS"[..], &vec![0; 7_000_000]]), Value::Integer(0));
    });
}

#[test]
fn an_upload_that_has_begun_does_not_wait_in_line_again() {
    boot(&mut small_machine(1), &[], |server| {
        let (value, mut session) = (pattern(3_000_000, 0), server.session());
        let request = [&b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$3000000\r\n"[..], &value, b"\r\n"].concat();
        let (start, rest) = request.split_at(200_000);
        let (middle, end) = rest.split_at(2_700_000);
        assert_eq!(session.exchange(start.to_vec()), b"");

        let others = std::iter::repeat_with(|| Account::new(runtime().budget()));
        let others: Vec<_> = others.take_while(|account| account.take(8000, Purpose::Work)).collect();
        let waits = runtime().budget().stats().waits;
        assert_eq!(session.exchange(middle.to_vec()), b"");
        assert_eq!(runtime().budget().stats().waits, waits);

        drop(others);
        assert_eq!(session.exchange(end.to_vec()), b"+OK\r\n");
        assert_eq!(session.call(&["GET", "k"]), Value::Bulk(value));
    });
}
