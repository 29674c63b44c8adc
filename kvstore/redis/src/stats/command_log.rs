//! The latest commands that were slow, and those whose request or reply was large.

use crate::clients::Client;
use crate::limits::{SLOWLOG_ARGUMENT_MAX_BYTES, SLOWLOG_ARGUMENTS_MAX};
use crate::prelude::*;
use crate::settings::{Live, Settings};
use alloc::collections::VecDeque;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::SpinLock;
use pavo_data::db::unix_millis;

/// What a command had too much of.
#[derive(Clone, Copy)]
pub enum Excess {
    Time,
    Request,
    Reply,
}

/// For each excess, its threshold and the length of its log.
const SETTINGS: [(Id, Id); 3] = [
    (Id::SlowlogLogSlowerThan, Id::SlowlogMaxLen),
    (Id::LargeRequestBytes, Id::LargeRequestMaxLen),
    (Id::LargeReplyBytes, Id::LargeReplyMaxLen),
];

#[derive(Clone)]
pub struct Logged {
    pub id: u64,
    pub unix_seconds: i64,
    /// Microseconds or bytes.
    pub amount: u64,
    pub words: Vec<Vec<u8>>,
    pub address: String,
    pub name: Vec<u8>,
}

#[derive(Default)]
pub struct Log {
    /// Newest first.
    pub entries: VecDeque<Logged>,
    next_id: u64,
}

#[derive(Default)]
pub struct CommandLogs {
    logs: [SpinLock<Log>; 3],
    /// No smaller request or reply is logged.
    large_bytes: AtomicUsize,
}

impl CommandLogs {
    pub fn of(&self, excess: Excess) -> &SpinLock<Log> {
        &self.logs[excess as usize]
    }

    pub(super) fn configure(&self, settings: &Settings) {
        let [request, reply] = [Id::LargeRequestBytes, Id::LargeReplyBytes].map(|id| settings.number(id) as usize);
        self.large_bytes.store(request.min(reply), Relaxed);
        for (log, (_, len)) in self.logs.iter().zip(SETTINGS) {
            log.lock().entries.truncate(settings.number(len) as usize);
        }
    }

    #[inline(always)]
    pub fn may_be_large(&self, bytes: usize) -> bool {
        bytes >= self.large_bytes.load(Relaxed)
    }

    /// Logs the command if `amount` reaches the threshold.
    #[cold]
    pub fn note(&self, excess: Excess, amount: u64, settings: &Live, client: &Client, row: &Row, args: Args) {
        let (threshold, len) = SETTINGS[excess as usize];
        if amount < settings.number(threshold) as u64 {
            return;
        }
        let address = client.peer.addresses.map(|(address, _)| address.to_string()).unwrap_or_default();
        let (name, words) = (client.peer.details.lock().name.clone(), abridge(row, args));
        let mut log = self.of(excess).lock();
        let id = log.next_id;
        log.next_id += 1;
        log.entries.push_front(Logged { id, unix_seconds: unix_millis() / 1000, amount, words, address, name });
        log.entries.truncate(settings.number(len) as usize);
    }
}

fn abridge(row: &Row, args: Args) -> Vec<Vec<u8>> {
    let kept = if args.len() > SLOWLOG_ARGUMENTS_MAX { SLOWLOG_ARGUMENTS_MAX - 1 } else { args.len() };
    let shorten = |word: &[u8]| match word.split_at_checked(SLOWLOG_ARGUMENT_MAX_BYTES) {
        Some((start, rest @ [_, ..])) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
        _ => word.into(),
    };
    let rest = (kept < args.len()).then(|| format!("... ({} more arguments)", args.len() - kept).into_bytes());
    (0..kept).map(|index| shorten(row.shown(args, index))).chain(rest).collect()
}
