//! The whole server through power cuts: the real command layer, store and page cache, on a hostile device.
//!
//! Each client owns a database, which after a cut must be exactly as some prefix of its commands left it, with every
//! acknowledged one. All clients also work on shared keys, whose totals must hold at every moment.
//!
//! `PAVO_SIM_CUTS` sets how many cuts are tried, and `PAVO_SEED` repeats one seed.

mod model;
mod private;
mod shared;

use pavo_api::runtime;
use pavo_redis::{Server, Session, Value};
use pavo_sim::{Config, Cut, Faults, Rng, Sim, for_seeds, random, set_faults, spawn};
use pavo_store::Options;
use private::Private;
use shared::Shared;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const CUTS_PER_SEED: u64 = 25;
const CLIENTS: usize = 3;
/// Small collections are packed into one record. These make most of them outgrow that.
const SETTINGS: [(&str, &str); 3] =
    [("hash-max-listpack-entries", "4"), ("zset-max-listpack-entries", "4"), ("list-max-listpack-size", "4")];

type Command = Vec<Vec<u8>>;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn words(text: &str) -> Command {
    text.split(' ').map(|word| word.as_bytes().to_vec()).collect()
}

fn items(value: Value) -> Vec<Vec<u8>> {
    match value {
        Value::Array(values) => values.into_iter().flat_map(items).collect(),
        Value::Bulk(bytes) => vec![bytes],
        Value::Integer(number) => vec![number.to_string().into()],
        Value::Null => Vec::new(),
        other => panic!("unexpected reply {other:?}"),
    }
}

/// Which errors the faults of this boot explain.
#[derive(Clone, Copy, Default)]
struct Excuses {
    reads: bool,
    writes: bool,
}

#[derive(PartialEq)]
enum Outcome {
    Done,
    /// It changed nothing.
    Refused,
    /// The device failed under it. It is gone for now, but may be there after a restart.
    Doubtful,
}

impl Excuses {
    fn judge(self, reply: &Value) -> Outcome {
        match reply {
            Value::Error(text) if text.contains("OOM") || self.reads && text.contains("IOERR") => Outcome::Refused,
            Value::Error(text) if self.writes && text.contains("MISCONF") => Outcome::Doubtful,
            Value::Error(text) => panic!("unexpected error: {text}"),
            _ => Outcome::Done,
        }
    }
}

struct World {
    private: [Private; CLIENTS],
    shared: Shared,
}

impl World {
    fn verify(&self, server: &Server) {
        self.private.iter().for_each(|private| private.verify(&mut server.session()));
        self.shared.verify(&mut server.session());
    }

    fn client(&self, number: usize, mut own: Session, mut common: Session, excuses: Excuses) {
        let rng = &mut random();
        for _ in 0..rng.usize(..30) {
            let goes_on = match rng.u8(..40) {
                0..12 => self.shared.step(&mut common, excuses),
                12 => {
                    runtime().sleep(Duration::from_millis(rng.u64(..1500)));
                    true
                }
                _ => self.private[number].step(&mut own, excuses),
            };
            if !goes_on {
                return;
            }
        }
    }
}

fn work(world: &Rc<World>, server: &Server) {
    let faults = match random().u8(..10) {
        0 => Faults { read_error: 0.01, read_flip: 0.01, deallocate_error: 0.3, ..Faults::default() },
        1 => Faults { write_error: 0.005, flush_error: 0.01, ..Faults::default() },
        _ => Faults::default(),
    };
    let excuses = Excuses { reads: faults.read_error > 0.0, writes: faults.write_error > 0.0 };
    let start = |number: usize| {
        let (world, mut own, common) = (world.clone(), server.session(), server.session());
        world.private[number].select(&mut own);
        spawn("client", move || world.client(number, own, common, excuses))
    };
    let clients: Vec<_> = (0..CLIENTS).map(start).collect();
    set_faults(faults);
    clients.into_iter().for_each(|client| client.join());
}

/// Flushing every database gives all the space back.
fn empty(server: &Server) {
    let mut session = server.session();
    assert_eq!(session.call(&["FLUSHALL"]), Value::Status("OK".into()));
    let is_busy = |session: &mut Session| {
        String::from_utf8_lossy(&items(session.call(&["INFO", "pavo"]))[0]).contains("background_busy:1")
    };
    while is_busy(&mut session) {
        runtime().sleep(Duration::from_millis(300));
    }
    let mut txn = server.store().begin();
    let mut cursor = txn.cursor(b"", None, pavo_store::Direction::Forward);
    let records = std::iter::from_fn(|| txn.next(&mut cursor).unwrap()).count();
    assert!(records <= 16, "{records} records are left, besides the map of the databases");
    drop(txn);
    server.request_shutdown();
    server.wait_for_shutdown().unwrap();
    assert_eq!(
        pavo_store::check(server.store().mapping(), pavo_data::FEATURES, &mut |_, _| {}).unwrap().problems,
        [""; 0]
    );
}

fn run_seed(seed: u64, recovery_cuts: &AtomicU64) {
    let rng = &mut Rng::with_seed(seed);
    let options = Options {
        l0_bytes: pick(rng, &[4 << 10, 16 << 10]),
        log_span_bytes: pick(rng, &[64 << 10, 256 << 10]),
        segment_pages: 16,
        ..Options::for_memory(0)
    };
    let settings = SETTINGS.map(|(name, value)| (name.into(), value.into()));
    let start = |volume| pavo_redis::start_with(volume, None, &settings, None, Some(options.clone())).unwrap();
    let mut sim = Sim::new(seed, Config::varied(seed, 16 * pick(rng, &[40, 64, 128])));
    let value_max = pick(rng, &[40, 600, 6000]);
    let world =
        Rc::new(World { private: std::array::from_fn(|n| Private::new(n + 1, value_max)), shared: Shared::default() });
    sim.boot(Cut::Never, |volume| world.shared.set_up(&mut start(volume).session()));
    let mut cuts = 0;
    while cuts < CUTS_PER_SEED {
        let cut = match rng.u8(..8) {
            0 => Cut::AfterEvents(rng.u64(..20)),
            1 => Cut::AfterSteps(rng.u64(..4000)),
            _ => Cut::AfterEvents(rng.u64(..400)),
        };
        sim.config.device_stays_powered = rng.u8(..6) == 0;
        let has_recovered = Cell::new(false);
        sim.boot(cut, |volume| {
            let server = start(volume);
            world.verify(&server);
            has_recovered.set(true);
            work(&world, &server);
        });
        cuts += u64::from(!sim.config.device_stays_powered);
        recovery_cuts.fetch_add(u64::from(!sim.config.device_stays_powered && !has_recovered.get()), Relaxed);
    }
    sim.boot(Cut::Never, |volume| {
        let server = start(volume);
        world.verify(&server);
        empty(&server);
    });
}

#[test]
fn no_power_cut_loses_an_acknowledged_command_or_splits_one() {
    let cuts: u64 = std::env::var("PAVO_SIM_CUTS").map_or(4000, |cuts| cuts.parse().unwrap());
    let recovery_cuts = AtomicU64::new(0);
    for_seeds(0..cuts.div_ceil(CUTS_PER_SEED), |seed| run_seed(seed, &recovery_cuts));
    let recovery_cuts = recovery_cuts.into_inner();
    println!("{cuts} power cuts, {recovery_cuts} of them during recovery");
    assert!(recovery_cuts > 0 || std::env::var("PAVO_SEED").is_ok());
}
