//! `pavo import`: from a dump or an append-only log to a volume that nothing is using.

use crate::limits::{TRANSFER_MEMORY, VOLUME_DEFAULT, VOLUME_MIN};
use crate::offline::{self, Offline, OnDamage};
use crate::progress::Progress;
use crate::size::Size;
use crate::source::Source;
use crate::volume::VolumeFile;
use crate::{say, warn};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use pavo_data::rdb::transfer::make_room;
use pavo_hosted::Access;
use pavo_redis::import::{self, Finding, Survey, Terms};
use std::fs;
use std::path::{Path, PathBuf};

/// A new volume is this many times its source, if that is more than the default. A dump is compressed and has no index.
const ROOM_FACTOR: u64 = 8;

#[derive(Args)]
pub struct ImportOptions {
    /// A dump from Redis, Valkey or Pavo, gzipped or not; an append-only file or folder; or - for standard input
    source: PathBuf,

    /// The volume; a missing one is created. Its keys stay, unless the source has one of the same name
    #[arg(required_unless_present = "check")]
    volume: Option<PathBuf>,

    /// The size of a new volume [default: 4G, or 8 times the source]; a smaller volume grows to it
    #[arg(long)]
    size: Option<Size>,

    /// List all that would stand in the way, and write nothing; exit with 0 if the import can go ahead
    #[arg(long)]
    check: bool,

    /// Leave out what Pavo does not support, and list it, instead of failing
    #[arg(long)]
    skip_unsupported: bool,

    /// Put the source in place of all the volume's keys and functions
    #[arg(long)]
    replace: bool,
}

fn describe(finding: &Finding) -> String {
    let sample = finding.first.place().map(|place| format!(", such as {place}")).unwrap_or_default();
    format!("{} x {}{sample}", finding.count, finding.first.what)
}

/// Reads the source to its end, and fails unless it can be imported.
fn verify(source: &Source, options: &ImportOptions) -> Result<Survey> {
    let progress = Progress::new("verifying");
    let (survey, outcome) = import::check(source.parts(&progress)?);
    drop(progress);
    let lines: Vec<_> = survey.unsupported.iter().map(describe).collect();
    if options.check {
        lines.iter().for_each(|line| say(format_args!("unsupported: {line}")));
    }
    outcome.map_err(|cause| anyhow!(cause))?;
    if lines.is_empty() || options.skip_unsupported {
        return Ok(survey);
    }
    let listing = if options.check { String::new() } else { format!(":\n  {}", lines.join("\n  ")) };
    bail!("it has what Pavo does not support, which --skip-unsupported would leave out{listing}")
}

/// How much room the data needs is known only once it is stored, so a lack of it is a warning.
fn check_volume(path: &Path, source_bytes: u64, size: Option<Size>) -> Result<()> {
    if !path.exists() || offline::is_blank(path)? {
        return Ok(());
    }
    let stats = offline::open(path, Access::ReadOnly, OnDamage::Refuse)?.dataset.store.stats();
    let room = stats.volume_available_bytes + size.map_or(0, |size| size.0.saturating_sub(stats.volume_size_bytes));
    if room < 2 * source_bytes {
        warn(format_args!(
            "pavo: {path:?} may be too small, with {room} bytes free for {source_bytes}; --size grows it"
        ));
    }
    Ok(())
}

fn load(source: &Source, path: &Path, options: &ImportOptions) -> Result<Survey> {
    let refused = || format!("{:?} was not imported", options.source);
    // A bad source is found before the volume is touched. A pipe is judged as it loads.
    let verified = source.len.map(|_| verify(source, options)).transpose().with_context(refused)?;
    let (is_new, room) = (!path.exists(), verified.map(|survey| survey.bytes * ROOM_FACTOR));
    if is_new || options.size.is_some() {
        let roomy = Size(room.unwrap_or(0).next_multiple_of(1 << 30).max(VOLUME_DEFAULT.0));
        VolumeFile::prepare(path, options.size.or(Some(roomy)), false, crate::say)?.keep();
    }
    let outcome = offline::open(path, Access::ReadWrite, OnDamage::Refuse).and_then(|Offline { dataset, .. }| {
        make_room(&dataset, room.unwrap_or(dataset.store.stats().volume_size_bytes / 2));
        let progress = Progress::new("importing");
        let terms = Terms { skips_unsupported: options.skip_unsupported, replaces: options.replace };
        let run = |parts| import::import(&dataset, parts, terms).map_err(|cause| anyhow!(cause));
        offline::close(&dataset, source.parts(&progress).and_then(run).with_context(refused))
    });
    if outcome.is_err() && is_new {
        let _ = fs::remove_file(path);
    }
    outcome
}

pub fn import(options: &ImportOptions) -> Result<()> {
    let (size, name) = (options.size.unwrap_or(VOLUME_MIN), &options.source);
    ensure!(size >= VOLUME_MIN && size.is_whole_mebibytes(), "--size must be a multiple of 1M, from {VOLUME_MIN} up");
    let source = Source::open(name).with_context(|| format!("{name:?} cannot be imported"))?;
    let Some(volume) = options.volume.as_ref().filter(|_| !options.check) else {
        let survey = pavo_hosted::run_quietly(TRANSFER_MEMORY.0, || {
            let survey = verify(&source, options)?;
            options
                .volume
                .as_deref()
                .map_or(Ok(()), |volume| check_volume(volume, survey.bytes, options.size))
                .map(|()| survey)
        });
        let Survey { keys, commands, .. } = survey.with_context(|| format!("{name:?} cannot be imported"))?;
        let log = if commands > 0 { format!(" and {commands} commands") } else { String::new() };
        say(format_args!("{name:?} can be imported: it has {keys} keys{log}"));
        return Ok(());
    };
    let survey = pavo_hosted::run_quietly(TRANSFER_MEMORY.0, || load(&source, volume, options))?;
    survey.unsupported.iter().for_each(|finding| warn(format_args!("left out: {}", describe(finding))));
    say(format_args!("imported {} keys into {volume:?}", survey.keys));
    Ok(())
}
