//! Checks the libraries of a dump, for an import that has no server.

use super::libraries::{Loading, too_large};
use super::refusal;
use crate::interpreters::{Libraries, Library, handle_prefix, name_of};
use crate::prelude::*;
use alloc::sync::Arc;
use core::time::Duration;
use pavo_api::{Instant, runtime};
use pavo_lua::{Failure, Lua, Supervisor};
use pavo_store::limits::NOTE_MAX_BYTES;

const LOAD_TIMEOUT: Duration = Duration::from_secs(10);

struct Until(Instant);

impl Supervisor for Until {
    fn keep_running(&self) -> bool {
        runtime().now() < self.0
    }

    fn allow(&self, _: usize) -> Option<usize> {
        Some(usize::MAX)
    }
}

pub fn load(code: &[u8]) -> Result<Library> {
    if code.len() > NOTE_MAX_BYTES {
        return Err(too_large());
    }
    let (name, body) = name_of(code)?;
    let mut lua = Lua::new(runtime().stats().memory_bytes as usize / limits::SCRIPT_MEMORY_DIVISOR);
    let (loading, until) = (&mut Loading { is_first: false }, &Until(runtime().now() + LOAD_TIMEOUT));
    match lua.load_library(&handle_prefix(0), body, loading, until) {
        Ok(functions) if functions.is_empty() => Err("ERR No functions registered".into()),
        Ok(functions) => Ok(Library { id: 0, name, code: code.into(), functions }),
        Err(Failure::Stopped) => Err(format!("ERR the library '{name}' takes too long to load").into()),
        Err(failure) => Err(refusal(failure)),
    }
}

/// Adds libraries to those that are stored, replacing any of the same name. Each new one must load, and bring no
/// function that another has. One that is stored stays whether or not it loads.
pub fn merge_libraries(stored: Vec<Vec<u8>>, new: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
    if new.is_empty() {
        return Ok(stored);
    }
    let mut all = Libraries::default();
    for code in stored {
        if load(&code).and_then(|library| all.insert(&Arc::new(library))).is_err() {
            let name = name_of(&code).map_or_else(|_| format!("unnamed_{}", all.libraries.len()), |(name, _)| name);
            all.insert(&Arc::new(Library { id: 0, name, code, functions: Vec::new() }))?;
        }
    }
    for code in new {
        let library = load(&code)?;
        all.remove(library.name.as_bytes());
        all.insert(&Arc::new(library))?;
    }
    if all.note_bytes > NOTE_MAX_BYTES {
        return Err(too_large());
    }
    Ok(all.libraries.values().map(|library| library.code.clone()).collect())
}
