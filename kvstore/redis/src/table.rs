//! The one table of commands. Dispatch, locking, prefetching, `COMMAND`, ACLs and docs/commands.md come from it.

use crate::client::Nesting;
use crate::commands::*;
use crate::locks::{Mode, Plan};
use crate::prelude::*;
use core::fmt::Write;
use core::ops::{Deref, Range};
use pavo_store::Growth;

/// A heading of the reference, the ACL category of its commands, and the commands.
type Group = (&'static str, &'static str, &'static [Command]);

static GROUPS: &[Group] = &[
    ("Strings", "string", string::COMMANDS),
    ("Bitmaps", "bitmap", bitmap::COMMANDS),
    ("HyperLogLog", "hyperloglog", hyperloglog::COMMANDS),
    ("Keys", "keyspace", keys::COMMANDS),
    ("Keys", "keyspace", expiry::COMMANDS),
    ("Keys", "keyspace", listing::COMMANDS),
    ("Keys", "keyspace", dump::COMMANDS),
    ("Hashes", "hash", hash::COMMANDS),
    ("Lists", "list", list::COMMANDS),
    ("Lists", "list", sort::COMMANDS),
    ("Sets", "set", set::COMMANDS),
    ("Sorted sets", "sortedset", sorted_set::COMMANDS),
    ("Geo", "geo", geo::COMMANDS),
    ("Streams", "stream", stream::COMMANDS),
    ("Transactions", "transaction", transaction::COMMANDS),
    ("Scripts", "scripting", script::COMMANDS),
    ("Scripts", "scripting", function::COMMANDS),
    ("Pub/sub", "pubsub", pubsub::COMMANDS),
    ("Connection", "connection", connection::COMMANDS),
    ("Connection", "connection", clients::COMMANDS),
    ("Connection", "connection", introspection::COMMANDS),
    ("Server", "", admin::COMMANDS),
    ("Server", "", info::COMMANDS),
    ("Server", "", latency::COMMANDS),
    ("Replication", "", replication::COMMANDS),
    ("Users", "", users::COMMANDS),
    ("Pavo", "", pavo::COMMANDS),
];

pub mod flag {
    pub const READ: u32 = 1 << 0;
    pub const WRITE: u32 = 1 << 1;
    pub const FAST: u32 = 1 << 2;
    pub const BLOCKING: u32 = 1 << 3;
    pub const NOSCRIPT: u32 = 1 << 4;
    pub const DANGEROUS: u32 = 1 << 5;
    /// It is dangerous too, and hidden from monitors.
    pub const ADMIN: u32 = 1 << 6;
    /// A write that only removes, and so may run on a full volume.
    pub const FREES: u32 = 1 << 7;
    /// Its keys are not known beforehand, so it holds the gate alone.
    pub const ALONE: u32 = 1 << 8;
    /// A read of keys that are not known beforehand. It is repeated alone if anything was written meanwhile.
    pub const OPTIMISTIC: u32 = 1 << 9;
    /// It returns stored data, though it is a write or reads only the index.
    pub const ACCESS: u32 = 1 << 10;
    /// Its first key is written, and the others only read.
    pub const STORES: u32 = 1 << 11;
    /// A read that needs no value, only what the index holds.
    pub const HEAD_ONLY: u32 = 1 << 12;
    /// Its large values go to the volume as they arrive.
    pub const STREAMS: u32 = 1 << 13;
    /// It runs a script.
    pub const SCRIPT: u32 = 1 << 14;
    /// It may write or publish, though it is not a write itself.
    pub const MAY_WRITE: u32 = 1 << 15;
    pub const NO_AUTH: u32 = 1 << 16;
    pub const WHILE_BUSY: u32 = 1 << 17;
    pub const WHILE_SUBSCRIBED: u32 = 1 << 18;
    /// It is not queued by `MULTI`.
    pub const IMMEDIATE: u32 = 1 << 19;
    pub const NO_MULTI: u32 = 1 << 20;
    /// Its arguments stay out of logs and monitors.
    pub const SECRET: u32 = 1 << 21;
    /// A write that moves what is stored or keeps account of it, and so may run on a full volume.
    pub const AMENDS: u32 = 1 << 22;
}

#[rustfmt::skip]
pub const CATEGORIES: [&str; 21] = [
    "keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "bitmap", "hyperloglog", "geo", "stream",
    "pubsub", "admin", "fast", "slow", "blocking", "dangerous", "connection", "transaction", "scripting",
];

/// Which arguments are keys.
#[derive(Clone, Copy)]
pub enum Keys {
    /// First, last and step. A negative last counts from the end.
    Range(usize, isize, usize),
    /// This argument is their number, and they follow it. With `STORES`, argument 1 is a key too.
    Counted(usize),
    /// It reports each key's index, and must take any arguments.
    Custom(fn(Args, &mut dyn FnMut(usize))),
}

impl Keys {
    pub const NONE: Self = Self::Range(0, 0, 0);
    pub const ONE: Self = Self::Range(1, 1, 1);
    pub const TWO: Self = Self::Range(1, 2, 1);
    pub const ALL: Self = Self::Range(1, -1, 1);

    /// Visits only indexes that `args` has.
    #[inline(always)]
    pub fn each(self, args: Args, flags: u32, mut visit: impl FnMut(usize)) {
        match self {
            Self::Range(1, 1, _) if args.len() > 1 => visit(1),
            _ => self.each_of_several(args, flags, &mut visit),
        }
    }

    fn each_of_several(self, args: Args, flags: u32, visit: &mut dyn FnMut(usize)) {
        let len = args.len();
        let mut visit = |index| {
            pavo_api::turn::spend(pavo_api::turn::STEP_WORK / 8 + args[index].len());
            visit(index);
        };
        match self {
            Self::Range(0, ..) => {}
            Self::Range(first, last, step) => {
                let end = if last < 0 { len.saturating_add_signed(last + 1) } else { len.min(last as usize + 1) };
                (first..end).step_by(step).for_each(visit);
            }
            Self::Counted(at) => {
                if flags & STORES != 0 && len > 1 {
                    visit(1);
                }
                let count = args.get(at).and_then(parse_integer).and_then(|count| usize::try_from(count).ok());
                (at + 1..len).take(count.unwrap_or(0)).for_each(visit);
            }
            Self::Custom(find) => find(args, &mut |index| {
                if index < len {
                    visit(index)
                }
            }),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Run {
    Data(fn(&mut Call, Args) -> Result),
    Plain(fn(&mut Env, Args) -> Result),
}

#[derive(Clone, Copy)]
pub struct Command {
    /// In lower case. A subcommand's is `container|name`.
    pub name: &'static str,
    /// The number of arguments with the name, or minus the least number.
    pub arity: i32,
    pub flags: u32,
    pub keys: Keys,
    pub run: Run,
    pub usage: &'static str,
    pub summary: &'static str,
    /// ACL categories besides those that follow from its flags and its group.
    pub also_in: &'static [&'static str],
}

impl Command {
    pub const fn data(
        name: &'static str,
        arity: i32,
        flags: u32,
        keys: Keys,
        handler: fn(&mut Call, Args) -> Result,
        usage: &'static str,
        summary: &'static str,
    ) -> Self {
        Self { name, arity, flags, keys, run: Run::Data(handler), usage, summary, also_in: &[] }
    }

    /// A command that touches no data, and so takes no lock.
    pub const fn plain(
        name: &'static str,
        arity: i32,
        flags: u32,
        handler: fn(&mut Env, Args) -> Result,
        usage: &'static str,
        summary: &'static str,
    ) -> Self {
        Self { name, arity, flags, keys: Keys::NONE, run: Run::Plain(handler), usage, summary, also_in: &[] }
    }

    pub const fn also_in(self, also_in: &'static [&'static str]) -> Self {
        Self { also_in, ..self }
    }
}

/// A command and its place in the table.
pub struct Row {
    command: Command,
    pub index: u16,
    pub group: &'static str,
    /// One bit for each of [`CATEGORIES`].
    pub categories: u32,
    pub subcommands: Range<usize>,
    start: u64,
}

impl Deref for Row {
    type Target = Command;

    #[inline]
    fn deref(&self) -> &Command {
        &self.command
    }
}

impl Row {
    /// Whether it has any of `flags`.
    #[inline]
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn accepts(&self, len: usize) -> bool {
        if self.arity < 0 { len >= self.arity.unsigned_abs() as usize } else { len == self.arity as usize }
    }

    pub fn reads_bodies(&self) -> bool {
        self.has(READ | ACCESS) && !self.has(HEAD_ONLY)
    }

    /// Whether the argument at `index` is a value that can go to the volume as it arrives.
    pub fn streams(&self, index: usize) -> bool {
        self.has(STREAMS)
            && match self.keys {
                Keys::Range(_, _, 2) => index.is_multiple_of(2),
                _ => index == self.arity.unsigned_abs() as usize - 1,
            }
    }

    #[inline(always)]
    pub fn plan(&self, args: Args) -> Plan {
        let mut plan = Plan::new(Mode::Shared, Mode::Shared);
        plan.is_brief = self.has(FAST | STREAMS);
        self.extend_plan(args, &mut plan);
        plan
    }

    #[inline(always)]
    pub fn extend_plan(&self, args: Args, plan: &mut Plan) {
        if self.has(ALONE) {
            plan.gate = Mode::Alone;
        }
        if self.has(WRITE | MAY_WRITE) {
            plan.keys = Mode::Alone;
        }
        self.keys.each(args, self.flags, |index| plan.add(&args[index]));
    }

    /// As in Redis, only a script's first write can be refused for what it adds. So a worker's script that takes a job
    /// can also note that it has.
    #[inline(always)]
    fn growth(&self, call: &Call) -> Growth {
        match () {
            () if self.has(FREES) => Growth::Frees,
            () if self.has(AMENDS) || call.growth.is_some() && call.client.nesting == Nesting::Script => Growth::Amends,
            () => Growth::Adds,
        }
    }

    /// Runs the handler, under locks that the call holds.
    #[inline(always)]
    pub fn run(&self, call: &mut Call, args: Args) -> Result {
        call.is_reading = self.has(READ) && !call.client.is_quiet;
        if self.has(WRITE) {
            call.growth = call.growth.max(Some(self.growth(call)));
        }
        if call.server.replication.is_involved() && self.has(READ | WRITE | MAY_WRITE) {
            return crate::replication::run(call, self, args);
        }
        self.run_handler(call, args)
    }

    #[inline(always)]
    pub fn run_handler(&self, call: &mut Call, args: Args) -> Result {
        match self.run {
            Run::Data(handler) => handler(call, args),
            Run::Plain(handler) => handler(&mut call.env(), args),
        }
    }

    pub fn title(&self) -> String {
        self.name.to_ascii_uppercase().replace('|', " ")
    }
}

const SLOTS: usize = 1024;

pub struct Table {
    pub rows: Vec<Row>,
    /// Open addressing by a name's first eight bytes. An empty slot is past the last row.
    slots: [u16; SLOTS],
}

#[inline]
pub fn table() -> &'static Table {
    static TABLE: spin::Once<Table> = spin::Once::new();
    TABLE.call_once(Table::new)
}

#[inline]
fn start_of(name: &[u8]) -> u64 {
    name.iter().take(8).fold(0, |start, byte| start << 8 | u64::from(byte.to_ascii_lowercase()))
}

#[inline]
fn slot_of(start: u64) -> usize {
    (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

impl Table {
    fn new() -> Self {
        let mut table = Self { rows: Vec::new(), slots: [u16::MAX; SLOTS] };
        for group in GROUPS {
            let container = |command: &Command| command.name.split('|').next().unwrap_or_default();
            for family in group.2.chunk_by(|one, next| container(one) == container(next)) {
                table.add_family(group, container(&family[0]), family);
            }
        }
        table
    }

    fn add_family(&mut self, group: &Group, name: &'static str, family: &[Command]) {
        let (top, subcommands) = match family {
            [top, rest @ ..] if top.name == name => (*top, rest),
            _ => (Command::plain(name, -2, 0, help, "subcommand [argument ...]", "Has subcommands."), family),
        };
        let first = self.rows.len();
        // A container that does nothing itself is in no category of its group.
        let bare = &(group.0, "", group.2);
        self.add(if subcommands.len() == family.len() { bare } else { group }, top);
        if !subcommands.is_empty() {
            subcommands.iter().for_each(|&command| self.add(group, command));
            let help = Command::plain(format!("{name}|help").leak(), 2, 0, help, "", "Lists the subcommands.");
            // In Redis `pubsub` stands for a flag, which no help has.
            self.add(if group.1 == "pubsub" { bare } else { group }, help);
            self.rows[first].subcommands = first + 1..self.rows.len();
        }
        let mut slot = slot_of(self.rows[first].start);
        while self.slots[slot] != u16::MAX {
            slot = (slot + 1) % SLOTS;
        }
        self.slots[slot] = first as u16;
    }

    fn add(&mut self, &(group, category, _): &Group, command: Command) {
        let has = |flags: u32| command.flags & flags != 0;
        let belongs = |name: &str| match name {
            "read" => has(READ) && !has(SCRIPT),
            "write" => has(WRITE),
            "admin" => has(ADMIN),
            "fast" => has(FAST),
            "slow" => !has(FAST),
            "blocking" => has(BLOCKING),
            "dangerous" => has(ADMIN | DANGEROUS),
            _ => name == category,
        };
        assert!(
            command.also_in.iter().all(|name| CATEGORIES.contains(name)),
            "{} has an unknown category",
            command.name
        );
        let is_in = |name: &&str| belongs(name) || command.also_in.contains(name);
        let categories = (0..).zip(CATEGORIES).filter(|(_, name)| is_in(name)).map(|(bit, _)| 1 << bit).sum();
        let (index, start) = (self.rows.len() as u16, start_of(command.name.as_bytes()));
        self.rows.push(Row { command, index, group, categories, subcommands: 0..0, start });
    }

    #[inline]
    fn top(&self, name: &[u8]) -> Option<&Row> {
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
        if let Some(container) = self.top(&args[0]) {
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

fn help(env: &mut Env, a: Args) -> Result {
    let container = table().top(&a[0]).ok_or(SYNTAX)?;
    let subcommands = table().subcommands(container);
    env.out.array(1 + 2 * subcommands.len());
    env.out.status(format!("{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:", container.title()));
    for row in subcommands {
        env.out.status(format!("{} {}", &row.title()[container.name.len() + 1..], row.usage).trim_end());
        env.out.status(format!("    {}", row.summary));
    }
    Ok(())
}

/// The text of docs/commands.md.
pub fn reference() -> String {
    let mut page = String::from(
        "# Commands\n\n\
         <!-- Generated from the rows in kvstore/redis/src/commands by `UPDATE_DOCS=1 cargo test -p pavo-redis docs`. -->\n\n\
         Commands behave as in Redis 7.0, except as [differences.md](differences.md) says. The ACL categories are those\n\
         that `+@name` grants. A command marked *alone* waits for all others to finish, and holds them off while it runs.\n\
         Writes marked *frees* or *amends* work on [a full volume](limits.md#a-full-volume).\n",
    );
    let mut group = "";
    for row in table().rows.iter().filter(|row| !row.name.ends_with("|help")) {
        if core::mem::replace(&mut group, row.group) != row.group {
            let _ = write!(page, "\n## {group}\n\n| Command | What it does | ACL categories |\n|---|---|---|\n");
        }
        if row.subcommands.is_empty() || row.arity == -1 {
            let usage = format!("{} {}", row.title(), row.usage).trim_end().replace('|', "\\|");
            let marks = [(ALONE, " *Alone.*"), (FREES, " *Frees.*"), (AMENDS, " *Amends.*")]
                .map(|(flag, mark)| if row.has(flag) { mark } else { "" });
            let categories: Vec<_> = introspection::categories(row).collect();
            let _ = writeln!(page, "| `{usage}` | {}{} | {} |", row.summary, marks.concat(), categories.join(", "));
        }
    }
    page
}
