//! `pavo export`: from a volume that nothing is using to a dump.

use crate::limits::TRANSFER_MEMORY;
use crate::offline::{self, Offline, OnDamage};
use crate::progress::Progress;
use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use pavo_data::Dataset;
use pavo_data::rdb::Dialect;
use pavo_data::rdb::export::Export;
use pavo_data::repair::RepairReport;
use pavo_hosted::Access;
use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Family {
    Redis,
    Valkey,
}

#[derive(Args)]
pub struct ExportOptions {
    /// A volume's file, or the block device that holds one; it is only read
    volume: PathBuf,

    /// The dump to write, or - for standard output; Redis 7.0 loads it, unless the data needs something newer
    dump: PathBuf,

    /// Leave out the keys that are damaged, and list them, instead of failing
    #[arg(long)]
    skip_damaged: bool,

    /// Who is to load it, if the data needs something newer [default: the volume's dump-dialect]
    #[arg(long)]
    dialect: Option<Family>,
}

fn save(dataset: &Arc<Dataset>, file: &File, dialect: Dialect, skipped: Option<&mut RepairReport>) -> Result<u64> {
    let (progress, mut writer, mut failure) = (Progress::new("exporting"), BufWriter::new(file), None);
    let sink = &mut |bytes: &[u8], done, keys| {
        progress.set(done, Some(keys));
        failure = writer.write_all(bytes).err();
        failure.is_none()
    };
    let write = |export: &Export| {
        export.dialect.set(dialect);
        export.write_counting(skipped, sink)
    };
    let keys = Export::with(dataset, || (), write).map_err(|it| it.cause());
    failure.map_or_else(|| writer.flush(), Err)?;
    let advice = |cause: &str| if cause.contains("IOERR") { "; --skip-damaged exports all the rest" } else { "" };
    keys.map_err(|cause| anyhow!("{cause}{}", advice(&cause)))
}

/// An earlier dump of the same name is replaced only by a whole one.
fn save_as(dataset: &Arc<Dataset>, path: &Path, dialect: Dialect, skipped: Option<&mut RepairReport>) -> Result<u64> {
    let mut open = File::options();
    open.write(true).mode(0o600);
    if path == Path::new("-") {
        return save(dataset, &io::stdout().as_fd().try_clone_to_owned()?.into(), dialect, skipped);
    } else if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return save(dataset, &open.open(path)?, dialect, skipped);
    }
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let file = open.create_new(true).open(&partial)?;
    let outcome = save(dataset, &file, dialect, skipped).and_then(|keys| {
        file.sync_all()?;
        fs::rename(&partial, path)?;
        Ok(keys)
    });
    outcome.inspect_err(|_| _ = fs::remove_file(&partial))
}

pub fn export(options: &ExportOptions) -> Result<()> {
    let ExportOptions { volume, dump, skip_damaged, dialect } = options;
    let is_piped = dump == Path::new("-");
    ensure!(
        !is_piped || !io::stdout().is_terminal(),
        "a dump is not for a terminal; name a file, or redirect the output"
    );
    let target = if is_piped { Path::new("/dev/stdout") } else { dump };
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    ensure!(identity(target).is_none() || identity(target) != identity(volume), "{dump:?} is the volume itself");
    let keys = pavo_hosted::run_quietly(TRANSFER_MEMORY.0, || {
        let on_damage = if *skip_damaged { OnDamage::GoOn } else { OnDamage::Refuse };
        let Offline { dataset, repaired } = offline::open(volume, Access::ReadOnly, on_damage)?;
        let mut skipped = skip_damaged.then(|| repaired.unwrap_or_else(|| RepairReport::new(&dataset)));
        let dialect =
            dialect.map_or_else(|| Dialect::configured(&dataset), |it| Dialect::of_family(it == Family::Valkey));
        let keys =
            save_as(&dataset, dump, dialect, skipped.as_mut()).with_context(|| format!("{dump:?} was not written"));
        skipped.iter().flat_map(RepairReport::lines).for_each(crate::warn);
        keys
    })?;
    crate::warn(format_args!("exported {keys} keys to {dump:?}"));
    Ok(())
}
