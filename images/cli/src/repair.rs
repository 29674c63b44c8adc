//! `pavo repair`: gives up what is damaged in a volume that nothing is using, and lists it.

use crate::limits::TRANSFER_MEMORY;
use crate::say;
use crate::transfer::{OnDamage, progress_bar, start};
use anyhow::{Context, Result, anyhow};
use clap::Args;
use pavo_hosted::Access;
use pavo_redis::RepairReport;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct RepairOptions {
    /// A volume's file, or the block device that holds one
    volume: PathBuf,
}

fn run(path: &Path) -> Result<RepairReport> {
    let (server, bar) = (start(path, Access::ReadWrite, OnDamage::GoOn)?, progress_bar("repairing"));
    let progress = &mut |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    };
    let report = server.take_boot_repair().map_or_else(|| server.repair(progress), Ok);
    bar.finish_and_clear();
    server.request_shutdown();
    let closed = server.wait_for_shutdown();
    report.map_err(|cause| anyhow!(cause)).and_then(|report| Ok(closed.map(|()| report)?))
}

pub fn repair(RepairOptions { volume }: &RepairOptions) -> Result<()> {
    let report = pavo_hosted::run_quietly(TRANSFER_MEMORY.0, || run(volume));
    let report = report.with_context(|| format!("{volume:?} was not repaired"))?;
    report.lines().for_each(say);
    let cost = if report.is_empty() { "no data was given up" } else { "what is listed above was given up" };
    say(format_args!("{volume:?} is whole; {cost}"));
    Ok(())
}
