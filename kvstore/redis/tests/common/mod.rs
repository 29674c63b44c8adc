//! A server on the simulator, and a short way to talk to it.

#![allow(dead_code, reason = "each test file uses a part")]

pub mod grammar;

use pavo_api::runtime;
use pavo_redis::{Server, Session, Value};
use pavo_sim::{Config, Cut, Sim};
use std::time::Duration;

pub const MIB: usize = 1 << 20;

pub fn machine(seed: u64) -> Sim {
    Sim::new(seed, Config { volume_pages: 16 << 10, cache_frames: 256, ..Config::default() })
}

/// Boots, runs `body`, and cuts the power.
pub fn boot<T>(sim: &mut Sim, settings: &[(&str, &str)], body: impl FnOnce(&Server) -> T) -> T {
    let settings: Vec<_> = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    sim.boot(Cut::Never, |volume| body(&pavo_redis::start_with(volume, None, &settings, None, None).unwrap())).unwrap()
}

pub fn with_session(body: impl FnOnce(&mut Session)) {
    boot(&mut machine(1), &[], |server| body(&mut server.session()));
}

pub fn show(value: &Value) -> String {
    match value {
        Value::Status(text) => text.clone(),
        Value::Error(text) => format!("-{text}"),
        Value::Integer(number) => number.to_string(),
        Value::Bulk(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::Null => "nil".into(),
        Value::Array(items) => format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(" ")),
        Value::Map(pairs) => {
            show(&Value::Array(pairs.iter().flat_map(|(key, value)| [key.clone(), value.clone()]).collect()))
        }
    }
}

/// Runs a command whose words are separated by spaces.
pub fn ask(session: &mut Session, command: &str) -> String {
    show(&session.call(&command.split(' ').collect::<Vec<_>>()))
}

/// Each line is `command => reply`. A reply that ends in `*` is a prefix.
#[track_caller]
pub fn expect(session: &mut Session, lines: &str) {
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (command, wanted) = line.split_once(" => ").expect("a line has a reply");
        let reply = ask(session, command);
        let matches = wanted.strip_suffix('*').map_or(reply == wanted, |start| reply.starts_with(start));
        assert!(matches, "`{command}` gave `{reply}`, not `{wanted}`");
    }
}

pub fn info(session: &mut Session, field: &str) -> u64 {
    let text = ask(session, "INFO");
    text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.parse().ok()).expect(field)
}

pub fn sleep_ms(millis: u64) {
    runtime().sleep(Duration::from_millis(millis));
}

/// Waits for the sweeper, and counts every record in the store.
pub fn records(server: &Server) -> usize {
    while info(&mut server.session(), "sweeping") == 1 {
        sleep_ms(50);
    }
    let mut txn = server.store().begin();
    let mut cursor = txn.cursor(b"", None, pavo_store::Direction::Forward);
    std::iter::from_fn(|| txn.next(&mut cursor).unwrap()).count()
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let mix = |index: usize| ((index + seed * 7919) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..len).map(mix).map(|word| ((word ^ word >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56) as u8).collect()
}
