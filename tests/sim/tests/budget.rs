//! The line for memory, once connections have taken most of what a large holder left.

use pavo_api::memory::{Account, Purpose};
use pavo_api::runtime;
use pavo_sim::{Config, Cut, Sim, spawn};
use std::time::Duration;

const MIB: usize = 1 << 20;

/// Runs `body` with just over a mebibyte free and an account that holds 13, and says how long it took.
fn when_tight(body: impl FnOnce(Account)) -> Duration {
    let mut sim = Sim::new(1, Config { memory_bytes: 64 << 20, ..Config::default() });
    let run = |_| {
        let (start, holder) = (runtime().now(), Account::new(runtime().budget()));
        assert!(holder.take(13 * MIB, Purpose::Work));
        let _connections = runtime().budget().stand(14 * MIB - 200_000).unwrap();
        body(holder);
        runtime().now().since(start)
    };
    sim.boot(Cut::Never, run).unwrap()
}

#[test]
fn a_large_holder_finishes_first_so_that_small_requests_need_not_pass_one_at_a_time() {
    let took = when_tight(|holder| {
        let arrive = || {
            let account = Account::new(runtime().budget());
            assert!(account.take(40_000, Purpose::Input));
            runtime().sleep(Duration::from_millis(50));
        };
        let crowd: Vec<_> = (0..200).map(|_| spawn("small", arrive)).collect();
        runtime().sleep(Duration::from_millis(10));
        assert!(holder.take(60_000, Purpose::Work));
        drop(holder);
        crowd.into_iter().for_each(|client| client.join());
    });
    assert!(took < Duration::from_secs(1), "{took:?}");
}

#[test]
fn small_requests_pass_while_a_large_senior_waits() {
    when_tight(|holder| {
        let large = spawn("large", || {
            let account = Account::new(runtime().budget());
            assert!(account.take(200_000, Purpose::Work));
            assert!(account.take(5 * MIB, Purpose::Work));
        });
        runtime().sleep(Duration::from_millis(10));
        let start = runtime().now();
        (0..100).for_each(|_| assert!(Account::new(runtime().budget()).take(100_000, Purpose::Work)));
        assert!(runtime().now().since(start) < Duration::from_secs(1));
        drop(holder);
        large.join();
    });
}

#[test]
fn a_crowd_of_connections_enters_slowly_and_leaves_room_for_small_requests() {
    when_tight(|holder| {
        let large = spawn("large", || assert!(Account::new(runtime().budget()).take(5 * MIB, Purpose::Work)));
        runtime().sleep(Duration::from_millis(10));
        let crowd = spawn("acceptor", || {
            let all: Vec<_> = (0..200).map(|_| runtime().budget().wait_to_stand(20_000).unwrap()).collect();
            drop(all);
        });
        let before = runtime().budget().stats().standing_bytes;
        runtime().sleep(Duration::from_millis(500));
        assert!((20_000..=100_000).contains(&(runtime().budget().stats().standing_bytes - before)));
        runtime().sleep(Duration::from_secs(8));
        let start = runtime().now();
        assert!(Account::new(runtime().budget()).take(100_000, Purpose::Work));
        assert!(runtime().now().since(start) < Duration::from_millis(100));
        drop(holder);
        crowd.join();
        large.join();
    });
}

#[test]
fn the_waits_of_one_command_add_up_to_a_minute_at_most() {
    when_tight(|holder| {
        let slow = spawn("holder", move || {
            for _ in 0..12 {
                runtime().sleep(Duration::from_secs(8));
                holder.give_back(MIB);
            }
        });
        let (start, account) = (runtime().now(), Account::new(runtime().budget()));
        let steps = (0..12).take_while(|_| account.take(MIB, Purpose::Input)).count();
        assert_eq!((steps, runtime().now().since(start).as_secs()), (7, 60));
        slow.join();
    });
}
