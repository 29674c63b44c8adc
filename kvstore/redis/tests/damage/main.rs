//! Damage to each kind of block in turn, and the upgrade of format 1, under power cuts. `PAVO_FUZZ_SEEDS` makes it longer.

#[path = "../common/mod.rs"]
mod common;
mod data;
mod every_block;
mod upgrade;

use pavo_api::Mapping;
use pavo_sim::{Cut, Sim};

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("PAVO_FUZZ_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

fn problems(sim: &mut Sim) -> Vec<String> {
    let check = |volume: std::sync::Arc<pavo_sim::SimVolume>| {
        pavo_store::check(&Mapping::new(volume), pavo_data::FEATURES, &mut |_, _| {}).unwrap()
    };
    sim.boot(Cut::Never, |volume| check(volume).problems).unwrap()
}

fn stop(server: &pavo_redis::Server) {
    server.request_shutdown();
    server.wait_for_shutdown().unwrap();
}
