//! Puts a primary's command into other words that have the same effect. A primary sends only what has taken effect, so
//! any condition in a command is known to hold.

use crate::prelude::*;

/// Whether [`into_own`] takes some forms of a command that Pavo lacks.
pub fn knows(name: &str) -> bool {
    name == "hsetex"
}

/// For the forms that came after Redis 7.0.
pub fn into_own(a: Args) -> Option<OwnedArgs> {
    match &*a.word(0) {
        // Redis 8 sends this for `HINCRBYFLOAT`, whether or not any field expires.
        "hsetex" => {
            let fields = (2..a.len()).find(|&index| !matches!(&*a.word(index), "keepttl" | "fnx" | "fxx"))?;
            let words = [&b"HSET"[..], a.at(1)].into_iter().chain(a.from(fields + 2));
            a.is(fields, "fields").then(|| OwnedArgs::new(words))
        }
        "set" => {
            let at = (3..a.len()).find(|&index| matches!(&*a.word(index), "ifeq" | "ifne" | "ifdeq" | "ifdne"))?;
            Some(OwnedArgs::new(a.from(0).take(at).chain(a.from(at + 2))))
        }
        _ => None,
    }
}

/// For a command whose reply may be larger than memory, or that may have been cut.
pub fn unanswered(a: Args) -> Option<OwnedArgs> {
    let name = a.word(0);
    if &*name == "msetnx" {
        return Some(OwnedArgs::new([&b"MSET"[..]].into_iter().chain(a.from(1))));
    }
    let count = a.get(2).and_then(parse_integer).filter(|&count| count > 1 && a.len() == 3)?;
    let (name, start, stop): (&[u8], _, _) = match &*name {
        "lpop" => (b"LTRIM", count, -1),
        "rpop" => (b"LTRIM", 0, -1 - count),
        "zpopmin" => (b"ZREMRANGEBYRANK", 0, count - 1),
        "zpopmax" => (b"ZREMRANGEBYRANK", -count, -1),
        _ => return None,
    };
    Some(OwnedArgs::new([name, a.at(1), &Digits::new(start), &Digits::new(stop)]))
}

/// Where a command can be cut into several.
pub enum Cut {
    /// Between items of `width` arguments. Each piece starts with the arguments before `first`.
    Items { first: usize, width: usize },
    /// Anywhere in this argument, which is the last. See [`moved_on`].
    Bytes { at: usize },
    /// Nowhere, but this argument is a `DUMP` payload, which can be stored as it is read.
    Payload { at: usize },
}

/// `a` may be just the start of the command.
pub fn cut_of(a: Args) -> Option<Cut> {
    let is_option = |index| matches!(&*a.word(index), "nx" | "xx" | "gt" | "lt" | "ch");
    let (first, width) = match &*a.word(0) {
        "del" | "unlink" => (1, 1),
        "mset" | "msetnx" => (1, 2),
        "lpush" | "rpush" | "lpushx" | "rpushx" | "sadd" | "srem" | "hdel" | "zrem" | "pfadd" | "xdel" => (2, 1),
        "hset" | "hmset" => (2, 2),
        "zadd" => ((2..).find(|&index| !is_option(index)).filter(|&index| !a.is(index, "incr"))?, 2),
        "xack" => (3, 1),
        "append" => return Some(Cut::Bytes { at: 2 }),
        "setrange" => return Some(Cut::Bytes { at: 3 }),
        "restore" => return Some(Cut::Payload { at: 3 }),
        _ => return None,
    };
    Some(Cut::Items { first, width })
}

/// The words before a [`Cut::Bytes`], for the piece that comes after `done` bytes. A third is where the bytes go.
pub fn moved_on(head: Args, done: usize) -> Result<OwnedArgs> {
    let mut args = OwnedArgs::new(head.from(0).take(2));
    if head.len() > 2 {
        args.push(&Digits::new(head.int(2)?.saturating_add(done as i64)));
    }
    Ok(args)
}
