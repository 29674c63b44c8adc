//! The sources of the function libraries. They are a note on the volume, each after its length as a u32 LE, and so are no
//! part of a batch or a snapshot.

use crate::error::{Error, Result};
use alloc::vec::Vec;
use pavo_store::Store;

pub const NOTE: &str = "functions";

pub fn load(store: &Store) -> Result<Vec<Vec<u8>>> {
    let (note, mut libraries) = (store.note(NOTE).unwrap_or_default(), Vec::new());
    let mut rest = &note[..];
    while let Some((len, after)) = rest.split_first_chunk() {
        let code;
        (code, rest) =
            after.split_at_checked(u32::from_le_bytes(*len) as usize).ok_or(Error::damaged("the functions"))?;
        libraries.push(code.into());
    }
    Ok(libraries)
}

pub fn save<'c>(store: &Store, libraries: impl Iterator<Item = &'c [u8]>) -> Result {
    let note: Vec<u8> = libraries.flat_map(|code| [&(code.len() as u32).to_le_bytes()[..], code].concat()).collect();
    if store.note(NOTE).unwrap_or_default() != note {
        store.set_note(NOTE, Some(&note))?;
    }
    Ok(())
}
