//! `pavo import` and `pavo export`: between a dump file and a volume that nothing is using.

use crate::limits::{TRANSFER_MEMORY, VOLUME_DEFAULT, VOLUME_MIN};
use crate::offline::{self, Offline, OnDamage};
use crate::say;
use crate::size::Size;
use crate::volume::VolumeFile;
use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use pavo_data::Dataset;
use pavo_data::rdb::export::Export;
use pavo_data::rdb::transfer;
use pavo_data::repair::RepairReport;
use pavo_hosted::Access;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A new volume is this many times its dump, if that is more than the default. A dump is compressed and has no index.
const ROOM_FACTOR: u64 = 8;

#[derive(Args)]
pub struct ImportOptions {
    /// A dump from Redis, Valkey or Pavo
    dump: PathBuf,

    /// The volume; a missing one is created. Its keys stay, unless the dump has one of the same name
    volume: PathBuf,

    /// The size of a new volume [default: 4G, or 8 times the dump]; a smaller volume grows to it
    #[arg(long)]
    size: Option<Size>,
}

#[derive(Args)]
pub struct ExportOptions {
    /// A volume's file, or the block device that holds one; it is only read
    volume: PathBuf,

    /// The dump to write, in the format of Redis 7.0
    dump: PathBuf,

    /// Leave out the keys that are damaged, and list them, instead of failing
    #[arg(long)]
    skip_damaged: bool,
}

/// It draws only on a terminal.
pub fn progress_bar(doing: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{doing} {{wide_bar}} {{percent:>3}}% ({{eta}} left)"));
    ProgressBar::no_length().with_style(style.expect("the template is valid"))
}

type ReadDump<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<usize, String>;

fn pass(file: &File, doing: &str, take: impl FnOnce(ReadDump) -> Result<u64, String>) -> Result<u64> {
    let bar = progress_bar(doing);
    bar.set_length(file.metadata()?.len());
    let mut reader = bar.wrap_read(file);
    let outcome = take(&mut |buffer| reader.read(buffer).map_err(|error| error.to_string()));
    bar.finish_and_clear();
    outcome.map_err(|cause| anyhow!(cause))
}

/// The base of an append-only log need not say that it is one: it may be a dump that was copied or received.
fn require_outside_log(dump: &Path) -> Result<()> {
    const REMEDY: &str = "start Redis on that log, run SAVE, and import the dump that it writes";
    ensure!(!dump.is_dir(), "it is a folder; if it holds an append-only log, {REMEDY}");
    let Ok(dump) = dump.canonicalize() else { return Ok(()) };
    let (Some(folder), Some(name)) = (dump.parent(), dump.file_name()) else { return Ok(()) };
    let neighbours = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for manifest in neighbours.filter(|path| path.extension().is_some_and(|it| it == "manifest") && path.is_file()) {
        let lines = File::open(&manifest).map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let names_dump =
            |line: &String| line.strip_prefix("file ").and_then(|rest| rest.split(' ').next()) == name.to_str();
        let is_listed = name.to_str().is_some() && lines.into_iter().flatten().any(|line| names_dump(&line));
        ensure!(!is_listed, "{manifest:?} lists it as one part of an append-only log; {REMEDY}");
    }
    Ok(())
}

fn load(mut dump: File, options: &ImportOptions) -> Result<u64> {
    let (path, metadata) = (&options.volume, dump.metadata()?);
    let refused = || format!("{:?} was not imported", options.dump);
    require_outside_log(&options.dump).with_context(refused)?;
    // A bad dump is found before the volume is touched. A pipe can be read only once, and is judged as it loads.
    if metadata.is_file() {
        pass(&dump, "verifying", transfer::verify_dump).with_context(refused)?;
        dump.rewind()?;
    }
    let is_new = !path.exists();
    if is_new || options.size.is_some() {
        let roomy = Size((metadata.len() * ROOM_FACTOR).next_multiple_of(1 << 30).max(VOLUME_DEFAULT.0));
        VolumeFile::prepare(path, options.size.or(Some(roomy)), false)?.keep();
    }
    let outcome = offline::open(path, Access::ReadWrite, OnDamage::Refuse).and_then(|Offline { dataset, .. }| {
        // Nothing tells how long a pipe is.
        let half = dataset.store.stats().volume_size_bytes / 2;
        transfer::make_room(&dataset, if metadata.is_file() { metadata.len() * ROOM_FACTOR } else { half });
        let keys = pass(&dump, "importing", |read| transfer::import(&dataset, read, pavo_redis::merge_libraries));
        offline::close(&dataset, keys.with_context(refused))
    });
    if outcome.is_err() && is_new {
        let _ = fs::remove_file(path);
    }
    outcome
}

pub fn import(options: &ImportOptions) -> Result<()> {
    let size = options.size.unwrap_or(VOLUME_MIN);
    ensure!(size >= VOLUME_MIN && size.is_whole_mebibytes(), "--size must be a multiple of 1M, from {VOLUME_MIN} up");
    let dump = File::open(&options.dump).with_context(|| format!("cannot open the dump {:?}", options.dump))?;
    let keys = pavo_hosted::run_quietly(TRANSFER_MEMORY.0, || load(dump, options))?;
    say(format_args!("imported {keys} keys into {:?}", options.volume));
    Ok(())
}

fn save(dataset: &Arc<Dataset>, file: &File, skipped: Option<&mut RepairReport>) -> Result<u64> {
    let (bar, mut writer, mut failure) = (progress_bar("exporting"), BufWriter::new(file), None);
    let sink = &mut |bytes: &[u8], done, keys| {
        bar.set_length(keys);
        bar.set_position(done);
        failure = writer.write_all(bytes).err();
        failure.is_none()
    };
    let keys = Export::with(dataset, || (), |export| export.write_counting(skipped, sink)).map_err(|it| it.cause());
    bar.finish_and_clear();
    failure.map_or_else(|| writer.flush(), Err)?;
    let advice = |cause: &str| if cause.contains("IOERR") { "; --skip-damaged exports all the rest" } else { "" };
    keys.map_err(|cause| anyhow!("{cause}{}", advice(&cause)))
}

/// An earlier dump of the same name is replaced only by a whole one.
fn save_as(dataset: &Arc<Dataset>, path: &Path, skipped: Option<&mut RepairReport>) -> Result<u64> {
    let mut open = File::options();
    open.write(true).mode(0o600);
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return save(dataset, &open.open(path)?, skipped);
    }
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let file = open.create_new(true).open(&partial)?;
    let outcome = save(dataset, &file, skipped).and_then(|keys| {
        file.sync_all()?;
        fs::rename(&partial, path)?;
        Ok(keys)
    });
    outcome.inspect_err(|_| _ = fs::remove_file(&partial))
}

pub fn export(options: &ExportOptions) -> Result<()> {
    let ExportOptions { volume, dump, skip_damaged } = options;
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    ensure!(identity(dump).is_none() || identity(dump) != identity(volume), "{dump:?} is the volume itself");
    let keys = pavo_hosted::run_quietly(TRANSFER_MEMORY.0, || {
        let on_damage = if *skip_damaged { OnDamage::GoOn } else { OnDamage::Refuse };
        let Offline { dataset, repaired } = offline::open(volume, Access::ReadOnly, on_damage)?;
        let mut skipped = skip_damaged.then(|| repaired.unwrap_or_else(|| RepairReport::new(&dataset)));
        let keys = save_as(&dataset, dump, skipped.as_mut()).with_context(|| format!("{dump:?} was not written"));
        skipped.iter().flat_map(RepairReport::lines).for_each(crate::warn);
        keys
    })?;
    crate::warn(format_args!("exported {keys} keys to {dump:?}"));
    Ok(())
}
