//! The interpreters that are kept between commands. Each running script has one to itself.
//!
//! An interpreter is only a cache of compiled code, so any may be dropped. With the scripts' sources and the libraries,
//! they stay within [`limits::SCRIPTS_KEPT_DIVISOR`]. One that is lent out goes on counting with the size that it had.

use super::cache::Sha;
use super::{Library, Scripts};
use crate::prelude::*;
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use pavo_lua::{Failure, Lua, Passing, Supervisor};

pub struct Interpreter {
    pub lua: Lua,
    /// The libraries whose code it has run, by their ids.
    pub libraries: BTreeMap<u64, Arc<Library>>,
    /// `EVAL` and `FCALL` have interpreters of their own.
    passing: Passing,
    generation: u64,
    pub kept_bytes: usize,
    /// Some of the scripts that it has compiled, which spares asking Lua.
    compiled: [Option<Sha>; 8],
}

impl Interpreter {
    pub fn compile(
        &mut self,
        sha: &Sha,
        source: &[u8],
        supervisor: &dyn Supervisor,
    ) -> core::result::Result<(), Failure> {
        let slot = &mut self.compiled[usize::from(sha[0]) % self.compiled.len()];
        if slot.as_ref() != Some(sha) {
            self.lua.compile(sha, source, supervisor)?;
            *slot = Some(*sha);
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Kept {
    /// The last to be used is at the back, and is the next to be lent.
    idle: VecDeque<Box<Interpreter>>,
    pub bytes: usize,
    /// For each [`Passing`]. An interpreter of an earlier one is not taken back.
    generations: [u64; 2],
}

impl Kept {
    pub fn remove(&mut self, index: usize) -> Option<Box<Interpreter>> {
        self.idle.remove(index).inspect(|interpreter| self.bytes -= interpreter.kept_bytes)
    }
}

impl Scripts {
    pub fn new_lua(&self) -> Lua {
        Lua::new(self.part(limits::SCRIPT_MEMORY_DIVISOR))
    }

    pub fn lend(&self, passing: Passing) -> Box<Interpreter> {
        let mut kept = self.kept.lock();
        let last = kept.idle.iter().rposition(|idle| idle.passing == passing).and_then(|index| kept.idle.remove(index));
        let generation = kept.generations[passing as usize];
        drop(kept);
        last.unwrap_or_else(|| {
            let lua = self.new_lua();
            Box::new(Interpreter {
                lua,
                libraries: BTreeMap::new(),
                passing,
                generation,
                kept_bytes: 0,
                compiled: [None; _],
            })
        })
    }

    /// Drops it, or others that have been idle for longer, if they do not all fit.
    pub fn take_back(&self, mut interpreter: Box<Interpreter>) {
        let sources = self.cache.lock().bytes();
        let room = self.part(limits::SCRIPTS_KEPT_DIVISOR).saturating_sub(sources + self.library_bytes());
        // That of `EVAL` gathers every script that it has compiled, and must not crowd out the libraries.
        let most = if interpreter.passing == Passing::Globals { room / 2 } else { room };
        let bytes = interpreter.lua.held_bytes();
        let mut kept = self.kept.lock();
        kept.bytes -= core::mem::replace(&mut interpreter.kept_bytes, bytes);
        let is_wanted = interpreter.lua.is_usable()
            && interpreter.generation == kept.generations[interpreter.passing as usize]
            && bytes <= most;
        let mut unwanted = Some(interpreter);
        if is_wanted {
            kept.bytes += bytes;
            kept.idle.extend(unwanted.take());
        }
        loop {
            let oldest = if kept.bytes > room { kept.remove(0) } else { None };
            drop(kept);
            if oldest.is_none() {
                return;
            }
            drop(oldest);
            kept = self.kept.lock();
        }
    }

    /// Drops every interpreter of a kind but `spared`: the idle ones now, and the others when they come back.
    pub fn retire(&self, passing: Passing, spared: Option<&mut Interpreter>) {
        let mut kept = self.kept.lock();
        kept.generations[passing as usize] += 1;
        let generation = kept.generations[passing as usize];
        spared.into_iter().for_each(|spared| spared.generation = generation);
        let is_old = |idle: &Interpreter| idle.passing == passing && idle.generation < generation;
        while let Some(old) = kept.idle.iter().position(|idle| is_old(idle)).and_then(|index| kept.remove(index)) {
            drop(kept);
            drop(old);
            kept = self.kept.lock();
        }
    }
}
