//! A cluster of three shards, with a client that writes to whoever will take it.

use crate::machine::{Machine, Outside, address, name};
use pavo_cluster::limits::{SLOTS, TICK_MS};
use pavo_cluster::{Cluster, Slot};

pub const SHARDS: usize = 3;
const STEP_MS: u64 = 20;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub replicas: usize,
    pub acks: usize,
}

pub struct World {
    pub outside: Outside,
    pub machines: Vec<Machine>,
    /// Of each shard.
    pub acknowledged: [Vec<u32>; SHARDS],
    last_write: u32,
}

pub fn first_slot(shard: usize) -> Slot {
    (shard * SLOTS / SHARDS) as Slot
}

impl World {
    /// As `redis-cli --cluster create` does it. Machine `n` is in shard `n % SHARDS`.
    pub fn new(seed: u64, layout: Layout) -> Self {
        let (chance, is_traced) = (fastrand::Rng::with_seed(seed), std::env::var_os("PAVO_SIM_TRACE").is_some());
        let outside = Outside { now: 1_000_000, chance, network: Default::default(), delay_max_ms: 10, is_traced };
        let machines = (0..SHARDS * (1 + layout.replicas)).map(|number| Machine::new(number, layout.acks)).collect();
        let mut world = Self { outside, machines, acknowledged: Default::default(), last_write: 0 };
        let count = world.machines.len();
        for number in 0..count {
            world.machines[number].start(&mut world.outside);
            world.ask(number, |cluster| cluster.set_config_epoch(number as u64 + 1));
            if number < SHARDS {
                world.ask(number, |cluster| cluster.add_slots(&(first_slot(number)..first_slot(number + 1)).collect()));
            }
            if number > 0 {
                world.ask(number, |cluster| cluster.meet(address(0)));
            }
        }
        assert!(world.run_until(|it| it.clusters().all(|cluster| (0..count).all(|n| cluster.node(name(n)).is_some()))));
        for number in SHARDS..count {
            world.ask(number, |cluster| cluster.replicate(name(number % SHARDS).as_bytes(), false));
        }
        let is_known = |it: &Cluster| (0..SHARDS).all(|shard| it.replicas_of(name(shard)).count() == layout.replicas);
        let is_ready = |it: &Cluster| is_known(it) && (it.my().is_primary() || it.confirms_to().is_some());
        assert!(world.run_until(|it| it.is_settled() && it.clusters().all(is_ready)));
        world
    }

    pub fn ask(&mut self, machine: usize, request: impl FnOnce(&mut Cluster) -> Result<(), String>) {
        self.machines[machine].with_cluster(&mut self.outside, request).unwrap().unwrap();
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.machines.iter().filter_map(|machine| Some(&machine.running.as_ref()?.cluster))
    }

    pub fn servers(&self, shard: usize) -> impl Iterator<Item = usize> {
        (0..self.machines.len()).filter(move |&number| self.machines[number].serves(first_slot(shard)))
    }

    /// Whether each shard has one server, and all agree on it.
    pub fn is_settled(&self) -> bool {
        let is_agreed = |shard: usize| match self.servers(shard).collect::<Vec<_>>()[..] {
            [server] => {
                self.clusters().all(|it| it.owner(first_slot(shard)).is_some_and(|node| node.name == name(server)))
            }
            _ => false,
        };
        self.clusters().all(Cluster::is_up) && (0..SHARDS).all(is_agreed)
    }

    pub fn step(&mut self) {
        let Self { outside, machines, acknowledged, last_write } = self;
        outside.now += STEP_MS;
        let now = outside.now;
        for (wire, from, to, packet) in outside.network.arrivals(now, |machine| machines[machine].asleep_until <= now) {
            machines[to].receive(outside, wire, from, packet);
        }
        for (number, machine) in machines.iter_mut().enumerate().filter(|(_, machine)| machine.asleep_until <= now) {
            if (now / STEP_MS + number as u64).is_multiple_of(TICK_MS / STEP_MS) {
                machine.tick(outside);
            }
            for shard in (0..SHARDS).filter(|&shard| machine.serves(first_slot(shard))).collect::<Vec<_>>() {
                if outside.chance.u8(..4) == 0 {
                    *last_write += SHARDS as u32;
                    machine.write(outside, *last_write + shard as u32);
                }
            }
            machine.take_acknowledged().into_iter().for_each(|write| acknowledged[write as usize % SHARDS].push(write));
        }
    }

    pub fn run_for(&mut self, millis: u64) {
        (0..millis / STEP_MS).for_each(|_| self.step());
    }

    /// Says whether it has come to hold within a minute.
    pub fn run_until(&mut self, holds: impl Fn(&Self) -> bool) -> bool {
        (0..60_000 / TICK_MS).any(|_| {
            self.run_for(TICK_MS);
            holds(self)
        })
    }

    /// The acknowledged writes that the owner with the highest epoch lacks, in any shard.
    pub fn lost_writes(&self) -> usize {
        let lost = |shard: usize| {
            let owners =
                self.machines.iter().filter_map(|machine| Some((machine, machine.running.as_ref()?.cluster.my())));
            let newest =
                self.clusters().filter_map(|it| it.owner(first_slot(shard))).max_by_key(|node| node.config_epoch)?;
            let (machine, _) = owners.into_iter().find(|(_, my)| my.name == newest.name)?;
            let has: std::collections::BTreeSet<_> = machine.data.iter().collect();
            Some(self.acknowledged[shard].iter().filter(|write| !has.contains(write)).count())
        };
        (0..SHARDS).filter_map(lost).sum()
    }
}
