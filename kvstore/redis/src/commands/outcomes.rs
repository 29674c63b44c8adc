//! Announces and replies with the outcomes that several types share.

use super::prelude::*;
use pavo_data::types::collection::{self, Removed, Replaced};

/// For a change that has left so many elements.
pub fn announce(c: &mut Call, class: u32, name: &str, key: &[u8], left: u64) {
    c.changed(class, name, key);
    if left == 0 {
        c.changed(event::GENERIC, "del", key);
    }
}

pub fn announce_removed(c: &mut Call, class: u32, name: &str, key: &[u8], removed: Removed) {
    if removed.count > 0 {
        announce(c, class, name, key, removed.left);
    }
}

pub fn reply_removed(c: &mut Call, class: u32, name: &str, key: &[u8], removed: Removed) -> Result {
    announce_removed(c, class, name, key, removed);
    c.out.integer(removed.count as i64);
    Ok(())
}

pub fn reply_replaced(c: &mut Call, class: u32, name: &str, key: &[u8], replaced: Replaced) -> Result {
    if replaced.len > 0 {
        c.changed(class, name, key);
    } else if replaced.existed {
        c.changed(event::GENERIC, "del", key);
    }
    c.out.integer(replaced.len as i64);
    Ok(())
}

pub fn reply_len(c: &mut Call, key: &[u8], kind: Kind) -> Result {
    collection::len(c.db, key, kind).map(|len| c.out.integer(len as i64))
}
