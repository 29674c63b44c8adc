//! The simulator is as hostile as it says, and notices what it should.

use pavo_api::block::BLOCK_BYTES;
use pavo_api::sync::SpinLock;
use pavo_api::{PageNo, Volume, runtime};
use pavo_sim::{Config, Cut, Sim};
use std::collections::BTreeSet;
use std::rc::Rc;

#[test]
fn unflushed_writes_are_kept_dropped_torn_and_reordered() {
    let fates = (0..300).map(|seed| {
        let mut sim = Sim::new(seed, Config::default());
        sim.boot(Cut::Never, |volume| (0..2).for_each(|it| volume.write_raw(PageNo(it), &[1; BLOCK_BYTES]).unwrap()));
        [0, 1].map(|page| match sim.disk.block(PageNo(page)).iter().filter(|&&byte| byte == 1).count() {
            0 => "dropped",
            BLOCK_BYTES => "kept",
            _ => "torn",
        })
    });
    assert_eq!(fates.collect::<BTreeSet<_>>().len(), 9);
}

#[test]
fn a_write_that_outlives_a_crash_can_still_be_lost() {
    let lost = (0..20).filter(|&seed| {
        let mut sim = Sim::new(seed, Config { device_stays_powered: true, ..Config::default() });
        sim.boot(Cut::Never, |volume| volume.write_raw(PageNo(0), &[1; BLOCK_BYTES]).unwrap());
        assert_eq!(sim.disk.block(PageNo(0))[0], 1);
        sim.config.device_stays_powered = false;
        sim.boot(Cut::Never, |_| ());
        sim.disk.block(PageNo(0))[0] == 0
    });
    assert!(lost.count() > 0);
}

#[test]
fn a_cut_drops_what_fibers_hold_whether_or_not_they_have_started() {
    let held = Rc::new(());
    let result = Sim::new(0, Config::default()).boot(Cut::Never, |_| {
        for _ in 0..10 {
            let held = held.clone();
            runtime().yield_now();
            pavo_sim::spawn("holder", move || {
                while Rc::strong_count(&held) > 0 {
                    runtime().park(None)
                }
            });
        }
        pavo_sim::cut_power()
    });
    assert!(result.is_none() && Rc::strong_count(&held) == 1);
}

#[test]
#[should_panic = "fiber hog ran for"]
fn a_fiber_that_runs_for_long_without_yielding_is_named() {
    let work = |yields: bool| {
        move || {
            for step in 0..200_000_000_u64 {
                pavo_api::turn::spend(std::hint::black_box(step).min(yields.into()) as usize);
            }
        }
    };
    let config = Config { turn_max: Some(std::time::Duration::from_millis(20)), ..Config::default() };
    Sim::new(0, config).boot(Cut::Never, |_| {
        pavo_sim::spawn("sharer", work(true)).join();
        pavo_sim::spawn("hog", work(false)).join();
    });
}

#[test]
fn only_other_cores_overtake_a_fiber_between_two_holds_of_a_lock() {
    // Fibers go to the cores in turn, so with two cores the first and the third share one.
    let count_with = |counting: [bool; 3]| {
        let mut sim = Sim::new(0, Config { cores: 2, preemption_chance: 0.5, ..Config::default() });
        sim.boot(Cut::Never, |_| {
            let count = Rc::new(SpinLock::new(0));
            let tasks = counting.map(|counts| {
                let count = count.clone();
                pavo_sim::spawn("counter", move || {
                    for _ in 0..if counts { 100 } else { 0 } {
                        let seen = *count.lock();
                        *count.lock() = seen + 1;
                    }
                })
            });
            tasks.into_iter().for_each(|task| task.join());
            *count.lock()
        })
    };
    assert_eq!(count_with([true, false, true]), Some(200));
    assert!(count_with([true, true, false]).unwrap() < 200);
}

#[test]
fn a_stall_keeps_an_unpark_for_the_next_park() {
    let config = Config { cores: 2, preemption_chance: 1.0, spurious_wake_chance: 0.0, ..Config::default() };
    let woke = Sim::new(0, config).boot(Cut::Never, |_| {
        runtime().unpark(runtime().current());
        pavo_api::preemption::point();
        runtime().park(None);
    });
    assert!(woke.is_some());
}

#[test]
#[should_panic(expected = "deadlock among [\"main\"]")]
fn a_deadlock_is_reported() {
    Sim::new(0, Config::default()).boot(Cut::Never, |_| pavo_api::sync::WaitQueue::new().wait(|| None::<()>));
}
