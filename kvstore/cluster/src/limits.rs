//! Limits and periods. Those that other nodes rely on are the specification's.

pub const SLOTS: usize = 16384;
/// The bus is so far above the clients' port, unless a node says otherwise.
pub const BUS_PORT_OFFSET: u16 = 10_000;
pub const NODES_MAX: usize = 1000;
pub const HOSTNAME_MAX_BYTES: usize = 255;

/// How often the owner calls `tick`.
pub const TICK_MS: u64 = 100;
/// Besides those that are due, one node is pinged so often.
pub const SPARE_PING_MS: u64 = 1000;
pub const HANDSHAKE_MIN_MS: u64 = 1000;
/// A forgotten node is not taken back on others' word for so long.
pub const FORGOTTEN_MS: u64 = 60_000;

/// In node timeouts: how long a report of a failure counts, a primary stays failed, and a vote binds.
pub const REPORT_TIMEOUTS: u64 = 2;
/// A primary that has just started serves nothing for so long, in case that it has been replaced.
pub const START_DELAY_MS: u64 = 2000;
/// Likewise after it was in a minority: the node timeout, within these bounds.
pub const REJOIN_DELAY_MS: (u64, u64) = (500, 5000);

/// A replica stands after this, up to as long again, and [`RANK_DELAY_MS`] for each sibling that is further along.
pub const ELECTION_DELAY_MS: u64 = 500;
pub const RANK_DELAY_MS: u64 = 1000;
pub const ELECTION_MIN_MS: u64 = 2000;
/// A failover on request is given up after this. The primary holds writes for twice as long.
pub const HANDOVER_MS: u64 = 5000;
/// A primary has had no replica for so long before one moves to it.
pub const ORPHAN_MS: u64 = 5000;
