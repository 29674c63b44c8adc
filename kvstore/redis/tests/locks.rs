//! Who waits for whom, and for how long, by the simulator's clock. tests/loom covers the memory orders.

extern crate alloc;

mod common;
#[path = "../src/locks/mod.rs"]
#[allow(dead_code, reason = "the server uses the rest")]
mod locks;

use common::sleep_ms;
use locks::{Locks, Mode, Plan};
use pavo_api::runtime;
use pavo_redis::limits;
use pavo_sim::{Config, Cut, Sim, spawn};
use std::cell::Cell;
use std::rc::Rc;

fn simulate(body: impl Fn(Rc<Locks>)) {
    for cores in [1, 2] {
        Sim::new(1, Config { cores, ..Config::default() }).boot(Cut::Never, |_| body(Rc::new(Locks::new()))).unwrap();
    }
}

fn plan(global: Mode, keys: impl IntoIterator<Item = impl ToString>) -> Plan {
    let mut plan = Plan::new(global, Mode::Alone);
    keys.into_iter().for_each(|key| plan.add(key.to_string().as_bytes()));
    plan
}

/// Holds the locks for so long, and returns the milliseconds that it waited for them.
fn hold(locks: &Locks, mut plan: Plan, millis: u64) -> u64 {
    let start = runtime().now();
    let _entered = locks.enter(&mut plan, false).unwrap();
    let waited = runtime().now().since(start).as_millis() as u64;
    sleep_ms(millis);
    waited
}

/// Runs `body` beside a client that keeps writing one key, and returns that client's longest wait too.
fn beside_bystander<T>(locks: &Rc<Locks>, is_brief: bool, body: impl FnOnce() -> T) -> (T, u64) {
    let is_over = Rc::new(Cell::new(false));
    let (locks, has_ended) = (locks.clone(), is_over.clone());
    let bystander = spawn("bystander", move || {
        let write = || {
            let mut plan = plan(Mode::Shared, ["bystander"]);
            plan.is_brief = is_brief;
            hold(&locks, plan, 5)
        };
        std::iter::from_fn(|| (!has_ended.get()).then(write)).max().unwrap()
    });
    let result = body();
    is_over.set(true);
    (result, bystander.join())
}

#[test]
fn waiting_to_be_alone_behind_a_slow_command_holds_up_nobody_for_long() {
    simulate(|locks| {
        let other = locks.clone();
        let slow = spawn("slow", move || hold(&other, plan(Mode::Shared, ["slow"]), 30_000));
        sleep_ms(1);
        let (waited, longest) = beside_bystander(&locks, false, || hold(&locks, plan(Mode::Alone, [""; 0]), 1));
        assert!((29_990..30_100).contains(&waited), "it was alone after {waited} ms");
        assert!(longest <= limits::GLOBAL_FIRST_WAIT_MS + 1, "a bystander waited {longest} ms");
        slow.join();
    });
}

#[test]
fn slow_commands_that_overlap_do_not_starve_one_who_waits_to_be_alone() {
    simulate(|locks| {
        let start = |number: u64| {
            let locks = locks.clone();
            spawn("slow", move || {
                sleep_ms(number * 1000);
                (0..10).for_each(|_| _ = hold(&locks, plan(Mode::Shared, [number]), 4000));
            })
        };
        let slow: Vec<_> = (0..4).map(start).collect();
        sleep_ms(5000);
        let (waited, longest) = beside_bystander(&locks, true, || hold(&locks, plan(Mode::Alone, [""; 0]), 1));
        assert!(waited < 15_000, "it was alone after {waited} ms");
        assert!(longest < 1000, "a bystander waited {longest} ms");
        slow.into_iter().for_each(|slow| slow.join());
    });
}

#[test]
fn a_command_of_many_keys_locks_those_and_no_others() {
    simulate(|locks| {
        let many = &mut plan(Mode::Shared, (0..100_000).chain(0..3000));
        let entered = locks.enter(many, false).unwrap();
        let free_among = |keys: std::ops::Range<u32>| {
            let locks = locks.clone();
            let count = move || {
                let none = &mut plan(Mode::Shared, [""; 0]);
                let entered = locks.enter(none, false).unwrap();
                keys.filter(|key| entered.try_add(key.to_string().as_bytes())).count()
            };
            spawn("other", count).join()
        };
        assert_eq!((free_among(0..100_000), free_among(100_000..150_000)), (0, 50_000));
        assert!((0..100_000).all(|key| entered.try_add(key.to_string().as_bytes())));
        drop(entered);
        assert_eq!(free_among(0..150_000), 150_000);
    });
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build checks ranks")]
#[should_panic(expected = "rank Serving is wanted while one of rank GlobalLock is held")]
fn a_lock_that_is_taken_out_of_rank_panics() {
    simulate(|locks| {
        let _global = locks.hold_global();
        locks.hold(locks::LockId::SERVING, Mode::Alone);
    });
}
