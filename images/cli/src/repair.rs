//! `pavo repair`: gives up what is damaged in a volume that nothing is using, and lists it.

use crate::limits::TRANSFER_MEMORY;
use crate::offline::{self, Offline, OnDamage};
use crate::progress::Progress;
use crate::say;
use anyhow::{Context, Result, anyhow};
use clap::Args;
use pavo_data::repair::{self, RepairReport};
use pavo_hosted::Access;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct RepairOptions {
    /// A volume's file, or the block device that holds one
    volume: PathBuf,
}

fn run(path: &Path) -> Result<RepairReport> {
    let Offline { dataset, repaired } = offline::open(path, Access::ReadWrite, OnDamage::GoOn)?;
    let bar = Progress::new("repairing");
    let progress = &mut |done, total| bar.set(done, Some(total));
    let report = repaired.map_or_else(|| repair::run(&dataset, progress), Ok);
    drop(bar);
    offline::close(&dataset, report.map_err(|error| anyhow!(error.cause())))
}

pub fn repair(RepairOptions { volume }: &RepairOptions) -> Result<()> {
    let report = pavo_hosted::run_quietly(TRANSFER_MEMORY.0, || run(volume));
    let report = report.with_context(|| format!("{volume:?} was not repaired"))?;
    report.lines().for_each(say);
    let cost = if report.is_empty() { "no data was given up" } else { "what is listed above was given up" };
    say(format_args!("{volume:?} is whole; {cost}"));
    Ok(())
}
