//! `pavo check`: verifies a volume that nothing is using. The file is opened without write access.

use crate::limits::CHECK_MEMORY;
use crate::offline::mention_interrupted_import;
use crate::progress::Progress;
use crate::say;
use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use pavo_api::Mapping;
use pavo_hosted::{Access, FileVolume};
use pavo_store::Report;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Args)]
pub struct CheckOptions {
    /// A volume's file, or the block device that holds one
    volume: PathBuf,
}

pub fn check(options: &CheckOptions) -> Result<()> {
    let path = &options.volume;
    let volume =
        FileVolume::open(path, Access::ReadOnly).with_context(|| format!("cannot open the volume {path:?}"))?;
    let outcome = pavo_hosted::run(CHECK_MEMORY.0, move || {
        let mapping = Mapping::new(Arc::new(volume));
        mention_interrupted_import(&mapping, path);
        let bar = Progress::new("checking");
        let outcome = pavo_store::check(&mapping, pavo_data::FEATURES, &mut |done, total| bar.set(done, Some(total)));
        drop(bar);
        outcome
    });
    let Report { problems, problems_total, flawed_snapshots, blocks, records, snapshots } =
        outcome.map_err(|error| anyhow!("{path:?}: {error}"))?;

    problems.iter().for_each(say);
    if let unlisted @ 1.. = problems_total - problems.len() as u64 {
        say(format_args!("and {unlisted} more"));
    }
    for name in flawed_snapshots {
        say(format_args!("snapshot \"{}\" has damaged parts, which a repair has listed", name.escape_ascii()));
    }
    let counts = format!("blocks: {blocks}, records: {records}, snapshots: {snapshots}");
    if problems_total != 0 {
        bail!("{path:?} is damaged (problems: {problems_total}, {counts}); `pavo repair` keeps all the rest");
    }
    say(format_args!("{path:?} is whole ({counts})"));
    Ok(())
}
