//! The line for memory, once connections have taken most of what a large holder left.

use pavo_api::memory::{Account, Purpose};
use pavo_api::runtime;
use pavo_sim::{Config, Cut, Sim, spawn};
use std::time::Duration;

const MIB: usize = 1 << 20;

/// Runs `body` with a mebibyte free and an account that holds 13, and says how long it took.
fn when_tight(body: impl FnOnce(Account)) -> Duration {
    let mut sim = Sim::new(1, Config { memory_bytes: 64 << 20, ..Config::default() });
    let run = |_| {
        let (start, holder) = (runtime().now(), Account::new(runtime().budget()));
        assert!(holder.take(13 * MIB, Purpose::Work));
        let _connections = runtime().budget().stand(14 * MIB).unwrap();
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
