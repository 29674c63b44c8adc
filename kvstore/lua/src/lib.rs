//! Lua 5.1 in a sandbox, with the libraries that Redis scripts expect.
//!
//! Scripts run in ring 0, so a script cannot load bytecode, reach a file, change a shared table, run a finalizer, or
//! use more than its share of memory or stack. Whatever it does, it takes turns with other fibers, and its
//! [`Supervisor`] can stop it: see `steps`.
//!
//! Lua reports errors with `longjmp`, and a script is stopped in the same way. So no function here that has a `Stack`
//! holds a value with a destructor while it uses that. What must be allocated lives in the `Context`, or outside
//! `Lua::protected`.

#![no_std]

extern crate alloc;

mod base;
mod bit;
mod context;
mod convert;
mod ffi;
mod heap;
mod hooks;
mod json;
mod library;
pub mod limits;
mod msgpack;
mod packing;
mod redis;
mod stack;
mod steps;
mod text;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use context::Context;
use core::ffi::{CStr, c_int};
use core::ptr::NonNull;
use pavo_resp::{Protocol, Reply};
use stack::{PIECE_BYTES, REGISTRY, Stack, Type};

pub use redis::FLAGS;

const SCRIPT_CHUNK: &CStr = c"@user_script";
const LIBRARY_CHUNK: &CStr = c"@user_function";

/// What a script can reach.
pub trait Host {
    /// Runs a command, and returns its encoded reply. `None` stops the script.
    fn command(&mut self, words: &mut dyn Iterator<Item = &[u8]>, protocol: Protocol) -> Option<&[u8]>;

    /// Whether the user may run a command, or `None` if there is no such command.
    fn permits(&mut self, words: &mut dyn Iterator<Item = &[u8]>) -> Option<bool>;

    fn log(&mut self, level: u8, message: &[u8]);

    /// For `math.random`, in a script that chooses none.
    fn random_seed(&mut self) -> u64;
}

/// Decides how long an interpreter runs and how much it holds. Both methods may switch fibers.
pub trait Supervisor {
    /// Called every thousand steps or so, and before each command. `false` stops the script.
    fn keep_running(&self) -> bool;

    /// Called before the interpreter comes to hold `bytes` in all. Returns how much it may hold without asking again,
    /// or `None` if it may not.
    fn allow(&self, bytes: usize) -> Option<usize>;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The text of an error reply, starting with its code.
    Error(String),
    /// The host or the supervisor stopped it.
    Stopped,
}

/// A function that a library registered.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: Vec<String>,
}

/// How a script gets its keys and arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passing {
    Globals,
    Parameters,
}

pub struct Invocation<'a, 'w> {
    /// What the script was compiled or registered as.
    pub handle: &'a [u8],
    /// What errors call it.
    pub name: &'a str,
    pub passing: Passing,
    /// The keys, and then the other arguments.
    pub words: &'a mut dyn ExactSizeIterator<Item = &'w [u8]>,
    pub keys: usize,
}

fn sha1_hex_paced(bytes: &[u8], pace: impl Fn(usize)) -> [u8; 40] {
    let mut sha1 = sha1_smol::Sha1::new();
    for piece in bytes.chunks(PIECE_BYTES) {
        pace(piece.len());
        sha1.update(piece);
    }
    let digest = sha1.digest().bytes();
    core::array::from_fn(|at| b"0123456789abcdef"[usize::from(digest[at / 2] >> (4 - at % 2 * 4) & 15)])
}

/// It may switch fibers.
pub fn sha1_hex(bytes: &[u8]) -> [u8; 40] {
    sha1_hex_paced(bytes, |bytes| pavo_api::turn::spend(8 * bytes))
}

#[derive(Clone, Copy)]
enum Phase {
    New,
    Open(ffi::State),
    /// It was left at a step, or could not be opened.
    Broken,
}

/// An interpreter. Dropping it may switch fibers.
pub struct Lua {
    phase: Phase,
    context: NonNull<Context>,
}

// SAFETY: between two uses a Lua state refers to no thread's storage, and every use of it takes `&mut self`.
unsafe impl Send for Lua {}

fn out_of_memory() -> Failure {
    Failure::Error("ERR the script needs more memory than scripts may use".into())
}

/// Runs `body` where a Lua error is caught, and leaves the error on the stack.
///
/// # Safety
/// The state must be live and idle, and its context entered.
unsafe fn catch(state: ffi::State, mut body: &mut dyn FnMut(Stack)) -> c_int {
    unsafe extern "C-unwind" fn enter(state: ffi::State) -> c_int {
        // SAFETY: Lua calls this with the pointer to `body`, which `catch` does not touch meanwhile.
        unsafe {
            let body = &mut *ffi::lua_touserdata(state, 1).cast::<&mut dyn FnMut(Stack)>();
            stack::as_function(state, |s| {
                s.set_top(0);
                // The last script may have changed these.
                s.collector(ffi::GC_SET_PAUSE, 200);
                s.collector(ffi::GC_SET_STEP_MULTIPLIER, 200);
                body(s);
                0
            })
        }
    }
    // SAFETY: the caller promises the state, and `enter` gets the argument that it expects.
    unsafe { ffi::lua_cpcall(state, enter, (&raw mut body).cast()) }
}

/// Takes the error that [`catch`] left.
///
/// # Safety
/// The state must be live and idle.
unsafe fn take_error(state: ffi::State, status: c_int) -> Failure {
    let mut len = 0;
    // SAFETY: there is a value on the stack. If it is a string, Lua gives its bytes, which are copied before it goes.
    unsafe {
        let failure = if status == ffi::ERROR_MEMORY {
            out_of_memory()
        } else if ffi::lua_type(state, -1) == ffi::TYPE_STRING {
            let start = ffi::lua_tolstring(state, -1, &raw mut len);
            let text = core::slice::from_raw_parts(start, len.min(limits::ERROR_MAX_BYTES));
            Failure::Error(String::from_utf8_lossy(text).into())
        } else {
            Failure::Error("ERR unknown error".into())
        };
        ffi::lua_settop(state, 0);
        failure
    }
}

impl Lua {
    /// It takes next to no memory until it is first used.
    pub fn new(memory_max_bytes: usize) -> Self {
        Self { phase: Phase::New, context: NonNull::from(Box::leak(Box::new(Context::new(memory_max_bytes)))) }
    }

    fn context(&self) -> &Context {
        // SAFETY: it lives as long as `self`, and is only ever shared.
        unsafe { self.context.as_ref() }
    }

    pub fn held_bytes(&self) -> usize {
        self.context().held_bytes()
    }

    /// Whether it can run anything more. One that was stopped may not.
    pub fn is_usable(&self) -> bool {
        !matches!(self.phase, Phase::Broken)
    }

    /// Runs `body` where a Lua error is caught, and where it can be stopped. Opens the state first if need be.
    fn protected(
        &mut self,
        supervisor: &dyn Supervisor,
        host: Option<&mut dyn Host>,
        body: &mut dyn FnMut(Stack),
    ) -> Result<(), Failure> {
        // It stays broken if it is left, or if a simulated power cut unwinds this.
        let (mut phase, mut status) = (core::mem::replace(&mut self.phase, Phase::Broken), ffi::ERROR_MEMORY);
        let context = self.context();
        // SAFETY: `leave` follows before the borrows end. The context outlives the state, which is used only while it
        // is whole. The crate's rule about destructors holds for the closure and for every `body`.
        let has_ended = unsafe {
            context.enter(supervisor, host);
            steps::run(context, &mut || {
                if let Phase::New = phase {
                    let state = ffi::lua_newstate(context::allocate, self.context.as_ptr().cast());
                    phase =
                        state.filter(|&state| catch(state, &mut base::open) == 0).map_or(Phase::Broken, Phase::Open);
                }
                if let Phase::Open(state) = phase {
                    status = catch(state, body);
                }
            })
        };
        let was_stopped = context.leave();
        if !has_ended {
            return Err(Failure::Stopped);
        }
        self.phase = phase;
        let Phase::Open(state) = phase else { return Err(out_of_memory()) };
        // SAFETY: the state is whole, and has just been left.
        let failure = (status != 0).then(|| unsafe { take_error(state, status) });
        if was_stopped { Err(Failure::Stopped) } else { failure.map_or(Ok(()), Err) }
    }

    /// Does now what the first use would otherwise do.
    pub fn open(&mut self, supervisor: &dyn Supervisor) -> Result<(), Failure> {
        self.protected(supervisor, None, &mut |_| {})
    }

    /// Collects garbage if there may be much.
    pub fn tidy(&mut self, supervisor: &dyn Supervisor) {
        if self.is_usable() && self.context().has_grown() {
            // If it fails, the garbage only stays.
            let _ = self.protected(supervisor, None, &mut |s| s.collector(ffi::GC_COLLECT, 0));
            self.context().collected();
        }
    }

    /// Compiles a script, to be run as `handle`, unless it has that already.
    pub fn compile(&mut self, handle: &[u8], source: &[u8], supervisor: &dyn Supervisor) -> Result<(), Failure> {
        self.protected(supervisor, None, &mut |s| {
            s.push_bytes(handle);
            s.push_copy(1);
            s.raw_get(REGISTRY);
            if s.kind(2) == Type::Function {
                return;
            }
            s.pop(1);
            if !s.load(source, SCRIPT_CHUNK) {
                s.raise_after(b"ERR Error compiling script (new function): ");
            }
            s.raw_set(REGISTRY);
        })
    }

    /// Runs a library's code. Each function that it registers gets the handle `prefix` + its name.
    pub fn load_library(
        &mut self,
        prefix: &[u8],
        source: &[u8],
        host: &mut dyn Host,
        supervisor: &dyn Supervisor,
    ) -> Result<Vec<Function>, Failure> {
        *self.context().library.borrow_mut() = Some((prefix.into(), Vec::new()));
        let result = self.protected(supervisor, Some(host), &mut |s| {
            if !s.load(source, LIBRARY_CHUNK) {
                s.raise_after(b"ERR Error compiling function: ");
            }
            library::set_loading(s, true);
            let has_failed = s.protected_call(0, 0, 0) != 0;
            library::set_loading(s, false);
            if has_failed {
                redis::push_error_text(s);
                s.raise_after(b"ERR Error registering functions: ");
            }
        });
        let (_, functions) = self.context().library.take().unwrap_or_default();
        if result.is_err() {
            self.forget_library(prefix, &functions, supervisor);
        }
        result.map(|()| functions)
    }

    pub fn forget_library(&mut self, prefix: &[u8], functions: &[Function], supervisor: &dyn Supervisor) {
        // If it fails, the functions only stay in memory.
        let _ = self.protected(supervisor, None, &mut |s| {
            for function in functions {
                s.push_bytes(prefix);
                s.push_bytes(function.name.as_bytes());
                s.concat();
                s.push_nil();
                s.raw_set(REGISTRY);
            }
        });
    }

    /// Runs a script, and writes what it returns to `out`. After a failure, `out` may hold part of a reply.
    pub fn run(
        &mut self,
        script: Invocation,
        host: &mut dyn Host,
        supervisor: &dyn Supervisor,
        out: &mut Reply,
    ) -> Result<(), Failure> {
        let Invocation { handle, name, passing, words, keys } = script;
        let result = self.protected(supervisor, Some(host), &mut |s| {
            s.push_function(redis::locate_error);
            s.push_bytes(handle);
            s.raw_get(REGISTRY);
            for count in [keys, words.len().saturating_sub(keys)] {
                s.new_array(u16::try_from(count).unwrap_or(u16::MAX));
                for (index, word) in (1..).zip((&mut *words).take(count)) {
                    s.push_bytes(word);
                    s.raw_set_index(-2, index);
                }
            }
            if passing == Passing::Globals {
                base::set_global(s, c"ARGV");
                base::set_global(s, c"KEYS");
            }
            match s.protected_call(s.top() - 2, 1, 1) {
                0 => convert::write_reply(s, out, 0),
                ffi::ERROR_MEMORY => s.out_of_memory(),
                _ => {
                    redis::push_error_text(s);
                    s.raise();
                }
            }
        });
        match (result, self.context().error_place.take()) {
            (Err(Failure::Error(text)), Some((is_script, line))) => {
                let chunk = if is_script { SCRIPT_CHUNK } else { LIBRARY_CHUNK }.to_string_lossy();
                Err(Failure::Error(format!("{text} script: {name}, on {chunk}:{line}.")))
            }
            (result, _) => result,
        }
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        // SAFETY: it was leaked in `new`. The state lies wholly in its heap, and has no finalizers to run.
        drop(unsafe { Box::from_raw(self.context.as_ptr()) });
    }
}
