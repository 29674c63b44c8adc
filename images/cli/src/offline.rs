//! Opens the data of a volume that nothing is using, with no server.

use crate::limits::TRANSFER_MEMORY;
use anyhow::{Context, Result, anyhow, bail};
use pavo_api::Mapping;
use pavo_data::repair::RepairReport;
use pavo_data::{Dataset, Opened};
use pavo_hosted::{Access, FileVolume};
use pavo_store::{Contents, Options};
use std::path::Path;
use std::sync::Arc;

/// What to do about a damaged log.
#[derive(Clone, Copy, PartialEq)]
pub enum OnDamage {
    Refuse,
    GoOn,
}

pub struct Offline {
    pub dataset: Arc<Dataset>,
    /// What had to be given up to open it.
    pub repaired: Option<RepairReport>,
}

/// A volume that cannot be read gets its error from the work that follows.
pub fn mention_interrupted_import(mapping: &Mapping, path: &Path) {
    if pavo_store::has_tentative_change(mapping) == Ok(true) {
        let cause = "an import, or another change that must be whole, was interrupted";
        crate::warn(format_args!("pavo: {cause}; {path:?} has the data from before it"));
    }
}

fn map(path: &Path, access: Access) -> Result<Arc<Mapping>> {
    let volume = FileVolume::open(path, access).with_context(|| format!("cannot open the volume {path:?}"))?;
    Ok(Arc::new(Mapping::new(Arc::new(volume))))
}

pub fn is_blank(path: &Path) -> Result<bool> {
    Ok(pavo_store::probe(&*map(path, Access::ReadOnly)?)? == Contents::Blank)
}

pub fn open(path: &Path, access: Access, on_damage: OnDamage) -> Result<Offline> {
    let mapping = map(path, access)?;
    let contents = pavo_store::probe(&mapping)?;
    match contents {
        Contents::Foreign => bail!("{path:?} is not a Pavo volume, and was left as it is"),
        Contents::Blank if access == Access::ReadOnly || on_damage == OnDamage::GoOn => bail!("{path:?} is blank"),
        _ => mention_interrupted_import(&mapping, path),
    }
    load(mapping, contents == Contents::Blank, on_damage).with_context(|| format!("cannot use {path:?}"))
}

fn load(mapping: Arc<Mapping>, is_blank: bool, on_damage: OnDamage) -> Result<Offline> {
    // What is left in the log must fit the memory of whatever boots the volume.
    let options = Options { l0_bytes: Options::for_memory(0).l0_bytes * 4, ..Options::for_memory(TRANSFER_MEMORY.0) };
    if is_blank {
        pavo_store::format(&mapping, &Opened::options(options.clone()))?;
    }
    let opened = Opened::new(mapping, options, on_damage == OnDamage::GoOn)?;
    let dataset = opened.dataset.clone();
    // They decide how values are encoded.
    let (settings, _) = pavo_redis::stored_settings(&dataset.store, TRANSFER_MEMORY.0);
    dataset.configure(|setting| settings.for_data(setting));
    let repaired = opened.recover().map_err(|error| anyhow!("the volume cannot be used: {}", error.message()))?;
    Ok(Offline { dataset, repaired })
}

/// Makes every write durable, and passes on the outcome of the work unless that fails.
pub fn close<T>(dataset: &Dataset, outcome: Result<T>) -> Result<T> {
    dataset.stop();
    let closed = dataset.store.close();
    outcome.and_then(|value| Ok(closed.map(|()| value)?))
}
