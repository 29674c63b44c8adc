//! All that others know of a command.

use super::flag::*;
use super::keys::{Begin, Find, KeySpec, Locate, MAY_READ, NOT_KEY, each_key};
use crate::protocol::{Args, OwnedArgs};
use alloc::string::String;
use core::ops::{Deref, Range};

#[rustfmt::skip]
pub const CATEGORIES: [&str; 21] = [
    "keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "bitmap", "hyperloglog", "geo", "stream",
    "pubsub", "admin", "fast", "slow", "blocking", "dangerous", "connection", "transaction", "scripting",
];

/// What replicas are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Propagation {
    /// The command, if it has written anything and its function has stated nothing.
    Verbatim,
    /// The command, though its batch is empty.
    Always,
    /// Whatever its function states.
    Stated,
}

/// Where a replica can cut a command that is too large for its memory into several.
#[derive(Clone, Copy)]
pub enum Cut {
    /// Between items of `width` arguments. Each piece starts with the arguments before `first`.
    Items { first: usize, width: usize },
    /// Anywhere in this argument, which is the last. An argument between it and the key is where its bytes go.
    Bytes { at: usize },
    /// Nowhere, but this argument is a payload, which can be stored as it is read.
    Payload { at: usize },
}

impl Cut {
    pub fn items(first: usize, width: usize) -> Option<Self> {
        Some(Self::Items { first, width })
    }
}

/// The arguments that a user's rules for channels apply to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChannelArguments {
    None,
    First,
    All,
    Patterns,
}

#[derive(Clone, Copy)]
pub struct Description {
    /// In lower case. A subcommand's is `container|name`.
    pub name: &'static str,
    /// The first version of Redis that has it.
    pub since: &'static str,
    /// The number of arguments with the name, or minus the least number.
    pub arity: i32,
    pub flags: u32,
    pub keys: &'static [KeySpec],
    pub locate: Option<Locate>,
    /// The argument that names a field or a member of its key: counted from the end if it is negative, and 0 for none.
    pub member: isize,
    /// The argument that is a payload of `DUMP`, or 0.
    pub payload: usize,
    pub channels: ChannelArguments,
    pub propagation: Propagation,
    /// It may be given just the start of the command.
    pub cut: fn(Args) -> Option<Cut>,
    /// For a replica that cuts: a command with the same effect, which has no large reply and no condition.
    pub unanswered: fn(Args) -> Option<OwnedArgs>,
    /// Whether the argument at an index stays out of logs and monitors.
    pub is_secret: fn(Args, usize) -> bool,
    pub usage: &'static str,
    pub summary: &'static str,
    /// ACL categories besides those that follow from its flags and its group.
    pub also_in: &'static [&'static str],
}

impl Description {
    pub const fn new(
        name: &'static str,
        since: &'static str,
        arity: i32,
        usage: &'static str,
        summary: &'static str,
    ) -> Self {
        Self {
            name,
            since,
            arity,
            flags: 0,
            keys: &[],
            locate: None,
            member: 0,
            payload: 0,
            channels: ChannelArguments::None,
            propagation: Propagation::Verbatim,
            cut: |_| None,
            unanswered: |_| None,
            is_secret: |_, _| false,
            usage,
            summary,
            also_in: &[],
        }
    }
}

/// A description and its place in the table.
pub struct Row {
    description: Description,
    pub index: u16,
    pub group: &'static str,
    /// One bit for each of [`CATEGORIES`].
    pub categories: u32,
    pub subcommands: Range<usize>,
    /// Whether argument 1 is its only key.
    pub has_one_key: bool,
    /// Whether it writes that key, and ends soon whatever the key holds.
    pub is_brief_write: bool,
    /// The first bytes of its name, for the lookup.
    pub(super) start: u64,
}

impl Deref for Row {
    type Target = Description;

    #[inline]
    fn deref(&self) -> &Description {
        &self.description
    }
}

impl Row {
    /// It is in `category` besides those that its description gives.
    pub(super) fn new(
        description: Description,
        (index, start): (u16, u64),
        group: &'static str,
        category: &str,
    ) -> Self {
        let has = |flags: u32| description.flags & flags != 0;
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
            description.also_in.iter().all(|name| CATEGORIES.contains(name)),
            "{} has an unknown category",
            description.name
        );
        let is_in = |name: &&str| belongs(name) || description.also_in.contains(name);
        let categories = (0..).zip(CATEGORIES).filter(|(_, name)| is_in(name)).map(|(bit, _)| 1 << bit).sum();
        let has_one_key = matches!(
            description.keys,
            [KeySpec { begin: Begin::Index(1), find: Find::Range { last: 0, .. }, flags, .. }] if flags & NOT_KEY == 0
        );
        let is_brief_write =
            has_one_key && has(WRITE) && has(FAST | UPLOADS) && !has(READ | ALONE | BLOCKING | OPTIMISTIC | SCRIPT);
        Self { description, index, group, categories, subcommands: 0..0, has_one_key, is_brief_write, start }
    }

    /// Whether it has any of `flags`.
    #[inline]
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn accepts(&self, len: usize) -> bool {
        if self.arity < 0 { len >= self.arity.unsigned_abs() as usize } else { len == self.arity as usize }
    }

    pub fn category_names(&self) -> impl Iterator<Item = &'static str> {
        (0..).zip(CATEGORIES).filter(|(bit, _)| self.categories & 1 << bit != 0).map(|(_, name)| name)
    }

    /// Visits only indexes that `args` has.
    #[inline(always)]
    pub fn each_key(&self, args: Args, mut visit: impl FnMut(usize)) {
        if self.has_one_key && args.len() > 1 {
            visit(1);
        } else {
            self.each_key_with_spec(args, &mut |index, _| visit(index));
        }
    }

    /// Where its first key probably is. It is a hint that costs no parse.
    #[inline]
    pub fn likely_key<'a>(&self, args: Args<'a>) -> Option<&'a [u8]> {
        match self.keys.first().filter(|spec| spec.flags & NOT_KEY == 0)? {
            KeySpec { begin: Begin::Index(at), find: Find::Range { .. }, .. } => args.get(*at),
            KeySpec { begin: Begin::Index(at), find: Find::Counted { .. }, .. } => args.get(at + 1),
            _ => None,
        }
    }

    #[inline]
    pub fn likely_member<'a>(&self, args: Args<'a>) -> Option<&'a [u8]> {
        match self.member {
            0 => None,
            ..0 => args.get(args.len().checked_add_signed(self.member)?),
            at => args.get(at as usize),
        }
    }

    pub fn each_key_with_spec(&self, args: Args, visit: &mut dyn FnMut(usize, &KeySpec)) {
        each_key(self.keys, self.locate, args, visit);
    }

    /// As [`Self::each_key`], with the channels that a cluster places as it does keys.
    pub fn each_placed(&self, args: Args, mut visit: impl FnMut(usize)) {
        match self.keys {
            [KeySpec { find: Find::Range { last, .. }, flags, .. }] if flags & NOT_KEY != 0 => {
                (1..args.len()).take(if *last < 0 { usize::MAX } else { 1 }).for_each(visit);
            }
            _ => self.each_key(args, &mut visit),
        }
    }

    pub fn has_keys(&self) -> bool {
        self.keys.iter().any(|spec| spec.flags & NOT_KEY == 0)
    }

    /// Whether a prefetch should bring in its keys' values too.
    pub fn reads_bodies(&self) -> bool {
        !self.has(HEAD_ONLY) && (self.has(READ) || self.keys.iter().any(|spec| spec.needs & MAY_READ != 0))
    }

    /// Whether the argument at `index` is a value that can go to the volume as it arrives.
    pub fn uploads(&self, index: usize) -> bool {
        self.has(UPLOADS)
            && match self.keys {
                [KeySpec { find: Find::Range { step: 2, .. }, .. }] => index.is_multiple_of(2),
                [KeySpec { find: Find::Counted { step: 2 }, .. }] => index > 1 && !index.is_multiple_of(2),
                _ => index == self.arity.unsigned_abs() as usize - 1,
            }
    }

    /// An argument as logs and monitors may show it.
    pub fn shown<'a>(&self, args: Args<'a>, index: usize) -> &'a [u8] {
        if (self.is_secret)(args, index) { b"(redacted)" } else { args.at(index) }
    }

    pub fn title(&self) -> String {
        self.name.to_ascii_uppercase().replace('|', " ")
    }
}
