//! The fields of `INFO`. Every figure that both show comes from here, so the console and `INFO` cannot disagree.

use alloc::format;
use alloc::string::String;
use pavo_redis::Server;

pub struct Info(String);

/// One line of the keyspace section.
pub struct Database<'a> {
    pub number: &'a str,
    pub keys: u64,
    pub expiring: u64,
}

/// A replica of this appliance.
pub struct Replica {
    pub address: String,
    /// `None` during a full sync.
    pub lag_bytes: Option<u64>,
    pub silent_seconds: u64,
}

impl Info {
    /// With no `sections`, the default ones. It asks for nobody's rights.
    pub fn fetch(server: &Server, sections: &[&[u8]]) -> Self {
        Self(server.info(sections))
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

    pub fn is_set(&self, name: &str) -> bool {
        self.number(name) != 0
    }

    pub fn replicas(&self) -> impl Iterator<Item = Replica> {
        let offset = self.number("master_repl_offset");
        let lines = (0..self.number("connected_slaves")).filter_map(|number| self.text(&format!("slave{number}")));
        lines.map(move |line| {
            let part = |name: &str| line.split(',').find_map(|part| part.strip_prefix(name)).unwrap_or_default();
            let number = |name| part(name).parse::<u64>().unwrap_or(0);
            Replica {
                address: format!("{}:{}", part("ip="), part("port=")),
                lag_bytes: (part("state=") == "online").then(|| offset.saturating_sub(number("offset="))),
                silent_seconds: number("lag="),
            }
        })
    }

    pub fn databases(&self) -> impl Iterator<Item = Database<'_>> {
        self.fields().filter_map(|(name, value)| {
            let part = |name| value.split(',').find_map(|part| part.strip_prefix(name)?.parse().ok());
            Some(Database { number: name.strip_prefix("db")?, keys: part("keys=")?, expiring: part("expires=")? })
        })
    }
}
