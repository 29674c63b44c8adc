//! The global lock and the key locks.

use crate::locks::{LockId, Locks, Mode, Plan};
use crate::machine::{Data, explore, time_out};

type Shared = (Locks, Data);

fn make() -> Shared {
    (Locks::new(), Data::default())
}

fn plan(global: Mode, mode: Mode, keys: &[&str]) -> Plan {
    let mut plan = Plan::new(global, mode);
    keys.iter().for_each(|key| plan.add(key.as_bytes()));
    plan
}

fn increment((locks, data): &Shared, mut plan: Plan) {
    let _entered = locks.enter(&mut plan, true).unwrap();
    data.increment();
}

fn write(shared: &Shared) {
    increment(shared, plan(Mode::Shared, Mode::Alone, &["a"]));
}

fn write_alone(shared: &Shared) {
    increment(shared, plan(Mode::Alone, Mode::Alone, &[]));
}

fn read((locks, data): &Shared) {
    let plan = &mut plan(Mode::Shared, Mode::Shared, &["a"]);
    let _entered = locks.enter(plan, true).unwrap();
    assert!(data.get() <= 2);
}

/// It also takes every lock that the tests use, so none was left held.
fn expect<const COUNT: u32>(shared: &Shared) {
    increment(shared, plan(Mode::Shared, Mode::Alone, &["a", "b"]));
    let _global = shared.0.hold_global();
    assert_eq!(shared.1.get(), COUNT + 1);
}

#[test]
fn a_key_s_lock_orders_a_writer_with_a_reader_or_another_writer() {
    explore(4, make, [write, read], expect::<1>);
    explore(4, make, [write, write], expect::<2>);
}

#[test]
fn keys_that_are_named_in_opposite_orders_cause_no_deadlock() {
    assert_ne!(LockId::of_key(b"a"), LockId::of_key(b"b"));
    let forward = |shared: &Shared| increment(shared, plan(Mode::Shared, Mode::Alone, &["a", "b"]));
    let backward = |shared: &Shared| increment(shared, plan(Mode::Shared, Mode::Alone, &["b", "a"]));
    explore(3, make, [forward, backward], expect::<2>);
}

#[test]
fn the_global_lock_held_alone_keeps_out_commands_on_cores_before_and_after() {
    explore(4, make, [write_alone, read], expect::<1>);
    explore(4, make, [write, write_alone], expect::<2>);
    explore(3, make, [write_alone, write_alone], expect::<2>);
}

#[test]
fn one_who_gives_up_a_round_still_gets_the_global_lock_alone() {
    fn write_alone_after_timeouts(shared: &Shared) {
        time_out(3);
        write_alone(shared);
    }
    let write_twice = |shared: &Shared| (0..2).for_each(|_| write(shared));
    explore(3, make, [write_alone_after_timeouts, write_twice], expect::<3>);
}

#[test]
fn a_key_that_is_added_later_is_ordered_with_its_other_writers() {
    fn write_undeclared(shared @ (locks, data): &Shared) {
        let is_written = locks
            .enter(&mut plan(Mode::Shared, Mode::Alone, &["b"]), true)
            .is_some_and(|entered| entered.try_add(b"a").then(|| data.increment()).is_some());
        if !is_written {
            write_alone(shared);
        }
    }
    explore(3, make, [write_undeclared, write], expect::<2>);
}

#[test]
fn a_command_that_is_refused_a_key_leaves_none_held() {
    fn busy_script((locks, data): &Shared) {
        let plan = &mut plan(Mode::Shared, Mode::Alone, &["a"]);
        let _entered = locks.enter(plan, true).unwrap();
        locks.set_refusing(true);
        data.increment();
        locks.set_refusing(false);
    }
    fn impatient((locks, data): &Shared) {
        if let Some(_entered) = locks.enter(&mut plan(Mode::Shared, Mode::Shared, &["a", "b"]), false) {
            assert!(data.get() <= 1);
        }
    }
    explore(2, make, [busy_script, impatient], expect::<1>);
}

#[test]
fn a_writer_is_handed_the_lock_by_the_last_of_two_readers() {
    explore(1, make, [write, read, read], expect::<1>);
}

#[test]
fn a_command_that_is_refused_leaves_no_part_of_the_global_lock_held() {
    fn busy_script((locks, data): &Shared) {
        let _global = locks.hold_global();
        locks.set_refusing(true);
        data.increment();
        locks.set_refusing(false);
    }
    fn impatient((locks, data): &Shared, global: Mode) {
        if let Some(_entered) = locks.enter(&mut plan(global, Mode::Shared, &[]), false) {
            assert!(data.get() <= 1);
        }
    }
    explore(3, make, [busy_script, |shared| impatient(shared, Mode::Shared)], expect::<1>);
    explore(3, make, [busy_script, |shared| impatient(shared, Mode::Alone)], expect::<1>);
}
