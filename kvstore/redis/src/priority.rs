//! Rules that give the pages of keys with a prefix a cache priority. The longest prefix wins.
//!
//! A command's transaction claims each leaf and log page that it reads or writes for the key it last looked up, so a
//! rule covers elements and old data too. Rules are stored as `| priority: u8 | length: u16 LE | prefix | ...`.

use crate::limits::{PRIORITY_PREFIX_MAX_BYTES, PRIORITY_RULES_MAX};
use crate::prelude::*;
use crate::settings::Settings;
use crate::stats::Stats;
use alloc::collections::BTreeMap;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::Class;
use pavo_api::sync::{ReadMostly, SpinLock};
use pavo_api::volume::{Claim, Priority};
use pavo_store::{Store, class};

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

type Rules = Vec<(Vec<u8>, Claim)>;

#[derive(Default)]
pub struct Priorities {
    has_rules: AtomicBool,
    /// Longest first.
    rules: ReadMostly<Rules>,
    /// What the cache was last told of each class.
    of_classes: SpinLock<BTreeMap<Class, u8>>,
}

impl Priorities {
    #[inline]
    pub fn has_rules(&self) -> bool {
        self.has_rules.load(Relaxed)
    }

    /// In the order of their prefixes.
    pub fn list(&self, stats: &Stats) -> Vec<Rule> {
        let mut rules = self.rules.read().clone();
        rules.sort_by(|one, other| one.0.cmp(&other.0));
        let describe = |(prefix, Claim { priority, owner }): (Vec<u8>, Claim)| {
            let [hits, misses] =
                [0, 1].map(|kind| stats.traffic.total(|core| &core.cache_by_rule[usize::from(owner)][kind]));
            Rule { prefix, priority: priority.0, owner, hits, misses }
        };
        rules.into_iter().map(describe).collect()
    }

    pub fn load(&self, store: &Store) {
        let note = store.note(NOTE).unwrap_or_default();
        let mut rest = &note[..];
        let rules = (0..PRIORITY_RULES_MAX as u8).map_while(|owner| {
            let (&[priority, low, high], after) = rest.split_first_chunk()?;
            let (prefix, after) = after.split_at_checked(u16::from_le_bytes([low, high]).into())?;
            rest = after;
            Some((prefix.to_vec(), Claim { priority: Priority(priority), owner }))
        });
        self.install(rules.collect());
    }

    /// Gives each class of block its priority. Every lookup needs the index, so nothing may outrank its nodes: they
    /// take the lowest number of any rule or other class, if that is below their own.
    pub fn rank_classes(&self, store: &Store, settings: &Settings) {
        let setting = |class| {
            let name = format!("priority-{}", class::name(class));
            settings.iter().find(|row| row.0.name == name).map(|row| (class, row.1 as u8))
        };
        let is_index = |class: Class| (1..=class::LEVELS).any(|level| class::index(level) == class);
        let classes: Vec<_> = class::all().filter_map(setting).collect();
        let others = classes.iter().filter(|each| !is_index(each.0)).map(|each| each.1);
        let lowest = others.chain(self.rules.read().iter().map(|rule| rule.1.priority.0)).min().unwrap_or(u8::MAX);
        for (class, own) in classes {
            let priority = if is_index(class) { own.min(lowest) } else { own };
            if self.of_classes.lock().insert(class, priority) != Some(priority) {
                store.mapping().set_priority(class, Priority(priority));
            }
        }
    }

    fn install(&self, mut rules: Rules) {
        rules.sort_by_key(|rule| core::cmp::Reverse(rule.0.len()));
        self.has_rules.store(!rules.is_empty(), Relaxed);
        *self.rules.lock() = rules;
    }

    /// Sets or deletes a rule, and says whether there was one. The caller holds `LockId::ADMIN`.
    pub fn change(&self, store: &Store, stats: &Stats, prefix: &[u8], priority: Option<u8>) -> Result<bool> {
        if prefix.len() > PRIORITY_PREFIX_MAX_BYTES {
            return Err(format!("ERR a prefix has at most {PRIORITY_PREFIX_MAX_BYTES} bytes").into());
        }
        let mut rules = self.rules.read().clone();
        let old = rules.iter().position(|rule| rule.0 == prefix).map(|index| rules.remove(index).1.owner);
        // A new rule takes keys from shorter ones, whose pages are claimed afresh as they are used.
        let is_outdone = |rule: &&(Vec<u8>, Claim)| old.is_none() && priority.is_some() && prefix.starts_with(&rule.0);
        let outdone: Vec<u8> = rules.iter().filter(is_outdone).map(|rule| rule.1.owner).collect();
        let mut new = None;
        if let Some(priority) = priority {
            let free = (0..PRIORITY_RULES_MAX as u8).find(|&owner| rules.iter().all(|rule| rule.1.owner != owner));
            let owner = old.or(free).ok_or_else(|| format!("ERR there are already {PRIORITY_RULES_MAX} rules"))?;
            rules.push((prefix.into(), *new.insert(Claim { priority: Priority(priority), owner })));
        }
        let encode = |(prefix, claim): &(Vec<u8>, Claim)| {
            [&[claim.priority.0][..], &(prefix.len() as u16).to_le_bytes(), prefix].concat()
        };
        store.set_note(NOTE, Some(&rules.iter().flat_map(encode).collect::<Vec<u8>>()))?;
        if let (None, Some(claim)) = (old, new) {
            (0..2).for_each(|kind| stats.traffic.reset(|core| &core.cache_by_rule[usize::from(claim.owner)][kind]));
        }
        self.install(rules);
        store.mapping().revise_claims(&|claim| match claim.owner {
            owner if Some(owner) == old => new,
            owner => (!outdone.contains(&owner)).then_some(claim),
        });
        Ok(old.is_some())
    }
}

impl Call<'_> {
    pub(crate) fn claim_for(&mut self, key: &[u8]) {
        let claim = self.server.priorities.rules.read().iter().find(|rule| key.starts_with(&rule.0)).map(|rule| rule.1);
        self.client.rule = claim.map(|claim| claim.owner);
        self.txn.set_claim(claim);
    }
}
