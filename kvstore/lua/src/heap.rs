//! An interpreter's memory. Every block is in a list, so that all can be freed whatever state Lua is in.

use alloc::alloc::{Layout, alloc, dealloc, realloc};
use core::cell::Cell;
use core::ptr::null_mut;
use pavo_api::turn;

/// What freeing a block costs, in the units of [`turn::spend`].
const FREE_WORK: usize = 128;

/// It comes before the bytes that Lua gets, and is aligned as Lua needs them.
struct Header {
    previous: *mut Header,
    next: *mut Header,
    len: usize,
}

pub const HEADER_BYTES: usize = size_of::<Header>();

#[derive(Default)]
pub struct Heap {
    first: Cell<*mut Header>,
    blocks: Cell<usize>,
    used_bytes: Cell<usize>,
}

fn layout(len: usize) -> Option<Layout> {
    Layout::from_size_align(len.checked_add(HEADER_BYTES)?, align_of::<Header>()).ok()
}

impl Heap {
    /// What Lua has asked for.
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.get()
    }

    /// The same with the headers.
    pub fn held_bytes(&self) -> usize {
        self.used_bytes.get() + self.blocks.get() * HEADER_BYTES
    }

    /// # Safety
    /// `header` must be null, or a block of `layout(len)` that is in no list.
    unsafe fn link(&self, header: *mut Header, len: usize) -> *mut u8 {
        if header.is_null() {
            return null_mut();
        }
        self.blocks.set(self.blocks.get() + 1);
        self.used_bytes.set(self.used_bytes.get() + len);
        let next = self.first.replace(header);
        // SAFETY: the block has room for its header, and those in the list are live.
        unsafe {
            header.write(Header { previous: null_mut(), next, len });
            next.as_mut().into_iter().for_each(|next| next.previous = header);
            header.add(1).cast()
        }
    }

    /// Returns the block's length and layout.
    ///
    /// # Safety
    /// `header` must be in this list.
    unsafe fn unlink(&self, header: *mut Header) -> (usize, Layout) {
        // SAFETY: it and its neighbours are live, and it was allocated with that layout.
        unsafe {
            let Header { previous, next, len } = header.read();
            match previous.as_mut() {
                Some(previous) => previous.next = next,
                None => self.first.set(next),
            }
            next.as_mut().into_iter().for_each(|next| next.previous = previous);
            self.blocks.set(self.blocks.get() - 1);
            self.used_bytes.set(self.used_bytes.get() - len);
            (len, layout(len).unwrap_unchecked())
        }
    }

    /// C's `realloc`, where a length of zero frees.
    ///
    /// # Safety
    /// `block` must be null or come from this heap. Unless this fails, it must not be used again.
    pub unsafe fn resize(&self, block: *mut u8, len: usize) -> *mut u8 {
        let Some(new) = layout(len) else { return null_mut() };
        // SAFETY: no layout is empty, and a block's header comes right before it.
        unsafe {
            if block.is_null() {
                return if len == 0 { block } else { self.link(alloc(new).cast(), len) };
            }
            let header = block.cast::<Header>().sub(1);
            let (old_len, old) = self.unlink(header);
            if len == 0 {
                dealloc(header.cast(), old);
                return null_mut();
            }
            let moved = realloc(header.cast(), old, new.size());
            if moved.is_null() {
                self.link(header, old_len);
            }
            self.link(moved.cast(), len)
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        while !self.first.get().is_null() {
            // SAFETY: the block is in the list, and the state that used it is gone.
            unsafe { self.resize(self.first.get().add(1).cast(), 0) };
            turn::spend(FREE_WORK);
        }
    }
}
