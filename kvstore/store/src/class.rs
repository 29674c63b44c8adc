//! The kinds of block, and how long each stays cached unless the operator says otherwise.

use alloc::format;
use alloc::string::String;
use pavo_api::Class;
use pavo_api::volume::Priority;

/// A level is the runs of about one size. They are numbered from 1, the smallest.
pub const LEVELS: usize = 6;

pub(crate) const SUPERBLOCK: Class = Class(1);
pub const META: Class = Class(2);
pub const LOG: Class = Class(3);
/// Keys too long for a node.
pub const LONG_KEY: Class = Class(4);
pub(crate) const WITNESS: Class = Class(5);

pub const fn index(level: usize) -> Class {
    Class(0x10 + level as u8)
}

pub const fn leaf(level: usize) -> Class {
    Class(0x20 + level as u8)
}

pub(crate) const fn node(level: usize, height: u8) -> Class {
    if height == 0 { leaf(level) } else { index(level) }
}

/// A run grows and shrinks, so its nodes may be of several levels.
pub(crate) fn are_alike(one: Class, other: Class) -> bool {
    one == other || one.0 >= 0x10 && one.0 >> 4 == other.0 >> 4
}

pub fn all() -> impl Iterator<Item = Class> {
    (1..=LEVELS).map(index).chain((1..=LEVELS).map(leaf)).chain([LONG_KEY, LOG, META])
}

pub fn name(class: Class) -> String {
    match class {
        META => "meta".into(),
        LOG => "log".into(),
        LONG_KEY => "long-keys".into(),
        Class(n @ 0x11..=0x1f) => format!("index-{}", n - 0x10),
        Class(n @ 0x21..=0x2f) => format!("leaf-{}", n - 0x20),
        Class(n) => format!("class-{n}"),
    }
}

/// Index nodes stay longest, then leaves, then the log; and a small level longer than a large one.
pub fn default_priority(class: Class) -> Priority {
    Priority(match class {
        Class(n @ 0x11..=0x1f) => n - 0x10,
        Class(n @ 0x21..=0x2f) => 100 + n - 0x20,
        LONG_KEY => 150,
        LOG => 200,
        _ => 255,
    })
}
