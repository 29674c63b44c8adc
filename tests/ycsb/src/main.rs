//! YCSB on one engine, in this process. Prints a line of JSON for each phase. `docs/ycsb.md` has the method.

mod client;
mod distribution;
mod engines;
mod meter;
mod parallel;
mod workload;

use clap::{Parser, ValueEnum};
use engines::{Engine, Lmdb, Pavo, RocksDb};
use meter::Reading;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use workload::{Model, Operation, Phase, Values};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Pavo,
    Rocksdb,
    /// RocksDB with values in blob files, apart from the keys
    RocksdbBlob,
    Lmdb,
}

/// Loads a fresh database, then runs YCSB's workloads on it.
#[derive(Parser)]
struct Flags {
    engine: Kind,
    #[arg(long, default_value_t = 500_000, value_parser = clap::value_parser!(u32).range(2..))]
    records: u32,
    /// For each workload. E runs a tenth as many, since each is a scan
    #[arg(long, default_value_t = 500_000, value_parser = clap::value_parser!(u32).range(10..))]
    operations: u32,
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(8..=65_536))]
    value_bytes: u32,
    /// What the engine may use for caches and write buffers
    #[arg(long, default_value_t = 2048, value_parser = clap::value_parser!(u64).range(16..=1 << 20))]
    memory_mib: u64,
    /// Writes are made durable after each this many operations
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    group: u32,
    /// What to run after the load
    #[arg(long, num_args = 0.., value_delimiter = ',', default_value = "a,b,c,f,d,e")]
    workloads: Vec<Phase>,
    /// Pavo only: load from a client on each of so many cores
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=64))]
    cores: Option<u8>,
    /// The database is made in here, and removed afterwards
    #[arg(long, default_value = ".")]
    directory: PathBuf,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

type Loader<E> = fn(&mut E, &Values, Vec<Operation>, usize) -> Result<()>;

fn run_phases<E: Engine>(engine: &mut E, flags: &Flags, loader: Option<Loader<E>>) -> Result<()> {
    let mut model = Model::new(flags.value_bytes as usize, flags.seed);
    for &phase in [Phase::Load].iter().chain(&flags.workloads) {
        let count = match phase {
            Phase::Load => flags.records,
            Phase::E => flags.operations / 10,
            _ => flags.operations,
        };
        let operations = model.plan(phase, count);
        let start = Reading::take()?;
        match loader.filter(|_| phase == Phase::Load) {
            Some(load) => load(engine, model.values(), operations, flags.group as usize)?,
            None => client::run(engine, model.values(), &operations, flags.group as usize)?,
        }
        let seconds = start.time.elapsed().as_secs_f64();
        engine.quiesce()?;
        let end = Reading::take()?;
        println!(
            r#"{{"phase": "{}", "operations": {count}, "seconds": {seconds:.4}, "cpu_seconds": {:.4}, "written_bytes": {}}}"#,
            format!("{phase:?}").to_lowercase(),
            (end.cpu - start.cpu).as_secs_f64(),
            end.written_bytes - start.written_bytes,
        );
        // This also brings the data into the engine's cache, for the next phase.
        client::check_contents(engine, &model)?;
    }
    Ok(())
}

fn run(flags: &Flags, directory: &Path) -> Result<()> {
    let memory_bytes = flags.memory_mib << 20;
    // Files are sparse. This is so much that no engine works harder for want of space.
    let writes = u64::from(flags.records) + u64::from(flags.operations) * flags.workloads.len() as u64;
    let space_bytes = (4 * writes * u64::from(flags.value_bytes + 64)).next_multiple_of(1 << 30) + (4 << 30);
    let pavo = |loader| run_phases(&mut Pavo::create(directory, memory_bytes, space_bytes)?, flags, loader);
    match (flags.engine, flags.cores) {
        (Kind::Pavo, None) => pavo_hosted::run(memory_bytes, || pavo(None)),
        (Kind::Pavo, Some(cores)) => {
            pavo_hosted::run_on_cores(cores.into(), memory_bytes, || pavo(Some(parallel::run)))
        }
        (_, Some(_)) => Err("only Pavo takes --cores".into()),
        (Kind::Rocksdb, _) => run_phases(&mut RocksDb::create(directory, memory_bytes, false)?, flags, None),
        (Kind::RocksdbBlob, _) => run_phases(&mut RocksDb::create(directory, memory_bytes, true)?, flags, None),
        (Kind::Lmdb, _) => run_phases(&mut Lmdb::create(directory, space_bytes)?, flags, None),
    }
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    let directory = tempfile::Builder::new().prefix("ycsb-").tempdir_in(&flags.directory);
    match directory.map_err(Into::into).and_then(|directory| run(&flags, directory.path())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("pavo-ycsb: {error}");
            ExitCode::FAILURE
        }
    }
}
