//! What an interpreter keeps outside Lua, and the bounds on its memory and stack.

use crate::heap::{HEADER_BYTES, Heap};
use crate::limits::STACK_MAX_BYTES;
use crate::{Function, Host, Supervisor};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ffi::c_void;
use core::mem::transmute;
use core::ptr::{NonNull, null_mut};
use pavo_resp::Protocol;

const BUFFER_KEPT_BYTES: usize = 16 << 10;
/// Growth after which garbage is collected before the memory is left idle.
const GARBAGE_KEPT_BYTES: usize = 256 << 10;
/// Stack is asked for in pieces of this size. The first is the client's own, which any command may use.
const STACK_PIECE_BYTES: usize = 16 << 10;

/// No borrow of a cell lasts across a step.
#[derive(Default)]
pub struct Context {
    heap: Heap,
    /// The most that Lua may ask for.
    max_bytes: usize,
    /// What it may hold without asking the supervisor again.
    allowed_bytes: Cell<usize>,
    bytes_after_collection: Cell<usize>,
    supervisor: Cell<Option<NonNull<dyn Supervisor>>>,
    host: Cell<Option<NonNull<dyn Host>>>,
    stack_start: Cell<usize>,
    /// What has been asked for beyond the first piece.
    stack_bytes: Cell<usize>,
    pub is_stopped: Cell<bool>,
    /// What `redis.setresp` chose.
    pub protocol: Cell<Protocol>,
    /// Whether the error was in a script rather than a library, and its line.
    pub error_place: Cell<Option<(bool, i32)>>,
    /// While a library loads: the prefix of its handles, and what it has registered.
    pub library: RefCell<Option<(Vec<u8>, Vec<Function>)>>,
    /// The state of `math.random`, once this script has one.
    pub random: Cell<Option<u64>>,
    pub json: Cell<crate::json::Options>,
    buffer: RefCell<Vec<u8>>,
    buffer_bytes: Cell<usize>,
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0u8;
    core::hint::black_box(&raw const marker).addr()
}

impl Context {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, ..Self::default() }
    }

    /// # Safety
    /// [`Self::leave`] must be called before either borrow ends.
    pub unsafe fn enter(&self, supervisor: &dyn Supervisor, host: Option<&mut dyn Host>) {
        // SAFETY: only the lifetimes change, and the caller answers for that.
        unsafe {
            self.supervisor.set(Some(transmute::<NonNull<dyn Supervisor + '_>, NonNull<_>>(supervisor.into())));
            self.host.set(host.map(|host| transmute::<NonNull<dyn Host + '_>, NonNull<dyn Host>>(host.into())));
        }
        self.stack_start.set(stack_position());
        self.allowed_bytes.take();
        self.protocol.take();
        self.random.take();
        self.json.take();
    }

    /// Says whether the script was stopped.
    pub fn leave(&self) -> bool {
        self.supervisor.take();
        self.host.take();
        self.stack_bytes.take();
        let mut buffer = self.buffer.borrow_mut();
        if buffer.capacity() > BUFFER_KEPT_BYTES {
            *buffer = Vec::new();
            self.buffer_bytes.take();
        }
        self.is_stopped.take()
    }

    /// # Safety
    /// The result, and what it lends, must be dropped before any script runs or this is called again.
    pub unsafe fn host<'a>(&self) -> Option<&'a mut dyn Host> {
        // SAFETY: `enter` had it exclusively, and the caller makes no second reference.
        self.host.get().map(|mut host| unsafe { host.as_mut() })
    }

    fn ask(&self, question: impl FnOnce(&dyn Supervisor) -> bool) -> bool {
        // SAFETY: it is set only while the borrow that `enter` got lasts.
        self.supervisor.get().is_some_and(|supervisor| question(unsafe { supervisor.as_ref() }))
    }

    pub fn may_go_on(&self) -> bool {
        // Lua bounds its own recursion, which is paid for here.
        self.is_too_deep();
        !self.is_stopped.get() && self.ask(|supervisor| supervisor.keep_running())
    }

    pub fn held_bytes(&self) -> usize {
        self.heap.held_bytes() + self.buffer_bytes.get() + self.stack_bytes.get()
    }

    #[inline]
    fn may_take(&self, bytes: usize) -> bool {
        let wanted = self.held_bytes().saturating_add(bytes);
        let note = |allowed| self.allowed_bytes.set(allowed);
        wanted <= self.allowed_bytes.get() || self.ask(|supervisor| supervisor.allow(wanted).map(note).is_some())
    }

    #[inline]
    pub fn is_too_deep(&self) -> bool {
        let depth = self.stack_start.get().saturating_sub(stack_position());
        depth > STACK_PIECE_BYTES + self.stack_bytes.get() && !self.take_stack(depth)
    }

    #[cold]
    fn take_stack(&self, depth: usize) -> bool {
        let is_granted = depth <= STACK_MAX_BYTES && self.may_take(depth - self.stack_bytes.get());
        if is_granted {
            self.stack_bytes.set(depth);
        }
        is_granted
    }

    pub fn has_grown(&self) -> bool {
        self.heap.used_bytes() > self.bytes_after_collection.get() * 3 / 2 + GARBAGE_KEPT_BYTES
    }

    pub fn collected(&self) {
        self.bytes_after_collection.set(self.heap.used_bytes());
    }

    pub fn start_writing(&self) {
        self.buffer.borrow_mut().clear();
    }

    pub fn write(&self, bytes: &[u8]) -> bool {
        let mut buffer = self.buffer.borrow_mut();
        let len = buffer.len() + bytes.len();
        if len > buffer.capacity() {
            let (wanted, old_len) = ((len + len / 2).max(256).min(self.max_bytes / 2), buffer.len());
            if len > wanted
                || !self.may_take(wanted - buffer.capacity())
                || buffer.try_reserve_exact(wanted - old_len).is_err()
            {
                return false;
            }
            self.buffer_bytes.set(buffer.capacity());
        }
        buffer.extend_from_slice(bytes);
        true
    }

    pub fn written_len(&self) -> usize {
        self.buffer.borrow().len()
    }

    /// # Safety
    /// Nothing may be written while the result lives.
    pub unsafe fn written(&self) -> &[u8] {
        // SAFETY: the caller's promise is what a guard would enforce.
        unsafe { &*self.buffer.as_ptr() }
    }
}

/// Lua's `lua_Alloc`.
pub unsafe extern "C-unwind" fn allocate(context: *mut c_void, block: *mut u8, old: usize, new: usize) -> *mut u8 {
    // SAFETY: the state was made with a context as this argument.
    let context = unsafe { &*context.cast::<Context>() };
    let fits = |more: usize| {
        context.heap.used_bytes().saturating_add(more) <= context.max_bytes && context.may_take(more + HEADER_BYTES)
    };
    if new > old && !fits(new - old) {
        return null_mut();
    }
    // SAFETY: Lua passes null or a block that it got here, and treats it as `realloc` demands.
    unsafe { context.heap.resize(block, new) }
}
