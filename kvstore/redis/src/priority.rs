//! Rules that give the pages of keys with a prefix a cache priority. The longest prefix wins.
//!
//! A command's transaction claims each leaf and log page that it reads or writes for the key it last looked up, so a
//! rule covers elements and old data too. Rules are stored as `| priority: u8 | length: u16 LE | prefix | ...`.

use crate::client::Client;
use crate::limits::{PRIORITY_PREFIX_MAX_BYTES, PRIORITY_RULES_MAX};
use crate::prelude::*;
use crate::server::Shared;
use crate::settings::Settings;
use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};
use pavo_api::Class;
use pavo_api::sync::SpinLock;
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

#[derive(Default)]
pub struct Counts {
    pub hits: AtomicU64,
    pub misses: AtomicU64,
}

impl Counts {
    #[inline]
    fn add(&self, is_miss: bool) {
        if is_miss { &self.misses } else { &self.hits }.fetch_add(1, Relaxed);
    }
}

type Rules = Vec<(Vec<u8>, Claim)>;

pub struct Priorities {
    has_rules: AtomicBool,
    /// Longest first.
    rules: SpinLock<Rules>,
    /// What the cache was last told of each class.
    of_classes: SpinLock<BTreeMap<Class, u8>>,
    of_owners: [Counts; PRIORITY_RULES_MAX],
    pub of_all: Counts,
}

impl Priorities {
    pub fn new() -> Self {
        let of_owners = core::array::from_fn(|_| Counts::default());
        Self {
            has_rules: AtomicBool::new(false),
            rules: SpinLock::default(),
            of_classes: SpinLock::default(),
            of_owners,
            of_all: Counts::default(),
        }
    }

    #[inline]
    pub fn has_rules(&self) -> bool {
        self.has_rules.load(Relaxed)
    }

    /// Counts the command that has just run as a hit or a miss of the cache.
    #[inline]
    pub fn count(&self, server: &Shared, client: &mut Client) {
        let faults = server.store.mapping().fiber_faults();
        let is_miss =
            (core::mem::replace(&mut client.faults, faults) != faults) | core::mem::take(&mut client.was_cold);
        self.of_all.add(is_miss);
        if let Some(owner) = client.rule.take() {
            self.of_owners[usize::from(owner)].add(is_miss);
        }
    }

    /// In the order of their prefixes.
    pub fn list(&self) -> Vec<Rule> {
        let mut rules = self.rules.lock().clone();
        rules.sort_by(|one, other| one.0.cmp(&other.0));
        let describe = |(prefix, Claim { priority, owner }): (Vec<u8>, Claim)| {
            let Counts { hits, misses } = &self.of_owners[usize::from(owner)];
            Rule { prefix, priority: priority.0, owner, hits: hits.load(Relaxed), misses: misses.load(Relaxed) }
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
        let lowest = others.chain(self.list().iter().map(|rule| rule.priority)).min().unwrap_or(u8::MAX);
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
    pub fn change(&self, store: &Store, prefix: &[u8], priority: Option<u8>) -> Result<bool> {
        if prefix.len() > PRIORITY_PREFIX_MAX_BYTES {
            return Err(format!("ERR a prefix has at most {PRIORITY_PREFIX_MAX_BYTES} bytes").into());
        }
        let mut rules = self.rules.lock().clone();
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
            let Counts { hits, misses } = &self.of_owners[usize::from(claim.owner)];
            [hits, misses].iter().for_each(|count| count.store(0, Relaxed));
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
        let claim = self.server.priorities.rules.lock().iter().find(|rule| key.starts_with(&rule.0)).map(|rule| rule.1);
        self.client.rule = claim.map(|claim| claim.owner);
        self.txn.set_claim(claim);
    }
}
