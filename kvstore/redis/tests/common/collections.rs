//! A server on the simulator, small enough that every path runs.

use pavo_redis::{Server, Session, Value};
use pavo_sim::{Config, Sim, SimVolume};
use pavo_store::{Direction, Options};
use std::sync::Arc;
use std::time::Duration;

pub fn machine(seed: u64) -> Sim {
    Sim::new(seed, Config { switch_chance: 0.02, ..Config::varied(seed, 64 << 8) })
}

/// Its batch is so small that a change of some hundred elements outgrows it.
pub fn start(volume: Arc<SimVolume>) -> Server {
    let options = Options { l0_bytes: 128 << 10, batch_max_bytes: 512 << 10, ..Options::for_memory(0) };
    pavo_redis::start_with(volume, None, &[], None, Some(options)).unwrap()
}

pub fn call(session: &mut Session, line: &str) -> Value {
    session.call(&line.split(' ').collect::<Vec<_>>())
}

/// The reply's strings and numbers, in order.
pub fn flatten(reply: Value) -> Vec<String> {
    match reply {
        Value::Array(elements) => elements.into_iter().flat_map(flatten).collect(),
        Value::Bulk(bytes) => vec![String::from_utf8(bytes).unwrap()],
        Value::Integer(number) => vec![number.to_string()],
        Value::Status(text) => vec![text],
        Value::Null => Vec::new(),
        other => panic!("{other:?}"),
    }
}

/// How many records belong to collections, beside their keys, once the sweeper has had its time.
pub fn element_records(server: &Server) -> usize {
    pavo_api::runtime().sleep(Duration::from_secs(5));
    let mut txn = server.store().begin();
    let mut cursor = txn.cursor(b"e", Some(b"f"), Direction::Forward);
    std::iter::from_fn(|| txn.next(&mut cursor).unwrap()).count()
}
