//! Whole clusters of the real state machine, on a simulated network, with a model of replication.
//!
//! `PAVO_SIM_HISTORIES` is how many histories each layout gets, and `PAVO_SEED` the first one's seed. `PAVO_SIM_TRACE` prints them.

mod machine;
mod network;
mod world;

use machine::{NODE_TIMEOUT_MS, name};
use pavo_cluster::{Cluster, Failover};
use world::{Layout, SHARDS, World, first_slot};

const PROMISED: [Layout; 4] = [
    Layout { replicas: 1, acks: 1 },
    Layout { replicas: 2, acks: 1 },
    Layout { replicas: 2, acks: 2 },
    Layout { replicas: 3, acks: 2 },
];

fn seeds() -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("PAVO_SEED").unwrap_or(0);
    first..first + number("PAVO_SIM_HISTORIES").unwrap_or(50)
}

/// Most troubles fall on one shard, and come just as it acts, since that is where a write could be lost.
fn trouble(world: &mut World, lost: &mut Option<usize>) {
    let (count, now, chance) = (world.machines.len(), world.outside.now, &mut world.outside.chance.fork());
    let victim = match chance.u8(..4) {
        0 => chance.usize(..count),
        1 => chance.choice(world.servers(0).collect::<Vec<_>>()).unwrap_or(0),
        _ => SHARDS * chance.usize(..count / SHARDS),
    };
    let (kind, World { outside, machines, .. }) = (chance.u8(..13), world);
    let machine = &mut machines[victim];
    if outside.is_traced {
        println!("{now} trouble {kind} for machine {victim}");
    }
    match kind {
        0..=2 => {
            let apart: Vec<_> = (0..count).map(|other| other == victim || kind == 0 && chance.u8(..3) == 0).collect();
            let pairs = (0..count).flat_map(|one| (0..count).map(move |other| (one, other)));
            outside.network.cuts.extend(pairs.filter(|&(one, other)| apart[one] != apart[other]));
        }
        3 => outside.network.cuts.extend((0..count).filter(|_| chance.bool()).map(|other| (victim, other))),
        4 => outside.network.cuts.extend((0..count).step_by(SHARDS).map(|other| (other, victim))),
        5 | 6 => outside.network.cuts.retain(|&(one, other)| kind == 5 && one != victim && other != victim),
        7 if machine.asleep_until <= now => {
            let span = chance.u64(..6 * NODE_TIMEOUT_MS);
            (machine.asleep_until, machine.lag) = (now + span, machine.lag + if chance.bool() { span } else { 0 });
        }
        8 => machine.cut_power(outside),
        9 => machine.fails_at_store = true,
        10 if machine.asleep_until <= now => {
            _ = machine.with_cluster(outside, |cluster| cluster.fail_over(Failover::Orderly))
        }
        11 if lost.is_none() && chance.bool() => {
            machine.cut_power(outside);
            *lost = Some(victim);
        }
        _ => outside.delay_max_ms = [1, 10, 100, 400][chance.usize(..4)],
    }
}

fn start_again(world: &mut World, lost: Option<usize>, one_in: u8) {
    for (number, machine) in world.machines.iter_mut().enumerate() {
        let is_off = machine.running.is_none() && machine.asleep_until <= world.outside.now;
        if is_off && Some(number) != lost && world.outside.chance.u8(..one_in) == 0 {
            machine.start(&mut world.outside);
        }
    }
}

/// Gives the acknowledged writes that were lost, whether the cluster came back by itself, and how many failovers it had.
fn history(seed: u64, layout: Layout) -> (usize, bool, bool) {
    let (mut world, mut lost) = (World::new(seed, layout), None);
    for _ in 0..14 {
        trouble(&mut world, &mut lost);
        let (epoch, span) =
            (world.clusters().map(Cluster::current_epoch).max(), world.outside.chance.u64(..4 * NODE_TIMEOUT_MS));
        let (end, waits_for_election) = (world.outside.now + span, world.outside.chance.bool());
        while world.outside.now < end
            && !(waits_for_election && world.clusters().map(Cluster::current_epoch).max() > epoch)
        {
            world.step();
        }
        (0..world.outside.chance.u8(..4)).for_each(|_| world.step());
        start_again(&mut world, lost, 2);
    }
    (world.outside.network.cuts, world.outside.delay_max_ms) = (Default::default(), 10);
    world.machines.iter_mut().for_each(|machine| machine.fails_at_store = false);
    world.run_for(6 * NODE_TIMEOUT_MS);
    start_again(&mut world, lost, 1);
    world.run_for(3 * NODE_TIMEOUT_MS);
    let is_back = world.run_until(World::is_settled);
    assert!(is_back || lost.is_some(), "seed {seed} of {layout:?} has lost no machine, and does not come back");
    (world.lost_writes(), is_back, world.servers(0).next().is_some_and(|server| server != 0))
}

#[test]
fn no_acknowledged_write_is_lost_in_a_layout_that_promises_it() {
    for layout in PROMISED {
        let (mut stuck, mut moved) = (0, 0);
        for seed in seeds() {
            let (lost, is_back, has_moved) = history(seed, layout);
            assert_eq!(lost, 0, "seed {seed} of {layout:?}");
            (stuck, moved) = (stuck + usize::from(!is_back), moved + usize::from(has_moved));
        }
        println!(
            "{layout:?}: {} histories, {moved} ended with another primary, {stuck} need the operator",
            seeds().count()
        );
        assert!(seeds().count() < 50 || moved > seeds().count() / 5 && stuck < seeds().count() / 5);
    }
}

#[test]
fn without_replica_acks_writes_are_lost() {
    assert!((0..50).any(|seed| history(seed, Layout { replicas: 1, acks: 0 }).0 > 0));
}

#[test]
fn a_lost_primary_is_replaced_and_with_a_replica_to_spare_writes_go_on() {
    for layout in PROMISED {
        let mut world = World::new(1, layout);
        world.run_for(1000);
        world.machines[0].cut_power(&mut world.outside);
        assert!(world.run_until(World::is_settled), "{layout:?}");
        let before = world.acknowledged[0].len();
        world.run_for(3000);
        assert_eq!(world.acknowledged[0].len() > before, layout.replicas > layout.acks, "{layout:?}");
        assert_eq!(world.lost_writes(), 0);
    }
}

#[test]
fn a_failover_on_request_loses_nothing_even_without_replica_acks() {
    for seed in 0..20 {
        let mut world = World::new(seed, Layout { replicas: 1, acks: 0 });
        world.outside.delay_max_ms = 100;
        for replica in [SHARDS, 0] {
            world.run_for(3000);
            world.ask(replica, |cluster| cluster.fail_over(Failover::Orderly));
            assert!(world.run_until(|it| it.is_settled() && it.servers(0).eq([replica])), "seed {seed}");
        }
        assert_eq!(world.lost_writes(), 0, "seed {seed}");
    }
}

#[test]
fn a_spare_replica_moves_to_a_primary_that_has_none_unless_writes_count_on_it() {
    for acks in [0, 1] {
        let mut world = World::new(1, Layout { replicas: 2, acks });
        [SHARDS, 2 * SHARDS].into_iter().for_each(|replica| world.machines[replica].cut_power(&mut world.outside));
        world.run_for(30_000);
        assert_eq!(world.clusters().filter(|cluster| cluster.my().primary() == Some(name(0))).count(), 1 - acks);
    }
}

#[test]
fn a_slot_that_is_moved_and_a_node_that_is_forgotten_become_known_to_all() {
    let (mut world, slot) = (World::new(1, Layout { replicas: 1, acks: 0 }), first_slot(0) + 1);
    world.ask(1, |cluster| cluster.import_slot(slot, name(0).as_bytes(), false));
    world.ask(1, |cluster| cluster.give_slot(slot, name(1).as_bytes(), false));
    world.machines[5].cut_power(&mut world.outside);
    world.ask(0, |cluster| cluster.forget(name(5).as_bytes()));
    let knows = |cluster: &Cluster| cluster.owner(slot).unwrap().name == name(1) && cluster.node(name(5)).is_none();
    assert!(world.run_until(|it| it.clusters().all(knows)));
    assert!(world.clusters().next().unwrap().lost_slots().has(slot));
}
