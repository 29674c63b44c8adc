//! The libraries of functions. Their sources are a note on the volume, each after its length as a u32 LE.
//!
//! A [`Shelf`] never changes once others can see it: a change stores a new one and puts it in its place. An interpreter
//! runs a library's code when it first needs one of its functions.

use super::interpreters::{Interpreter, with_interpreter};
use super::{Scripts, Supervision, log, split_shebang};
use crate::call::BUSY;
use crate::prelude::*;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::turn;
use pavo_lua::{Failure, Function, Host, Passing};
use pavo_resp::Protocol;
use pavo_store::limits::NOTE_MAX_BYTES;

pub const NOTE: &str = "functions";
const LOAD_TIMEOUT: Duration = Duration::from_millis(500);
/// For a library that has loaded in time before. A busier machine must not lose it.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(10);
const TIMED_OUT: &str = "ERR Error registering functions: ERR FUNCTION LOAD timeout";
/// What a function takes on a shelf besides its name and description.
const FUNCTION_BYTES: usize = 192;

pub struct Library {
    /// Starts the handles of its functions, so that a replacement can be loaded beside it.
    id: u64,
    name: String,
    pub code: Vec<u8>,
    pub functions: Vec<Function>,
}

fn prefix(id: u64) -> Vec<u8> {
    [&*Digits::new(id as i64), b" "].concat()
}

impl Library {
    pub fn handle(&self, function: &Function) -> Vec<u8> {
        [&*Digits::new(self.id as i64), b" ", function.name.as_bytes()].concat()
    }

    fn function_bytes(&self) -> usize {
        let text = |function: &Function| 2 * function.name.len() + function.description.as_ref().map_or(0, Vec::len);
        self.functions.iter().map(|function| FUNCTION_BYTES + text(function)).sum()
    }
}

#[derive(Clone, Default)]
pub struct Shelf {
    pub libraries: BTreeMap<String, Arc<Library>>,
    /// By name in lower case: each function's library, and its place there.
    pub functions: BTreeMap<Arc<[u8]>, (Arc<Library>, usize)>,
    note_bytes: usize,
    function_bytes: usize,
}

impl Shelf {
    pub fn find(&self, name: &[u8]) -> Option<(&Arc<Library>, &Function)> {
        let name = (name.len() <= pavo_lua::limits::FUNCTION_TEXT_MAX_BYTES).then(|| name.to_ascii_lowercase())?;
        self.functions.get(&*name).map(|(library, index)| (library, &library.functions[*index]))
    }

    fn insert(&mut self, library: &Arc<Library>) -> Result {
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
    pub(super) fn library_bytes(&self) -> usize {
        self.shelf.lock().as_ref().map_or(0, |shelf| shelf.note_bytes + shelf.function_bytes)
    }

    fn publish(&self, shelf: Shelf, spared: Option<&mut Interpreter>) {
        let shelf = Arc::new(shelf);
        let _old = self.shelf.lock().replace(shelf);
        self.retire(Passing::Parameters, spared);
    }
}

/// A library's code reaches no data, and does the same each time that it runs.
struct Loading {
    is_first: bool,
}

impl Host for Loading {
    fn command(&mut self, _: &mut dyn Iterator<Item = &[u8]>, _: Protocol) -> Option<&[u8]> {
        None
    }

    fn permits(&mut self, _: &mut dyn Iterator<Item = &[u8]>) -> Option<bool> {
        None
    }

    fn log(&mut self, level: u8, message: &[u8]) {
        if self.is_first {
            log(level, message);
        }
    }

    fn random_seed(&mut self) -> u64 {
        1
    }
}

fn name_of(code: &[u8]) -> Result<(String, &[u8])> {
    let (mut words, body) = split_shebang(code).ok_or("ERR Missing library metadata")?;
    let (engine, body) = words.next().zip(body).ok_or("ERR Invalid library metadata")?;
    let mut name = None;
    for word in words {
        let given = word.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        let (_, given) = given.ok_or_else(|| format!("ERR Invalid metadata value given: {}", lossy(word)))?;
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

fn too_large() -> Error {
    format!("ERR libraries may take {NOTE_MAX_BYTES} bytes in all").into()
}

pub fn stored_code(server: &crate::server::Shared) -> Result<Vec<Vec<u8>>> {
    let (note, mut libraries) = (server.store.note(NOTE).unwrap_or_default(), Vec::new());
    let mut rest = &note[..];
    while let Some((len, after)) = rest.split_first_chunk() {
        let code;
        (code, rest) =
            after.split_at_checked(u32::from_le_bytes(*len) as usize).ok_or(Error::damaged("the functions"))?;
        libraries.push(code.into());
    }
    Ok(libraries)
}

/// Runs libraries' code in one interpreter.
pub struct Loader<'l, 'a> {
    scripts: &'l Scripts,
    pub interpreter: &'l mut Interpreter,
    pub supervision: &'l Supervision<'a>,
    /// Whether what it adds comes from a client, and not from the volume or a primary, which are held to no limit.
    is_strict: bool,
    /// Whether what it adds comes from this replica's primary, and so is kept even if it does not load.
    keeps_all: bool,
}

impl Loader<'_, '_> {
    fn run(&mut self, id: u64, body: &[u8], is_first: bool) -> Result<Vec<Function>> {
        // Starting an interpreter is not the library's time.
        self.interpreter.lua.open(self.supervision)?;
        let timeout = if is_first { LOAD_TIMEOUT } else { RELOAD_TIMEOUT };
        let load = || self.interpreter.lua.load_library(&prefix(id), body, &mut Loading { is_first }, self.supervision);
        let loaded = self.supervision.within(timeout, load);
        if !self.interpreter.lua.is_usable() {
            self.interpreter.libraries.clear();
            self.interpreter.lua = self.scripts.new_lua();
        }
        loaded.map_err(|failure| if failure == Failure::Stopped { TIMED_OUT.into() } else { failure.into() })
    }

    /// Makes sure that the interpreter has the library's functions.
    pub fn need(&mut self, library: &Arc<Library>) -> Result {
        if !self.interpreter.libraries.contains_key(&library.id) {
            self.run(library.id, name_of(&library.code)?.1, false)?;
            self.interpreter.libraries.insert(library.id, library.clone());
        }
        Ok(())
    }

    /// Loads `code` onto `shelf`, and returns its name. After an error the shelf is good only for dropping.
    pub fn add(&mut self, shelf: &mut Shelf, code: &[u8], may_replace: bool) -> Result<String> {
        if code.len() > NOTE_MAX_BYTES {
            return Err(too_large());
        }
        let (name, body) = name_of(code)?;
        if shelf.remove(name.as_bytes()) && !may_replace {
            return Err(format!("ERR Library '{name}' already exists").into());
        }
        let id = self.scripts.loads.fetch_add(1, Relaxed);
        let functions = match self.run(id, body, self.is_strict) {
            Err(error) if self.keeps_all => {
                self.supervision.check()?;
                pavo_api::log!("the primary's library '{name}' does not load, and has no functions: {}", error.cause());
                Vec::new()
            }
            loaded => loaded?,
        };
        let library = Arc::new(Library { id, name: name.clone(), code: code.into(), functions });
        self.interpreter.libraries.insert(id, library.clone());
        if library.functions.is_empty() && !self.keeps_all {
            return Err("ERR No functions registered".into());
        }
        shelf.insert(&library)?;
        if shelf.note_bytes > NOTE_MAX_BYTES {
            return Err(too_large());
        } else if self.is_strict && shelf.function_bytes > limits::FUNCTIONS_MAX_BYTES {
            let most = limits::FUNCTIONS_MAX_BYTES;
            return Err(format!("ERR the functions' names and descriptions may take {most} bytes in all").into());
        }
        Ok(name)
    }

    /// One that no longer loads keeps its place with no functions, so that it stays stored until it is replaced or deleted.
    fn add_stored(&mut self, shelf: &mut Shelf, code: Vec<u8>) -> Result {
        let Err(error) = self.add(shelf, &code, false) else { return Ok(()) };
        self.supervision.check()?;
        let name = name_of(&code).map_or_else(|_| format!("unnamed_{}", shelf.libraries.len()), |(name, _)| name);
        pavo_api::log!("the stored library '{name}' does not load, and has no functions: {}", error.cause());
        let id = self.scripts.loads.fetch_add(1, Relaxed);
        shelf.insert(&Arc::new(Library { id, name, code, functions: Vec::new() }))
    }

    fn forget_all_but(&mut self, shelf: &Shelf) {
        let Interpreter { lua, libraries, .. } = &mut *self.interpreter;
        libraries.retain(|&id, library| {
            let is_there = shelf.libraries.get(&library.name).is_some_and(|there| there.id == id);
            if !is_there {
                lua.forget_library(&prefix(id), &library.functions, self.supervision);
            }
            is_there
        });
    }

    /// The first use after a start reads it from the volume. Of several that do so at once, one is kept.
    fn shelf(&mut self, c: &Call) -> Result<Arc<Shelf>> {
        if let Some(shelf) = self.scripts.shelf.lock().clone() {
            return Ok(shelf);
        }
        let mut stored = Shelf::default();
        let loaded = stored_code(c.server)?.into_iter().try_for_each(|code| self.add_stored(&mut stored, code));
        let stored = loaded.map(|()| Arc::new(stored));
        let shelf = stored.map(|stored| self.scripts.shelf.lock().get_or_insert_with(|| stored.clone()).clone());
        self.forget_all_but(shelf.as_deref().unwrap_or(&Shelf::default()));
        shelf
    }
}

/// The interpreter is lent before the shelf is read, so one that loads from an old shelf is of an old generation.
pub fn with_shelf<'a, T>(
    c: &mut Call<'a>,
    body: impl FnOnce(&mut Call<'a>, &mut Loader<'_, 'a>, Arc<Shelf>) -> Result<T>,
) -> Result<T> {
    with_interpreter(c, Passing::Parameters, |c, interpreter, supervision| {
        let mut loader =
            Loader { scripts: &c.server.scripts, interpreter, supervision, is_strict: false, keeps_all: false };
        let shelf = loader.shelf(c)?;
        body(c, &mut loader, shelf)
    })
}

/// It is held until the batch commits, so that replicas hear of changes in the order in which they were made.
fn lock(c: &Call) -> Result {
    if c.locks.is_none_or(|locks| locks.add_libraries(c.client.is_internal)) { Ok(()) } else { Err(BUSY) }
}

/// Lets `edit` change a copy of the shelf, and stores and adopts it if that succeeds.
pub fn change<T>(c: &mut Call, edit: impl FnOnce(&mut Loader, &mut Shelf) -> Result<T>) -> Result<T> {
    lock(c)?;
    with_interpreter(c, Passing::Parameters, |c, interpreter, supervision| {
        supervision.running.is_change.store(true, Relaxed);
        let loader =
            &mut Loader { scripts: &c.server.scripts, interpreter, supervision, is_strict: false, keeps_all: false };
        let old = loader.shelf(c)?;
        let mut shelf = Shelf::clone(&old);
        loader.is_strict = !c.client.follows_primary;
        loader.keeps_all = c.client.follows_primary && c.server.replication.is_replica();
        let result = edit(loader, &mut shelf).and_then(|result| {
            let framed =
                |library: &Arc<Library>| [&(library.code.len() as u32).to_le_bytes()[..], &library.code].concat();
            let note: Vec<u8> = shelf.libraries.values().flat_map(framed).collect();
            if c.server.store.note(NOTE).unwrap_or_default() != note {
                c.server.store.set_note(NOTE, Some(&note))?;
            }
            Ok(result)
        });
        loader.forget_all_but(if result.is_ok() { &shelf } else { &old });
        if result.is_ok() {
            c.server.scripts.publish(shelf, Some(loader.interpreter));
        }
        result
    })
}

/// It works even if what is stored does not load.
pub fn delete_all(c: &Call) -> Result {
    lock(c)?;
    if c.server.store.note(NOTE).is_some() {
        c.server.store.set_note(NOTE, None)?;
    }
    c.server.scripts.publish(Shelf::default(), None);
    Ok(())
}
