//! Which cache priority the pages of a key get. The rule with the longest prefix wins.
//!
//! A batch marks each leaf and log page that it reads or writes for the key that it last looked up, so a rule covers
//! elements and old data too.

use super::Db;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::ReadMostly;
use pavo_api::volume::CacheAdvice;

#[derive(Default)]
pub struct PrefixRules {
    has_rules: AtomicBool,
    /// Longest first.
    rules: ReadMostly<Vec<(Vec<u8>, CacheAdvice)>>,
}

impl PrefixRules {
    #[inline]
    pub fn any(&self) -> bool {
        self.has_rules.load(Relaxed)
    }

    #[inline]
    pub fn advice_for(&self, key: &[u8]) -> Option<CacheAdvice> {
        self.rules.read().iter().find(|rule| key.starts_with(&rule.0)).map(|rule| rule.1)
    }

    pub fn all(&self) -> Vec<(Vec<u8>, CacheAdvice)> {
        self.rules.read().clone()
    }

    pub fn replace(&self, mut rules: Vec<(Vec<u8>, CacheAdvice)>) {
        rules.sort_by_key(|rule| core::cmp::Reverse(rule.0.len()));
        self.has_rules.store(!rules.is_empty(), Relaxed);
        *self.rules.lock() = rules;
    }
}

impl Db<'_> {
    pub(super) fn apply_priority(&mut self, key: &[u8]) {
        self.turn_to(key);
        let advice = self.dataset.priorities.advice_for(key);
        self.rule = advice.map(|advice| advice.owner);
        self.txn.set_advice(advice);
    }
}
