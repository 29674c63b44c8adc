//! Loads and changes the libraries of functions.
//!
//! A change stores a new set of them and puts it in the old one's place. An interpreter runs a library's code when it
//! first needs one of its functions.

use super::{Supervision, log, refusal, with_interpreter};
use crate::clients::Client;
use crate::execute::{BUSY, Batch, Env, Shared, unlocked};
use crate::interpreters::{Interpreter, Libraries, Library, Scripts, handle_prefix, name_of};
use crate::locks::Mode;
use crate::prelude::*;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_data::db::libraries as stored;
use pavo_lua::{Failure, Function, Host, Passing};
use pavo_resp::Protocol;
use pavo_store::limits::NOTE_MAX_BYTES;

const LOAD_TIMEOUT: Duration = Duration::from_millis(500);
/// For a library that has loaded in time before. A busier machine must not lose it.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(10);
const TIMED_OUT: &str = "ERR Error registering functions: ERR FUNCTION LOAD timeout";
/// A library's code reaches no data, and does the same each time that it runs.
pub struct Loading {
    pub is_first: bool,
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

pub fn too_large() -> Error {
    format!("ERR libraries may take {NOTE_MAX_BYTES} bytes in all").into()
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
        self.interpreter.lua.open(self.supervision).map_err(refusal)?;
        let timeout = if is_first { LOAD_TIMEOUT } else { RELOAD_TIMEOUT };
        let load =
            || self.interpreter.lua.load_library(&handle_prefix(id), body, &mut Loading { is_first }, self.supervision);
        let loaded = self.supervision.within(timeout, load);
        if !self.interpreter.lua.is_usable() {
            self.interpreter.libraries.clear();
            self.interpreter.lua = self.scripts.new_lua();
        }
        loaded.map_err(|failure| if failure == Failure::Stopped { TIMED_OUT.into() } else { refusal(failure) })
    }

    /// Makes sure that the interpreter has the library's functions.
    pub fn need(&mut self, library: &Arc<Library>) -> Result {
        if !self.interpreter.libraries.contains_key(&library.id) {
            self.run(library.id, name_of(&library.code)?.1, false)?;
            self.interpreter.libraries.insert(library.id, library.clone());
        }
        Ok(())
    }

    /// Loads `code` into `set`, and returns its name. After an error the set is good only for dropping.
    pub fn add(&mut self, set: &mut Libraries, code: &[u8], may_replace: bool) -> Result<String> {
        if code.len() > NOTE_MAX_BYTES {
            return Err(too_large());
        }
        let (name, body) = name_of(code)?;
        if set.remove(name.as_bytes()) && !may_replace {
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
        set.insert(&library)?;
        if set.note_bytes > NOTE_MAX_BYTES {
            return Err(too_large());
        } else if self.is_strict && set.function_bytes > limits::FUNCTIONS_MAX_BYTES {
            let most = limits::FUNCTIONS_MAX_BYTES;
            return Err(format!("ERR the functions' names and descriptions may take {most} bytes in all").into());
        }
        Ok(name)
    }

    /// One that no longer loads keeps its place with no functions, so that it stays stored until it is replaced or deleted.
    fn add_stored(&mut self, set: &mut Libraries, code: Vec<u8>) -> Result {
        let Err(error) = self.add(set, &code, false) else { return Ok(()) };
        self.supervision.check()?;
        let name = name_of(&code).map_or_else(|_| format!("unnamed_{}", set.libraries.len()), |(name, _)| name);
        pavo_api::log!("the stored library '{name}' does not load, and has no functions: {}", error.cause());
        let id = self.scripts.loads.fetch_add(1, Relaxed);
        set.insert(&Arc::new(Library { id, name, code, functions: Vec::new() }))
    }

    fn forget_all_but(&mut self, set: &Libraries) {
        let Interpreter { lua, libraries, .. } = &mut *self.interpreter;
        libraries.retain(|&id, library| {
            let is_there = set.libraries.get(&library.name).is_some_and(|there| there.id == id);
            if !is_there {
                lua.forget_library(&handle_prefix(id), &library.functions, self.supervision);
            }
            is_there
        });
    }

    /// The first use after a start reads it from the volume. Of several that do so at once, one is kept.
    fn current(&mut self, c: &Batch) -> Result<Arc<Libraries>> {
        if let Some(set) = self.scripts.libraries.lock().clone() {
            return Ok(set);
        }
        let mut loaded = Libraries::default();
        let result = stored::load(&c.server.store)?.into_iter().try_for_each(|code| self.add_stored(&mut loaded, code));
        let loaded = result.map(|()| Arc::new(loaded));
        let set = loaded.map(|loaded| self.scripts.libraries.lock().get_or_insert_with(|| loaded.clone()).clone());
        self.forget_all_but(set.as_deref().unwrap_or(&Libraries::default()));
        set
    }
}

/// The interpreter is lent before the set is read, so one that loads from an old set is of an old generation.
pub fn with_libraries<'a, T>(
    c: &mut Batch<'a>,
    body: impl FnOnce(&mut Batch<'a>, &mut Loader<'_, 'a>, Arc<Libraries>) -> Result<T>,
) -> Result<T> {
    with_interpreter(c, Passing::Parameters, |c, interpreter, supervision| {
        let mut loader =
            Loader { scripts: &c.server.scripts, interpreter, supervision, is_strict: false, keeps_all: false };
        let set = loader.current(c)?;
        body(c, &mut loader, set)
    })
}

/// It is held until the batch commits, so that replicas hear of changes in the order in which they were made.
fn lock(c: &Batch) -> Result {
    if c.locks.is_none_or(|locks| locks.add_libraries(c.client.is_internal)) { Ok(()) } else { Err(BUSY) }
}

/// Lets `edit` change a copy of the set, and stores and adopts it if that succeeds.
pub fn change<T>(c: &mut Batch, edit: impl FnOnce(&mut Loader, &mut Libraries) -> Result<T>) -> Result<T> {
    lock(c)?;
    with_interpreter(c, Passing::Parameters, |c, interpreter, supervision| {
        supervision.running.is_change.store(true, Relaxed);
        let loader =
            &mut Loader { scripts: &c.server.scripts, interpreter, supervision, is_strict: false, keeps_all: false };
        let old = loader.current(c)?;
        let mut set = Libraries::clone(&old);
        loader.is_strict = !c.client.follows_primary;
        loader.keeps_all = c.client.follows_primary && c.server.replication.is_replica();
        let result = edit(loader, &mut set).and_then(|result| {
            stored::save(&c.server.store, set.libraries.values().map(|library| &library.code[..]))?;
            Ok(result)
        });
        loader.forget_all_but(if result.is_ok() { &set } else { &old });
        if result.is_ok() {
            c.server.scripts.publish(set, Some(loader.interpreter));
        }
        result
    })
}

/// It works even if what is stored does not load.
pub fn delete_all(c: &Batch) -> Result {
    lock(c)?;
    if c.server.store.note(stored::NOTE).is_some() {
        c.server.store.set_note(stored::NOTE, None)?;
    }
    c.server.scripts.publish(Libraries::default(), None);
    Ok(())
}

/// Puts these libraries in place of all, and tells no replica. The caller holds the global lock alone.
pub fn replace_all(server: &Arc<Shared>, libraries: &[Vec<u8>]) -> Result {
    let mut client = Client { follows_primary: true, is_quiet: true, ..server.internal_client() };
    let mut out = Reply::new(client.peer.clone());
    unlocked(&mut Env { server, client: &mut client, out: &mut out }, Mode::Alone, |c| {
        change(c, |loader, set| {
            *set = Libraries::default();
            libraries.iter().try_for_each(|code| loader.add(set, code, false).map(drop))
        })
    })
}
