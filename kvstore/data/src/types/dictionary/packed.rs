//! Pairs side by side in a metadata record, oldest first.
//!
//! ```text
//! length, name | length, value | only if the hash has a due time: the deadline, or 0
//! ```

use super::Field;
use crate::codec::fields::{Fields, put_bytes, put_number};
use alloc::vec::Vec;
use core::ops::Range;

/// Each with where it is.
#[inline]
pub fn pairs(packed: &[u8], has_deadlines: bool) -> impl Iterator<Item = (Range<usize>, Field<'_>)> {
    let mut fields = Fields(packed);
    core::iter::from_fn(move || {
        let start = packed.len() - Some(fields.0.len()).filter(|&left| left > 0)?;
        let (name, value) = (fields.bytes().ok()?, fields.bytes().ok()?);
        let deadline = if has_deadlines { Some(fields.number().ok()? as i64).filter(|&at| at != 0) } else { None };
        Some((start..packed.len() - fields.0.len(), Field { name, value, deadline }))
    })
}

pub fn append(packed: &mut Vec<u8>, field: &Field, has_deadlines: bool) {
    packed.reserve(field.name.len() + field.value.len() + 12);
    put_bytes(packed, field.name);
    put_bytes(packed, field.value);
    if has_deadlines {
        put_number(packed, field.deadline.unwrap_or(0) as u64);
    }
}
