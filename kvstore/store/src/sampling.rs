//! Random places among the keys, for a caller that judges the whole by a few parts.

use crate::error::Result;
use crate::tree::{Root, search};
use crate::txn::Txn;
use alloc::vec::Vec;
use core::ops::Range;
use pavo_api::runtime;

/// L0 is asked for so many keys, of which only some are in the range.
const TABLE_DRAWS: usize = 64;

enum Stretch<'a> {
    Table(Vec<Vec<u8>>),
    Run(&'a Root, Range<f64>),
}

fn fraction() -> f64 {
    (runtime().random_u64() >> 11) as f64 / (1_u64 << 53) as f64
}

impl Txn<'_> {
    /// Up to `count` keys from `lower` to about `upper`, spread much as the entries are. Some may have been deleted, or be cut
    /// short. A run that cannot be read is left out.
    #[cold]
    pub fn sample(&mut self, lower: &[u8], upper: &[u8], count: usize) -> Vec<Vec<u8>> {
        let (version, mapping) = (self.version().clone(), &*self.store.mapping);
        let mut stretches = Vec::new();
        for table in [Some(&version.active), version.frozen.as_ref()].into_iter().flatten() {
            let (entries, mut keys) = table.draw(TABLE_DRAWS, runtime().random_u64() as usize);
            let drawn = keys.len().max(1);
            keys.retain(|key| (lower..upper).contains(&&key[..]));
            stretches.push(((entries * keys.len()) as f64 / drawn as f64, Stretch::Table(keys)));
        }
        for root in version.roots.iter() {
            if let [Ok(start), Ok(end)] = [lower, upper].map(|key| search::share_below(mapping, root, key)) {
                stretches.push((root.entries as f64 * (end - start).max(0.0), Stretch::Run(root, start..end)));
            }
        }
        let total: f64 = stretches.iter().map(|(weight, _)| weight).sum();
        let draw = |_| -> Option<Result<Vec<u8>>> {
            let mut left = fraction() * total;
            let (_, stretch) = stretches.iter_mut().find(|(weight, _)| {
                left -= weight;
                left < 0.0
            })?;
            match stretch {
                Stretch::Table(keys) => keys.pop().map(Ok),
                Stretch::Run(root, part) => {
                    Some(search::key_at(mapping, root, part.start + fraction() * (part.end - part.start)))
                }
            }
        };
        (0..count).filter_map(draw).flatten().map(|key| key.max(lower.into())).collect()
    }
}
