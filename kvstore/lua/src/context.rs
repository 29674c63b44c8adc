//! What the libraries keep outside Lua's heap, and the allocator that bounds that heap.

use crate::{Function, Host, STACK_MAX_BYTES};
use alloc::vec::Vec;
use core::alloc::Layout;
use core::cell::{Cell, RefCell};
use core::ffi::c_void;
use core::ptr::{NonNull, null_mut};
use pavo_resp::Protocol;

const ALIGN_BYTES: usize = 8;
const BUFFER_KEPT_BYTES: usize = 16 << 10;
/// Growth after which garbage is collected before the memory is left idle.
const GARBAGE_KEPT_BYTES: usize = 1 << 20;

/// No borrow of a cell lasts across a call into Lua.
pub struct Context {
    pub used_bytes: Cell<usize>,
    pub max_bytes: usize,
    bytes_after_collection: Cell<usize>,
    host: Cell<Option<NonNull<dyn Host>>>,
    stack_start: Cell<usize>,
    pub is_stopped: Cell<bool>,
    pub match_steps: Cell<u32>,
    /// What `redis.setresp` chose.
    pub protocol: Cell<Protocol>,
    /// Whether the error was in a script rather than a library, and its line.
    pub error_place: Cell<Option<(bool, i32)>>,
    /// While a library loads: the prefix of its handles, and what it has registered.
    pub library: RefCell<Option<(Vec<u8>, Vec<Function>)>>,
    pub random: Cell<u64>,
    pub json: Cell<crate::json::Options>,
    buffer: RefCell<Vec<u8>>,
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0u8;
    core::hint::black_box(&raw const marker).addr()
}

impl Context {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            used_bytes: Cell::new(0),
            max_bytes,
            bytes_after_collection: Cell::new(0),
            host: Cell::new(None),
            stack_start: Cell::new(0),
            is_stopped: Cell::new(false),
            match_steps: Cell::new(0),
            protocol: Cell::default(),
            error_place: Cell::new(None),
            library: RefCell::new(None),
            random: Cell::new(0x1234_abcd_330e),
            json: Cell::default(),
            buffer: RefCell::default(),
        }
    }

    /// # Safety
    /// [`Self::leave`] must be called before the borrow of `host` ends.
    pub unsafe fn enter(&self, host: Option<&mut dyn Host>) {
        // SAFETY: only the lifetime changes, and the caller answers for that.
        self.host.set(
            host.map(|host| unsafe { core::mem::transmute::<NonNull<dyn Host + '_>, NonNull<dyn Host>>(host.into()) }),
        );
        self.stack_start.set(stack_position());
        self.protocol.take();
        self.error_place.take();
        self.json.take();
    }

    /// Says whether the host stopped the script.
    pub fn leave(&self) -> bool {
        self.host.take();
        self.start_writing();
        self.buffer.borrow_mut().shrink_to(BUFFER_KEPT_BYTES);
        self.is_stopped.take()
    }

    /// # Safety
    /// The result, and what it lends, must be dropped before any script runs or this is called again.
    pub unsafe fn host<'a>(&self) -> Option<&'a mut dyn Host> {
        // SAFETY: `enter` had it exclusively, and the caller makes no second reference.
        self.host.get().map(|mut host| unsafe { host.as_mut() })
    }

    pub fn is_too_deep(&self) -> bool {
        self.stack_start.get().saturating_sub(stack_position()) > STACK_MAX_BYTES
    }

    pub fn has_grown(&self) -> bool {
        self.used_bytes.get() > self.bytes_after_collection.get() * 3 / 2 + GARBAGE_KEPT_BYTES
    }

    pub fn collected(&self) {
        self.bytes_after_collection.set(self.used_bytes.get());
    }

    pub fn start_writing(&self) {
        self.buffer.borrow_mut().clear();
    }

    pub fn write(&self, bytes: &[u8]) -> bool {
        let mut buffer = self.buffer.borrow_mut();
        let fits = buffer.len() + bytes.len() <= self.max_bytes / 2 && buffer.try_reserve(bytes.len()).is_ok();
        if fits {
            buffer.extend_from_slice(bytes);
        }
        fits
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
    let used = (context.used_bytes.get() - old).saturating_add(new);
    // A stopped script could otherwise go on in fresh coroutines, each of which is stopped only at its first poll.
    if new > old && (used > context.max_bytes || context.is_stopped.get()) {
        return null_mut();
    }
    // SAFETY: Lua passes each block with the size that it was given, and a null one with zero. Sizes are within the
    // limit, so they make valid layouts.
    let result = unsafe {
        let layout = |size| Layout::from_size_align_unchecked(size, ALIGN_BYTES);
        match (old, new) {
            (0, 0) => null_mut(),
            (0, _) => alloc::alloc::alloc(layout(new)),
            (_, 0) => {
                alloc::alloc::dealloc(block, layout(old));
                null_mut()
            }
            _ => alloc::alloc::realloc(block, layout(old), new),
        }
    };
    if new == 0 || !result.is_null() {
        context.used_bytes.set(used);
    }
    result
}
