//! Counting an interpreter's work, and leaving it at any step. steps.h is the other half.
//!
//! A step can fall anywhere, even in the middle of a collection. Switching fibers there is harmless, since no other
//! fiber has this state. Leaving from there is not, so a state that was left is never entered again: its memory is
//! freed block by block, without Lua.

use crate::context::Context;
use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ptr::{null, null_mut};
use pavo_api::{FiberId, runtime, turn};

const STEPS_PER_PAUSE: i64 = 1024;
/// Copying this many bytes is a step, and a step is this many units of [`turn::spend`].
pub const STEP_BYTES: usize = 16;

/// `struct pavo_core` in steps.h. Each core, or each thread, has one that only it touches.
#[repr(C, align(128))]
pub struct Core {
    steps_left: Cell<i64>,
    /// The list of the fibers that are inside an interpreter. The one that paused last is first.
    running: Cell<*const Running>,
}

#[cfg(pavo_kernel)]
#[unsafe(export_name = "pavo_lua_cores")]
static mut CORES: [Core; pavo_api::cores::CORES_MAX] =
    [const { Core { steps_left: Cell::new(0), running: Cell::new(null()) } }; _];

unsafe extern "C-unwind" {
    safe fn pavo_lua_core() -> *const c_void;
    fn pavo_lua_try(exit: *mut *mut c_void, body: extern "C-unwind" fn(*mut c_void), argument: *mut c_void) -> c_int;
    fn pavo_lua_exit(exit: *mut c_void) -> !;
}

impl Core {
    /// The result cannot be sent to another core, since it has cells.
    pub fn local<'a>() -> &'a Self {
        // SAFETY: it lives as long as the calling thread, and all zeros is a valid one.
        unsafe { &*pavo_lua_core().cast() }
    }

    /// It may switch fibers. Inside [`run`] it may also leave, as a Lua error does.
    #[inline]
    pub fn spend(&self, steps: usize) {
        self.steps_left.set(self.steps_left.get().saturating_sub_unsigned(steps as u64));
        if self.steps_left.get() < 0 {
            pavo_lua_pause();
        }
    }

    /// Puts the next pause as far off as it can be.
    pub fn rest(&self) {
        self.steps_left.set(STEPS_PER_PAUSE);
    }

    /// Takes a fiber's entry out of the list.
    fn unlink<'a>(&self, fiber: FiberId) -> Option<&'a Running> {
        let mut link = &self.running;
        loop {
            // SAFETY: an entry leaves the list before it is dropped, and no fiber switch comes between here and its use.
            let running = unsafe { link.get().as_ref() }?;
            if running.fiber == fiber {
                link.set(running.next.get());
                return Some(running);
            }
            link = &running.next;
        }
    }

    fn link(&self, running: &Running) {
        running.next.set(self.running.replace(running));
    }
}

struct Running {
    fiber: FiberId,
    context: *const Context,
    exit: Cell<*mut c_void>,
    next: Cell<*const Running>,
}

impl Drop for Running {
    fn drop(&mut self) {
        Core::local().unlink(self.fiber);
    }
}

/// Runs `body`, and says whether it got to its end.
///
/// # Safety
/// Wherever `body` can reach a step, it must hold no value with a destructor. It must not call this again.
pub unsafe fn run(context: &Context, mut body: &mut dyn FnMut()) -> bool {
    extern "C-unwind" fn enter(body: *mut c_void) {
        // SAFETY: `run` passes a pointer to its `body`, which it does not touch meanwhile.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() }
    }
    let running = Running { fiber: runtime().current(), context, exit: Cell::new(null_mut()), next: Cell::new(null()) };
    let core = Core::local();
    core.link(&running);
    // Where it pauses then depends on nothing before it, so a simulated run can be repeated.
    core.rest();
    // SAFETY: `enter` gets the argument that it expects, and the exit is set before the first step.
    let was_left = unsafe { pavo_lua_try(running.exit.as_ptr(), enter, (&raw mut body).cast()) } != 0;
    turn::spend((STEPS_PER_PAUSE - core.steps_left.get()) as usize * STEP_BYTES);
    !was_left
}

#[cold]
#[unsafe(no_mangle)]
extern "C-unwind" fn pavo_lua_pause() {
    let core = Core::local();
    core.rest();
    turn::spend(STEPS_PER_PAUSE as usize * STEP_BYTES);
    let Some(running) = core.unlink(runtime().current()) else { return };
    core.link(running);
    // SAFETY: the entry is this fiber's, so `run` is further up this stack, with its borrow of the context and its exit.
    // Its caller answers for the frames in between.
    unsafe {
        if !(*running.context).may_go_on() {
            pavo_lua_exit(running.exit.get());
        }
    }
}
