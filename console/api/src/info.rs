//! The fields of `INFO`. Every figure that both show comes from here, so the console and `INFO` cannot disagree.

use crate::http::Result;
use crate::redis::{Parts, Redis};
use alloc::string::String;

pub struct Info(String);

/// One line of the keyspace section.
pub struct Database<'a> {
    pub number: &'a str,
    pub keys: u64,
    pub expiring: u64,
}

impl Info {
    /// With no `sections`, the default ones.
    pub fn fetch(redis: &mut Redis, sections: &[&[u8]]) -> Result<Self> {
        let reply = redis.call(&[&[&b"INFO"[..]], sections].concat())?;
        Ok(Self(String::from_utf8_lossy(reply.bytes()).into()))
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once(':'))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub fn number(&self, name: &str) -> u64 {
        self.text(name).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub fn databases(&self) -> impl Iterator<Item = Database<'_>> {
        self.fields().filter_map(|(name, value)| {
            let part = |name| value.split(',').find_map(|part| part.strip_prefix(name)?.parse().ok());
            Some(Database { number: name.strip_prefix("db")?, keys: part("keys=")?, expiring: part("expires=")? })
        })
    }
}
