//! Key specifications: which of a command's arguments are keys, and what it does to each. They are those of Redis 8.

use crate::protocol::Args;
use pavo_api::turn;
use pavo_decimal::parse_integer;

/// Only read.
pub const RO: u16 = 1 << 0;
/// Read and changed.
pub const RW: u16 = 1 << 1;
/// Overwritten unread.
pub const OW: u16 = 1 << 2;
/// Removed unread.
pub const RM: u16 = 1 << 3;
/// Some of what it holds is returned, or copied.
pub const ACCESS: u16 = 1 << 4;
pub const UPDATE: u16 = 1 << 5;
pub const INSERT: u16 = 1 << 6;
pub const DELETE: u16 = 1 << 7;
/// It is a channel, which a cluster places as it would a key.
pub const NOT_KEY: u16 = 1 << 8;
/// The other flags are the most that the command's options can ask for.
pub const VARIABLE: u16 = 1 << 9;
/// It finds the keys only of some forms of the command.
pub const INCOMPLETE: u16 = 1 << 10;
/// By bit, lowest first.
pub const KEY_FLAG_NAMES: [&str; 11] =
    ["RO", "RW", "OW", "RM", "access", "update", "insert", "delete", "not_key", "variable_flags", "incomplete"];

/// The rights that a user can have to a key.
pub const MAY_READ: u8 = 1;
pub const MAY_CHANGE: u8 = 2;
pub const BOTH_RIGHTS: u8 = MAY_READ | MAY_CHANGE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Begin {
    Index(usize),
    /// After this word, which is looked for from an index on, or backwards from one that is negative.
    Keyword(&'static str, isize),
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Find {
    /// `last` counts from the first key, or from the end if it is negative. A `limit` of 2 takes only half of the rest.
    Range {
        last: isize,
        step: usize,
        limit: usize,
    },
    /// Their number comes first.
    Counted {
        step: usize,
    },
    Unknown,
}

#[derive(Clone, Copy)]
pub struct KeySpec {
    pub begin: Begin,
    pub find: Find,
    pub flags: u16,
    /// The rights that a user needs.
    pub needs: u8,
}

impl KeySpec {
    pub const fn new(begin: Begin, find: Find, flags: u16) -> Self {
        let reads = if flags & ACCESS != 0 { MAY_READ } else { 0 };
        Self { begin, find, flags, needs: reads | if flags & (UPDATE | INSERT | DELETE) != 0 { MAY_CHANGE } else { 0 } }
    }

    /// For other rights than the flags say. docs/differences.md lists those that ask for more than Redis does.
    pub const fn needing(self, needs: u8) -> Self {
        Self { needs, ..self }
    }
}

pub const fn key(index: usize, flags: u16) -> KeySpec {
    key_range(index, 0, 1, flags)
}

pub const fn key_range(first: usize, last: isize, step: usize, flags: u16) -> KeySpec {
    KeySpec::new(Begin::Index(first), Find::Range { last, step, limit: 0 }, flags)
}

pub const fn keys_from(first: usize, flags: u16) -> KeySpec {
    key_range(first, -1, 1, flags)
}

pub const fn counted_keys(index: usize, flags: u16) -> KeySpec {
    KeySpec::new(Begin::Index(index), Find::Counted { step: 1 }, flags)
}

pub const fn key_after(word: &'static str, from: isize, flags: u16) -> KeySpec {
    KeySpec::new(Begin::Keyword(word, from), Find::Range { last: 0, step: 1, limit: 0 }, flags)
}

/// The first half of the arguments after a word.
pub const fn half_after(word: &'static str, from: isize, flags: u16) -> KeySpec {
    KeySpec::new(Begin::Keyword(word, from), Find::Range { last: -1, step: 1, limit: 2 }, flags)
}

pub const fn unknown_keys(flags: u16) -> KeySpec {
    KeySpec::new(Begin::Unknown, Find::Unknown, flags)
}

/// What most commands do to their one key, which is argument 1.
pub const PEEKS: &[KeySpec] = &[key(1, RO)];
pub const READS: &[KeySpec] = &[key(1, RO | ACCESS)];
pub const INSERTS: &[KeySpec] = &[key(1, RW | INSERT)];
pub const UPDATES: &[KeySpec] = &[key(1, RW | UPDATE)];
pub const DELETES: &[KeySpec] = &[key(1, RW | DELETE)];
pub const TAKES: &[KeySpec] = &[key(1, RW | ACCESS | DELETE)];
pub const READS_AND_UPDATES: &[KeySpec] = &[key(1, RW | ACCESS | UPDATE)];
pub const OVERWRITES: &[KeySpec] = &[key(1, OW | UPDATE)];

/// Finds the keys where that takes a parse of the options. It reports each one's index and that of its specification, and
/// must take any arguments.
pub type Locate = fn(Args, &mut dyn FnMut(usize, usize));

/// Visits only indexes that `args` has.
pub(super) fn each_key(specs: &[KeySpec], locate: Option<Locate>, args: Args, visit: &mut dyn FnMut(usize, &KeySpec)) {
    let len = args.len();
    let mut visit = |index: usize, spec: &KeySpec| {
        if let Some(key) = args.get(index) {
            turn::spend(turn::STEP_WORK / 8 + key.len());
            visit(index, spec);
        }
    };
    if let Some(locate) = locate {
        return locate(args, &mut |index, spec| visit(index, &specs[spec]));
    }
    for spec in specs.iter().filter(|spec| spec.flags & NOT_KEY == 0) {
        match (spec.begin, spec.find) {
            (Begin::Index(first), Find::Range { last, step, .. }) => {
                let end = if last < 0 { len.saturating_add_signed(last + 1) } else { first + last as usize + 1 };
                (first..end).step_by(step).for_each(|index| visit(index, spec));
            }
            (Begin::Index(at), Find::Counted { step }) => {
                let count = args.get(at).and_then(parse_integer).and_then(|count| usize::try_from(count).ok());
                (at + 1..len).step_by(step).take(count.unwrap_or(0)).for_each(|index| visit(index, spec));
            }
            _ => {}
        }
    }
}
