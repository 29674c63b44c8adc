//! The one table of commands. Dispatch, locks, prefetching, ACLs, replication, `COMMAND` and docs/commands.md come from it.

pub mod flag;
pub mod keys;
mod lacking;
mod row;

use crate::protocol::Args;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;
pub use lacking::lacking;
use pavo_data::{Error, lossy};
pub use row::{CATEGORIES, ChannelArguments, Cut, Description, Propagation, Row};

const SLOTS: usize = 1024;

static TABLE: spin::Once<CommandTable> = spin::Once::new();

pub struct CommandTable {
    pub rows: Vec<Row>,
    /// Open addressing by a name's first eight bytes. An empty slot is past the last row.
    slots: [u16; SLOTS],
}

#[inline]
pub fn table() -> &'static CommandTable {
    TABLE.get().expect("a server installs the table before anything reads it")
}

#[inline]
fn start_of(name: &[u8]) -> u64 {
    const EACH: u64 = u64::MAX / 0xff;
    let start = name[..name.len().min(8)].iter().fold(0, |start, &byte| start << 8 | u64::from(byte));
    // The top bit of each byte comes to say whether it is a capital.
    let from = |first: u8| (start & (0x7f * EACH)) + u64::from(0x80 - first) * EACH;
    start | (from(b'A') & !from(b'Z' + 1) & !start & (0x80 * EACH)) >> 2
}

#[inline]
fn slot_of(start: u64) -> usize {
    (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

impl Default for CommandTable {
    fn default() -> Self {
        Self { rows: Vec::new(), slots: [u16::MAX; SLOTS] }
    }
}

impl CommandTable {
    pub fn install(self) {
        TABLE.call_once(|| self);
    }

    /// Adds a row under a heading of the reference, and to a category. A subcommand follows its container.
    pub fn add(&mut self, description: Description, group: &'static str, category: &str) {
        let (index, start) = (self.rows.len(), start_of(description.name.as_bytes()));
        self.rows.push(Row::new(description, (index as u16, start), group, category));
        if let Some((container, _)) = description.name.split_once('|') {
            let first = self.top(container.as_bytes()).expect("its container came first").index as usize;
            self.rows[first].subcommands = first + 1..index + 1;
            return;
        }
        let mut slot = slot_of(start);
        while self.slots[slot] != u16::MAX {
            slot = (slot + 1) % SLOTS;
        }
        self.slots[slot] = index as u16;
    }

    #[inline(always)]
    pub fn top(&self, name: &[u8]) -> Option<&Row> {
        let start = start_of(name);
        let mut slot = slot_of(start);
        loop {
            let row = self.rows.get(usize::from(self.slots[slot]))?;
            let known = row.name.as_bytes();
            if row.start == start && known.len() == name.len() && (name.len() <= 8 || known.eq_ignore_ascii_case(name))
            {
                return Some(row);
            }
            slot = (slot + 1) % SLOTS;
        }
    }

    pub fn subcommands(&self, row: &Row) -> &[Row] {
        &self.rows[row.subcommands.clone()]
    }

    fn subcommand(&self, container: &Row, name: &[u8]) -> Option<&Row> {
        let skip = container.name.len() + 1;
        self.subcommands(container).iter().find(|row| row.name.as_bytes()[skip..].eq_ignore_ascii_case(name))
    }

    #[inline]
    pub fn find(&self, args: Args) -> Option<&Row> {
        let row = self.top(args.get(0)?)?;
        if row.subcommands.is_empty() || args.len() == 1 { Some(row) } else { self.subcommand(row, &args[1]) }
    }

    /// Takes `name` or `container|name`.
    pub fn named(&self, name: &[u8]) -> Option<&Row> {
        match name.iter().position(|&byte| byte == b'|') {
            Some(bar) => self.subcommand(self.top(&name[..bar])?, &name[bar + 1..]),
            None => self.top(name),
        }
    }

    pub fn top_level(&self) -> impl Iterator<Item = &Row> + Clone {
        self.rows.iter().filter(|row| !row.name.contains('|'))
    }

    /// The error for a request that [`Self::find`] does not know.
    pub fn unknown(&self, args: Args) -> Error {
        if let Some(what) = lacking(args) {
            return format!("ERR unknown command '{}': Pavo has no {what}", lossy(&args[0])).into();
        } else if let Some(container) = self.top(&args[0]) {
            return format!("ERR unknown subcommand '{}'. Try {} HELP.", lossy(&args[1]), container.title()).into();
        }
        let mut quoted = String::new();
        for argument in args.from(1) {
            let Some(room) = 128usize.checked_sub(quoted.len()).filter(|&room| room > 0) else { break };
            let _ = write!(quoted, "'{}' ", lossy(&argument[..argument.len().min(room)]));
        }
        format!("ERR unknown command '{}', with args beginning with: {quoted}", lossy(&args[0])).into()
    }
}
