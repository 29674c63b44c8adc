//! From a volume to a dataset: opens the store, then undoes or repairs what the last boot has left.

use crate::codec::{FEATURES, Spaces, family_bytes};
use crate::db::undo;
use crate::prelude::*;
use crate::repair::{self, Judge, RepairReport};
use crate::types::is_compressible;
use alloc::sync::Arc;
use pavo_api::{Mapping, log};
use pavo_store::{LogLoss, OpenError, Options, Store};

/// A store that is open, whose notes can be read. Configure the dataset, then [recover](Self::recover) it.
pub struct Opened {
    pub dataset: Arc<Dataset>,
    salvage: Option<(LogLoss, Judge)>,
    may_repair: bool,
}

impl Opened {
    /// Tells the store what it must know of the data.
    pub fn options(options: Options) -> Options {
        Options { features: FEATURES, family_bytes, is_compressible, ..options }
    }

    /// With `may_repair`, damage that would keep the volume from opening is given up.
    pub fn new(mapping: Arc<Mapping>, options: Options, may_repair: bool) -> core::result::Result<Self, OpenError> {
        let mut judge = Judge::default();
        let keeps = &mut |batch: &pavo_store::Stranded| judge.keeps(batch);
        let (store, loss) = Store::open_with(mapping, Self::options(options), may_repair.then_some(keeps))?;
        Ok(Self { dataset: Arc::new(Dataset::new(store)), salvage: loss.map(|loss| (loss, judge)), may_repair })
    }

    /// Says what a repair has given up, if there was one. A volume that takes no writes is repaired in memory.
    pub fn recover(self) -> Result<Option<RepairReport>> {
        let dataset = &self.dataset;
        undo::recover(dataset);
        let report = repair::at_start(dataset, self.salvage, self.may_repair)?;
        // A repair that could not write has set them.
        if report.is_none() || !Spaces::are_lost(&mut dataset.store.begin()) {
            dataset.reload()?;
        }
        if let Err(error) = dataset.find_left_over() {
            log!("unfinished removals could not be listed, and are left to those who open them: {}", error.message());
        }
        Ok(report)
    }
}
