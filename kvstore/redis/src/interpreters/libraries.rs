//! The libraries of functions that are loaded. A set of them never changes once others can see it.

use super::{Interpreter, Scripts};
use crate::prelude::*;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use pavo_api::turn;
use pavo_lua::{Function, Passing};
use pavo_store::limits::NOTE_MAX_BYTES;

/// What a function takes in memory besides its name and description.
const FUNCTION_BYTES: usize = 192;

pub struct Library {
    /// Starts the handles of its functions, so that a replacement can be loaded beside it.
    pub id: u64,
    pub name: String,
    pub code: Vec<u8>,
    pub functions: Vec<Function>,
}

pub fn handle_prefix(id: u64) -> Vec<u8> {
    [&*Digits::new(id as i64), b" "].concat()
}

impl Library {
    pub fn handle(&self, function: &Function) -> Vec<u8> {
        [&*Digits::new(self.id as i64), b" ", function.name.as_bytes()].concat()
    }

    pub fn function_bytes(&self) -> usize {
        let text = |function: &Function| 2 * function.name.len() + function.description.as_ref().map_or(0, Vec::len);
        self.functions.iter().map(|function| FUNCTION_BYTES + text(function)).sum()
    }
}

#[derive(Clone, Default)]
pub struct Libraries {
    pub libraries: BTreeMap<String, Arc<Library>>,
    /// By name in lower case: each function's library, and its place there.
    pub functions: BTreeMap<Arc<[u8]>, (Arc<Library>, usize)>,
    pub note_bytes: usize,
    pub function_bytes: usize,
}

impl Libraries {
    pub fn find(&self, name: &[u8]) -> Option<(&Arc<Library>, &Function)> {
        let name = (name.len() <= pavo_lua::limits::FUNCTION_TEXT_MAX_BYTES).then(|| name.to_ascii_lowercase())?;
        self.functions.get(&*name).map(|(library, index)| (library, &library.functions[*index]))
    }

    pub fn insert(&mut self, library: &Arc<Library>) -> Result {
        let mut functions = library.functions.iter().inspect(|_| turn::step());
        if let Some(function) = functions.find(|function| self.find(function.name.as_bytes()).is_some()) {
            return Err(format!("ERR Function {} already exists", function.name).into());
        }
        for (index, function) in library.functions.iter().enumerate() {
            turn::step();
            self.functions.insert(function.name.as_bytes().to_ascii_lowercase().into(), (library.clone(), index));
        }
        self.note_bytes += size_of::<u32>() + library.code.len();
        self.function_bytes += library.function_bytes();
        self.libraries.insert(library.name.clone(), library.clone());
        Ok(())
    }

    /// Says whether it was there.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let name = Some(name).filter(|name| name.len() <= NOTE_MAX_BYTES).and_then(|name| str::from_utf8(name).ok());
        let Some(library) = name.and_then(|name| self.libraries.remove(name)) else { return false };
        for function in &library.functions {
            turn::step();
            self.functions.remove(&*function.name.as_bytes().to_ascii_lowercase());
        }
        self.note_bytes -= size_of::<u32>() + library.code.len();
        self.function_bytes -= library.function_bytes();
        true
    }
}

impl Scripts {
    pub fn library_bytes(&self) -> usize {
        self.libraries.lock().as_ref().map_or(0, |set| set.note_bytes + set.function_bytes)
    }

    pub fn publish(&self, set: Libraries, spared: Option<&mut Interpreter>) {
        let set = Arc::new(set);
        let _old = self.libraries.lock().replace(set);
        self.retire(Passing::Parameters, spared);
    }
}

/// A first line that is longer counts as having no end.
const SHEBANG_MAX_BYTES: usize = pavo_store::limits::NOTE_MAX_BYTES;

/// The words of a first line that starts with `#!`, and the rest, which keeps the line's end so that lines count right.
pub fn split_shebang(source: &[u8]) -> Option<(impl Iterator<Item = &[u8]>, Option<&[u8]>)> {
    let rest = source.strip_prefix(b"#!")?;
    let end = rest.iter().take(SHEBANG_MAX_BYTES).position(|&byte| byte == b'\n');
    let mut words = rest[..end.unwrap_or(rest.len().min(SHEBANG_MAX_BYTES))].split(u8::is_ascii_whitespace);
    let words = words.next().into_iter().chain(words.filter(|word| !word.is_empty()));
    Some((words, end.map(|end| &rest[end..])))
}

pub fn name_of(code: &[u8]) -> Result<(String, &[u8])> {
    let (mut words, body) = split_shebang(code).ok_or("ERR Missing library metadata")?;
    let (engine, body) = words.next().zip(body).ok_or("ERR Invalid library metadata")?;
    let mut name = None;
    for word in words {
        let given = word.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        let (_, given) = given.ok_or_else(|| format!("ERR Invalid metadata value given: {}", lossy(word)))?;
        let given = match given {
            [b'"', quoted @ .., b'"'] | [b'\'', quoted @ .., b'\''] => quoted,
            _ => given,
        };
        if name.replace(given).is_some() {
            return Err("ERR Invalid metadata value, name argument was given multiple times".into());
        }
    }
    let name = name.ok_or("ERR Library name was not given")?;
    if name.is_empty() || !name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') {
        return Err("ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long".into());
    }
    if !engine.eq_ignore_ascii_case(b"lua") {
        return Err(format!("ERR Engine '{}' not found", lossy(engine)).into());
    }
    Ok((String::from_utf8_lossy(name).into(), body))
}
