//! What a full sync would destroy. A primary that has restarted empty, or from older data, asks for one like any other.
//!
//! | The primary's stream is | The old data is kept in a snapshot |
//! |---|---|
//! | the one that this replica has followed, further on | never: the primary has made every change on purpose |
//! | another one | always: neither its offset nor its keys show that it has had every write |
//! | any, and this replica has followed none | if the dump has under half as many keys |
//!
//! Where there is no room the sync goes on without a snapshot, unless the dump has under half as many keys and is small
//! beside the data. Then it fails.

use super::kept::{self, Counts};
use crate::execute::Shared;
use crate::prelude::*;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::log;
use pavo_data::codec::keys_counter;
use pavo_data::limits::DATABASES;
use pavo_data::rdb::import::Import;

/// A dump of this share of the volume's live bytes is not one of a primary that has lost its data, whatever its keys.
const SUBSTANTIAL_DIVISOR: u64 = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stream {
    #[default]
    Same,
    Other,
    First,
}

/// One full sync.
#[derive(Default)]
pub struct Threat {
    stream: Stream,
    keys: [u64; DATABASES],
    live_bytes: u64,
    /// What the dump has announced, beside what this replica has in the databases up to there.
    announced: Option<Counts>,
    /// The dump is known to have at least so many.
    dump_bytes: u64,
    pub read_bytes: u64,
}

impl Threat {
    /// For a dump that stands at `offset` of the stream `id`.
    pub fn new(server: &Shared, id: &str, offset: u64, dump_bytes: u64) -> Self {
        let state = server.replication.state.lock();
        let stream = match &state.identity {
            None => Stream::First,
            Some(ours) if ours.id == id && offset >= state.history.end() => Stream::Same,
            Some(_) => Stream::Other,
        };
        drop(state);
        let txn = server.store.begin();
        let keys = core::array::from_fn(|db| txn.counter(keys_counter(db)) as u64);
        Self { stream, keys, live_bytes: server.store.stats().live_bytes, announced: None, dump_bytes, read_bytes: 0 }
    }

    /// A dump says how many keys each database has, before the first of them.
    pub fn expect_keys(&mut self, db: usize, keys: u64) {
        let theirs = self.announced.map_or(0, |counts| counts.theirs).saturating_add(keys);
        self.announced = Some(Counts { ours: self.keys.iter().take(db.saturating_add(1)).sum(), theirs });
    }

    /// Whether the old data may be given up to make room, judging by what has come so far.
    pub fn may_give_up(&self) -> bool {
        self.stream == Stream::Same
            || self.keys == [0; DATABASES]
            || self.announced.is_some_and(|counts| counts.ours > 0 && !counts.is_grave())
            || self.dump_bytes.max(self.read_bytes) >= self.live_bytes / SUBSTANTIAL_DIVISOR
    }

    /// The error of a sync that has failed for `cause`, and could have gone on without the old data.
    pub fn refusal(&self, cause: &Error) -> Error {
        format!(
            "ERR the primary seems to have lost its data, and this replica's {} keys cannot be kept beside what it has now \
             ({}); to give them up, run REPLICAOF NO ONE and FLUSHALL, and follow it again",
            self.keys.iter().sum::<u64>(),
            cause.cause()
        )
        .into()
    }

    /// The old data is gone, or is about to be.
    pub fn note_unkept(&self, server: &Shared, cause: &str) {
        let keys = self.keys.iter().sum();
        if self.stream != Stream::Same {
            server.replication.unkept_keys.fetch_add(keys, Relaxed);
            log!(
                "a full sync replaces this replica's {keys} keys with another history's, and no snapshot keeps them: {cause}"
            );
        }
    }

    /// Comes just before `import` takes the old data's place.
    pub fn meet(&self, server: &Arc<Shared>, import: &Import) -> Result {
        let counts = Counts { ours: self.keys.iter().sum(), theirs: import.keys };
        let is_needed = match self.stream {
            _ if server.replication.lacks_data() => false,
            Stream::Same => false,
            Stream::Other => {
                counts.ours > 0
                    || pavo_data::db::libraries::load(&server.store)
                        .is_ok_and(|ours| ours.iter().any(|code| !import.libraries.contains(code)))
            }
            Stream::First => counts.is_grave(),
        };
        match is_needed.then(|| kept::take(server, counts)) {
            Some(Err(error)) if counts.is_grave() => return Err(self.refusal(&error)),
            Some(Err(error)) => self.note_unkept(server, &error.cause()),
            _ => {}
        }
        Ok(())
    }
}
