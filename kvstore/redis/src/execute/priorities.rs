//! Keeps the rules that give the pages of keys with a prefix a cache priority, and the priorities of the classes of block.
//!
//! Rules are stored as `| priority: u8 | length: u16 LE | prefix | ...`.

use crate::limits::{PRIORITY_PREFIX_MAX_BYTES, PRIORITY_RULES_MAX};
use crate::prelude::*;
use crate::settings::Settings;
use crate::stats::Stats;
use alloc::collections::BTreeMap;
use pavo_api::Class;
use pavo_api::sync::SpinLock;
use pavo_api::volume::{CacheAdvice, Priority};
use pavo_data::Dataset;
use pavo_store::class;

const NOTE: &str = "priorities";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub prefix: Vec<u8>,
    pub priority: u8,
    /// Its name in the cache's holdings.
    pub owner: u8,
    /// Commands on its keys that did not wait for the device.
    pub hits: u64,
    pub misses: u64,
}

#[derive(Default)]
pub struct Priorities {
    /// What the cache was last told of each class.
    of_classes: SpinLock<BTreeMap<Class, u8>>,
}

impl Priorities {
    /// In the order of their prefixes.
    pub fn list(&self, data: &Dataset, stats: &Stats) -> Vec<Rule> {
        let mut rules = data.priorities.all();
        rules.sort_by(|one, other| one.0.cmp(&other.0));
        let describe = |(prefix, CacheAdvice { priority, owner }): (Vec<u8>, CacheAdvice)| {
            let [hits, misses] =
                [0, 1].map(|kind| stats.traffic.total(|core| &core.cache_by_rule[usize::from(owner)][kind]));
            Rule { prefix, priority: priority.0, owner, hits, misses }
        };
        rules.into_iter().map(describe).collect()
    }

    pub fn load(&self, data: &Dataset) {
        let note = data.store.note(NOTE).unwrap_or_default();
        let mut rest = &note[..];
        let rules = (0..PRIORITY_RULES_MAX as u8).map_while(|owner| {
            let (&[priority, low, high], after) = rest.split_first_chunk()?;
            let (prefix, after) = after.split_at_checked(u16::from_le_bytes([low, high]).into())?;
            rest = after;
            Some((prefix.to_vec(), CacheAdvice { priority: Priority(priority), owner }))
        });
        data.priorities.replace(rules.collect());
    }

    /// Gives each class of block its priority. Every lookup needs the index, so nothing may outrank its nodes: they
    /// take the lowest number of any rule or other class, if that is below their own.
    pub fn rank_classes(&self, data: &Dataset, settings: &Settings) {
        let setting = |class| {
            let name = format!("priority-{}", class::name(class));
            settings.iter().find(|row| row.0.name == name).map(|row| (class, row.1 as u8))
        };
        let is_index = |class: Class| (1..=class::LEVELS).any(|level| class::index(level) == class);
        let classes: Vec<_> = class::all().filter_map(setting).collect();
        let others = classes.iter().filter(|each| !is_index(each.0)).map(|each| each.1);
        let lowest = others.chain(data.priorities.all().iter().map(|rule| rule.1.priority.0)).min().unwrap_or(u8::MAX);
        for (class, own) in classes {
            let priority = if is_index(class) { own.min(lowest) } else { own };
            if self.of_classes.lock().insert(class, priority) != Some(priority) {
                data.store.mapping().set_priority(class, Priority(priority));
            }
        }
    }

    /// Sets or deletes a rule, and says whether there was one. The caller holds `LockId::ADMIN`.
    pub fn change(&self, data: &Dataset, stats: &Stats, prefix: &[u8], priority: Option<u8>) -> Result<bool> {
        if prefix.len() > PRIORITY_PREFIX_MAX_BYTES {
            return Err(format!("ERR a prefix has at most {PRIORITY_PREFIX_MAX_BYTES} bytes").into());
        }
        let mut rules = data.priorities.all();
        let old = rules.iter().position(|rule| rule.0 == prefix).map(|index| rules.remove(index).1.owner);
        // A new rule takes keys from shorter ones, whose pages get their priority afresh as they are used.
        let is_outdone =
            |rule: &&(Vec<u8>, CacheAdvice)| old.is_none() && priority.is_some() && prefix.starts_with(&rule.0);
        let outdone: Vec<u8> = rules.iter().filter(is_outdone).map(|rule| rule.1.owner).collect();
        let mut new = None;
        if let Some(priority) = priority {
            let free = (0..PRIORITY_RULES_MAX as u8).find(|&owner| rules.iter().all(|rule| rule.1.owner != owner));
            let owner = old.or(free).ok_or_else(|| format!("ERR there are already {PRIORITY_RULES_MAX} rules"))?;
            rules.push((prefix.into(), *new.insert(CacheAdvice { priority: Priority(priority), owner })));
        }
        let encode = |(prefix, advice): &(Vec<u8>, CacheAdvice)| {
            [&[advice.priority.0][..], &(prefix.len() as u16).to_le_bytes(), prefix].concat()
        };
        data.store.set_note(NOTE, Some(&rules.iter().flat_map(encode).collect::<Vec<u8>>()))?;
        if let (None, Some(advice)) = (old, new) {
            (0..2).for_each(|kind| stats.traffic.reset(|core| &core.cache_by_rule[usize::from(advice.owner)][kind]));
        }
        data.priorities.replace(rules);
        data.store.mapping().revise_advice(&|advice| match advice.owner {
            owner if Some(owner) == old => new,
            owner => (!outdone.contains(&owner)).then_some(advice),
        });
        Ok(old.is_some())
    }
}
