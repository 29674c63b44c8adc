//! What clients do with memory and with the core. `PAVO_FUZZ_SEEDS` makes the seeded runs longer.

#[path = "../common/mod.rs"]
mod common;
mod listings;
mod model;
mod refusals;
mod scarcity;
mod sizes;

use pavo_redis::Value;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PAVO_FUZZ_SEEDS").map_or(4, |seeds| seeds.parse().unwrap())
}

/// Whether the command was turned away for lack of memory, with an error or with the end of its connection.
fn is_refusal(reply: &Value) -> bool {
    let ends = ["needs more memory than this client may use", "because of previous errors.", "connection was closed"];
    matches!(reply, Value::Error(text) if ends.iter().any(|end| text.contains(end)))
}

fn pooled_bytes() -> usize {
    pavo_api::runtime().budget().stats().pooled_bytes
}
