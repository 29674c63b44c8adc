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

/// The words before a [`crate::table::Cut::Bytes`], for the piece that comes after `done` bytes. A third is where the bytes go.
pub fn moved_on(head: Args, done: usize) -> Result<OwnedArgs> {
    let mut args = OwnedArgs::new(head.from(0).take(2));
    if head.len() > 2 {
        args.push(&Digits::new(head.int(2)?.saturating_add(done as i64)));
    }
    Ok(args)
}
