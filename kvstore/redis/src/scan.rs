//! The options and the cursors of `SCAN` and its relatives.
//!
//! A cursor is a number that names a place to resume, in a bounded table. When the table is full, cursors that have
//! been used go first, so a fast scan does not push out a slow one's. An unknown cursor is an error, never a restart.

use crate::limits::{CURSORS_MAX, CURSORS_MAX_BYTES, SCAN_COUNT_MAX};
use crate::prelude::*;
use alloc::collections::BTreeMap;
use pavo_api::runtime;
use pavo_api::sync::SpinLock;

struct Table {
    unused: BTreeMap<u64, Vec<u8>>,
    used: BTreeMap<u64, Vec<u8>>,
    bytes: usize,
    next: u64,
}

pub struct Cursors(SpinLock<Table>);

impl Cursors {
    pub fn new() -> Self {
        // A random start keeps a cursor from before a restart from meaning anything. Clients that hold cursors in
        // doubles need them below 2^53.
        let next = (runtime().random_u64() >> 12) + 1;
        Self(SpinLock::new(Table { unused: BTreeMap::new(), used: BTreeMap::new(), bytes: 0, next }))
    }

    fn save(&self, place: &[u8]) -> u64 {
        let table = &mut *self.0.lock();
        table.bytes += place.len();
        while table.bytes > CURSORS_MAX_BYTES || table.unused.len() + table.used.len() >= CURSORS_MAX {
            let Some((_, dropped)) = table.used.pop_first().or_else(|| table.unused.pop_first()) else { break };
            table.bytes -= dropped.len();
        }
        table.next += 1;
        table.unused.insert(table.next, place.into());
        table.next
    }

    fn place(&self, cursor: u64) -> Option<Vec<u8>> {
        let table = &mut *self.0.lock();
        table.used.extend(table.unused.remove_entry(&cursor));
        table.used.get(&cursor).cloned()
    }
}

#[derive(Default)]
pub struct Scan<'a> {
    cursor: u64,
    pattern: Option<&'a [u8]>,
    /// How many records to examine.
    pub count: usize,
    /// What `TYPE` gave. Only `SCAN` itself takes it.
    pub type_name: Option<&'a [u8]>,
}

impl<'a> Scan<'a> {
    /// Reads the cursor at index `at`, and the options after it.
    pub fn parse(a: Args<'a>, at: usize) -> Result<Self> {
        let digits = str::from_utf8(&a[at]).ok().map(|digits| if digits.is_empty() { "0" } else { digits });
        let cursor = digits.and_then(|digits| digits.parse().ok()).ok_or("ERR invalid cursor")?;
        let mut scan = Self { cursor, pattern: None, count: 10, type_name: None };
        for option in (at + 1..a.len()).step_by(2) {
            let value = a.required(option + 1)?;
            match &*a.word(option) {
                "match" => scan.pattern = Some(value),
                "type" if at == 1 => scan.type_name = Some(value),
                "count" => match a.int(option + 1)? {
                    ..1 => return Err(SYNTAX),
                    count => scan.count = SCAN_COUNT_MAX.min(count as usize),
                },
                _ => return Err(SYNTAX),
            }
        }
        Ok(scan)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }

    /// The bytes with which every match starts.
    pub fn prefix(&self) -> Vec<u8> {
        self.pattern.map(glob::prefix).unwrap_or_default()
    }

    /// What the previous step gave as `next`, or `None` at the start.
    pub fn resume(&self, c: &Call) -> Result<Option<Vec<u8>>> {
        const UNKNOWN: Error =
            Error::text("ERR invalid cursor: it is too old or from before a restart; start again at 0");
        (self.cursor != 0).then(|| c.server.cursors.place(self.cursor).ok_or(UNKNOWN)).transpose()
    }

    /// Writes the start of the reply, up to the array of elements.
    pub fn reply_cursor(&self, c: &mut Call, next: Option<&[u8]>) {
        write_cursor(&c.server.cursors, c.out, next);
    }
}

pub fn write_cursor(cursors: &Cursors, out: &mut Reply, next: Option<&[u8]>) {
    out.array(2);
    out.bulk(&*Digits::new(next.map_or(0, |next| cursors.save(next) as i64)));
}
