//! Lua 5.1 in a sandbox, with the libraries that Redis scripts expect.
//!
//! Scripts run in ring 0, so a script cannot load bytecode, reach a file, change a shared table, run a finalizer, or
//! use more than its share of memory or stack, and its [`Host`] can always stop it.
//!
//! Lua reports errors with `longjmp`. So no function here that has a `Stack` holds a value with a destructor while it
//! calls into Lua. What must be allocated lives in the `Context`, or outside `Lua::protected`.

#![no_std]

extern crate alloc;

mod base;
mod bit;
mod context;
mod convert;
mod ffi;
mod hooks;
mod json;
mod msgpack;
mod packing;
mod redis;
mod stack;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use context::Context;
use core::ffi::{CStr, c_int};
use core::ptr::NonNull;
use pavo_resp::{Protocol, Reply};
use stack::{REGISTRY, Stack, Type};

pub use redis::FLAGS;

/// How much of the caller's stack a script may use, apart from what its commands need.
pub const STACK_MAX_BYTES: usize = 512 << 10;
const SCRIPT_CHUNK: &CStr = c"@user_script";
const LIBRARY_CHUNK: &CStr = c"@user_function";

/// What a script can reach.
pub trait Host {
    /// Runs a command, and returns its encoded reply. `None` stops the script.
    fn command(&mut self, words: &mut dyn Iterator<Item = &[u8]>, protocol: Protocol) -> Option<&[u8]>;

    /// Whether the user may run a command, or `None` if there is no such command.
    fn permits(&mut self, words: &mut dyn Iterator<Item = &[u8]>) -> Option<bool>;

    fn log(&mut self, level: u8, message: &[u8]);

    /// Called every few thousand instructions. It may switch fibers. `false` stops the script.
    fn keep_running(&mut self) -> bool;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The text of an error reply, starting with its code.
    Error(String),
    /// The host stopped it.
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
    pub words: &'a mut dyn Iterator<Item = &'w [u8]>,
    pub keys: usize,
}

pub fn sha1_hex(bytes: &[u8]) -> [u8; 40] {
    let digest = sha1_smol::Sha1::from(bytes).digest().bytes();
    core::array::from_fn(|at| b"0123456789abcdef"[usize::from(digest[at / 2] >> (4 - at % 2 * 4) & 15)])
}

pub struct Lua {
    state: NonNull<ffi::State>,
    context: NonNull<Context>,
}

// SAFETY: a Lua state uses no thread's storage, and every use of it takes `&mut self`.
unsafe impl Send for Lua {}

impl Lua {
    /// `None` if there is not even the memory to start.
    pub fn new(memory_max_bytes: usize) -> Option<Self> {
        let context = NonNull::from(Box::leak(Box::new(Context::new(memory_max_bytes))));
        // SAFETY: the context outlives the state: see `drop`.
        let Some(state) = (unsafe { ffi::lua_newstate(context::allocate, context.as_ptr().cast()) }) else {
            // SAFETY: it was leaked above, and nothing refers to it.
            drop(unsafe { Box::from_raw(context.as_ptr()) });
            return None;
        };
        let mut lua = Self { state, context };
        lua.protected(None, &mut base::open).ok().map(|()| lua)
    }

    fn context(&self) -> &Context {
        // SAFETY: it lives as long as `self`, and is only ever shared.
        unsafe { self.context.as_ref() }
    }

    pub fn used_bytes(&self) -> usize {
        self.context().used_bytes.get()
    }

    /// Whether what it holds between scripts leaves them too little.
    pub fn is_crowded(&self) -> bool {
        self.used_bytes() > self.context().max_bytes / 2
    }

    /// Runs `body` where a Lua error is caught.
    fn protected(&mut self, host: Option<&mut dyn Host>, mut body: &mut dyn FnMut(Stack)) -> Result<(), Failure> {
        extern "C-unwind" fn enter(s: Stack) -> c_int {
            // SAFETY: `protected` passes a pointer to its `body`, which it does not touch meanwhile.
            let body = unsafe { &mut *s.pointer(1).cast::<&mut dyn FnMut(Stack)>() };
            s.set_top(0);
            body(s);
            0
        }
        // SAFETY: `leave` follows before the host's borrow ends.
        unsafe { self.context().enter(host) };
        let s = Stack::new(self.state);
        hooks::arm(s);
        // SAFETY: the state is live, and `enter` gets the argument that it expects.
        let status = unsafe { ffi::lua_cpcall(s, enter, (&raw mut body).cast()) };
        let was_stopped = self.context().leave();
        let result = match status {
            _ if was_stopped => Err(Failure::Stopped),
            0 => Ok(()),
            ffi::ERROR_MEMORY => Err(Failure::Error("ERR the script needs more memory than scripts may use".into())),
            _ => Err(Failure::Error(String::from_utf8_lossy(s.string(-1).unwrap_or(b"ERR unknown error")).into())),
        };
        s.set_top(0);
        if status == ffi::ERROR_MEMORY || self.context().has_grown() {
            self.collect();
        }
        result
    }

    fn collect(&mut self) {
        extern "C-unwind" fn collect(s: Stack) -> c_int {
            s.collector(ffi::GC_COLLECT, 0);
            0
        }
        let s = Stack::new(self.state);
        // SAFETY: the state is live, and `collect` ignores its argument.
        unsafe { ffi::lua_cpcall(s, collect, core::ptr::null_mut()) };
        s.set_top(0);
        self.context().collected();
    }

    /// Compiles a script, to be run as `handle`.
    pub fn compile(&mut self, handle: &[u8], source: &[u8]) -> Result<(), Failure> {
        self.protected(None, &mut |s| {
            s.push_bytes(handle);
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
    ) -> Result<Vec<Function>, Failure> {
        *self.context().library.borrow_mut() = Some((prefix.into(), Vec::new()));
        let result = self.protected(Some(host), &mut |s| {
            if !s.load(source, LIBRARY_CHUNK) {
                s.raise_after(b"ERR Error compiling function: ");
            }
            if s.protected_call(0, 0, 0) != 0 {
                redis::push_error_text(s);
                s.raise_after(b"ERR Error registering functions: ");
            }
        });
        let (_, functions) = self.context().library.take().unwrap_or_default();
        if result.is_err() {
            functions.iter().for_each(|function| self.forget(&[prefix, function.name.as_bytes()].concat()));
        }
        result.map(|()| functions)
    }

    pub fn forget(&mut self, handle: &[u8]) {
        // If it fails, the function only stays in memory.
        let _ = self.protected(None, &mut |s| {
            s.push_bytes(handle);
            s.push_nil();
            s.raw_set(REGISTRY);
        });
    }

    /// Runs a script, and writes what it returns to `out`. After a failure, `out` may hold part of a reply.
    pub fn run(&mut self, script: Invocation, host: &mut dyn Host, out: &mut Reply) -> Result<(), Failure> {
        let Invocation { handle, name, passing, words, keys } = script;
        let result = self.protected(Some(host), &mut |s| {
            s.push_function(redis::locate_error);
            s.push_bytes(handle);
            s.raw_get(REGISTRY);
            for count in [keys, usize::MAX] {
                s.new_table();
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
                ffi::ERROR_MEMORY => s.throw(ffi::ERROR_MEMORY),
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

    /// Whether `handle` names a script.
    pub fn has(&mut self, handle: &[u8]) -> bool {
        let mut is_known = false;
        let _ = self.protected(None, &mut |s| {
            s.push_bytes(handle);
            s.raw_get(REGISTRY);
            is_known = s.kind(-1) == Type::Function;
        });
        is_known
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        // SAFETY: neither is used again, and the state goes first.
        unsafe {
            ffi::lua_close(Stack::new(self.state));
            drop(Box::from_raw(self.context.as_ptr()));
        }
    }
}
