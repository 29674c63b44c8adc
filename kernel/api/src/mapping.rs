//! The one accessor through which applications read the volume.
//!
//! [`Mapping::read`] lends its caller a reference into the window, so the bytes must not change while that lasts. Yet
//! pages come and go, and a load cannot return an error: when a read or its checksum fails, the system maps zeros so
//! that the load can finish. The reference is sound because of these rules, which [`Readers`] carries out:
//!
//! 1. Only a probe faults or meets zeros. It is one volatile load, made before there is any reference.
//! 2. A core then *holds* the page, and makes the reference only if the page is still mapped to its verified frame.
//! 3. A held page is not unmapped. The reader says that it holds the page and then looks for unmappings; whoever
//!    unmaps says so and then looks for holds. Each has a fence in between, so at least one sees the other.
//! 4. Zeros go only where nothing is mapped, and nothing writes to a mapped frame. So a held page does not change.
//! 5. A hold is a no-yield section, so one for each core is enough. The reference cannot outlive it.

use crate::block::{BLOCK_BYTES, PageNo, Payload};
use crate::cores::{CORES_MAX, PerCore};
use crate::no_yield::NoYield;
use crate::preemption;
use crate::volume::{ReadError, Volume};
use alloc::sync::Arc;
use core::ops::Deref;
use core::sync::atomic::{AtomicU64, Ordering, fence};

// The three counts in `Readers::changes`: the stand-in pages of zeros that are mapped now, the unmappings that are
// under way, and all of either that ever began.
const ZEROS: u64 = 1;
const UNMAPPING: u64 = 1 << 16;
const BEGUN: u64 = 1 << 24;

/// What the cores that read a faulting window, and the system that changes it, know of each other.
#[derive(Default)]
pub struct Readers {
    changes: AtomicU64,
    /// One more than the page that each core holds, or zero.
    holds: PerCore<AtomicU64>,
}

/// The pages that were held when an unmapping began. They must stay mapped.
pub struct Held {
    holds: [u64; CORES_MAX],
    len: usize,
}

impl Held {
    #[inline]
    pub fn has(&self, page: PageNo) -> bool {
        self.len > 0 && self.holds[..self.len].contains(&(page.0 + 1))
    }
}

impl Readers {
    /// Call before mapping zeros in place of a page.
    pub fn begin_zeros(&self) {
        self.changes.fetch_add(BEGUN | ZEROS, Ordering::SeqCst);
    }

    /// Call once no core can reach those zeros.
    pub fn end_zeros(&self) {
        self.changes.fetch_sub(ZEROS, Ordering::SeqCst);
    }

    /// Call before unmapping pages, once [`Volume::is_mapped`] denies each of them.
    pub fn begin_unmapping(&self) -> Held {
        self.changes.fetch_add(BEGUN | UNMAPPING, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        let mut held = Held { holds: [0; _], len: 0 };
        for hold in self.holds.iter().map(|hold| hold.load(Ordering::Acquire)).filter(|&hold| hold != 0) {
            held.holds[held.len] = hold;
            held.len += 1;
        }
        held
    }

    /// Call once no core can reach what was unmapped.
    pub fn end_unmapping(&self) {
        self.changes.fetch_sub(UNMAPPING, Ordering::SeqCst);
    }
}

/// The calling core's hold on a page.
struct Hold<'a> {
    place: &'a AtomicU64,
    _no_yield: NoYield,
}

impl<'a> Hold<'a> {
    #[inline(always)]
    fn take(readers: &'a Readers, page: PageNo) -> Self {
        let (_no_yield, place) = (NoYield::enter(), readers.holds.local());
        assert!(place.load(Ordering::Relaxed) == 0, "an access to the volume inside another");
        place.store(page.0 + 1, Ordering::Release);
        fence(Ordering::SeqCst);
        Self { place, _no_yield }
    }
}

impl Drop for Hold<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.place.store(0, Ordering::Release);
    }
}

/// The address range in which a volume appears.
pub struct Window {
    base: usize,
    pages: u64,
    /// Present where a load can fault. Elsewhere [`Volume::touch`] comes before each access.
    readers: Option<Arc<Readers>>,
}

impl Window {
    /// A window in which a load from an absent page waits for it.
    ///
    /// # Safety
    /// While the volume lives, a load anywhere in the `pages` blocks at `base` must finish, and give either the
    /// page's verified bytes or zeros. A page's bytes may change only by its being unmapped. `readers` must be told of
    /// all zeros and of each unmapping, which must spare the pages that it names, and [`Volume::is_mapped`] must be true
    /// only of a page that is mapped.
    pub unsafe fn faulting(base: *const u8, pages: u64, readers: Arc<Readers>) -> Self {
        Self { base: base.expose_provenance(), pages, readers: Some(readers) }
    }

    /// A window whose pages are made ready by [`Volume::touch`].
    ///
    /// # Safety
    /// While the volume lives, a page of the `pages` at `base` must be readable once `touch` has accepted it, and
    /// must then stay unchanged until the caller next switches fibers or discards it.
    pub unsafe fn touched(base: *const u8, pages: u64) -> Self {
        Self { base: base.expose_provenance(), pages, readers: None }
    }
}

/// A volume and its window. Everything but reading goes to the [`Volume`].
pub struct Mapping {
    window: Window,
    volume: Arc<dyn Volume>,
}

impl Mapping {
    pub fn new(volume: Arc<dyn Volume>) -> Self {
        Self { window: volume.window(), volume }
    }

    /// Runs `look` on a page's verified payload. On a hit that is plain loads; on a miss other fibers run first.
    ///
    /// `look` runs in a no-yield section, and must not read the volume itself.
    #[inline(always)]
    pub fn read<R>(&self, page: PageNo, look: impl FnOnce(&Payload) -> R) -> Result<R, ReadError> {
        // A simulated window cannot fault, so no other core may take the page away once it has been touched.
        preemption::without(
            #[inline(always)]
            || self.read_steadily(page, look),
        )
    }

    /// Starts loading a part of a page into the processor's cache, if the page is mapped.
    #[inline]
    pub fn warm(&self, page: PageNo, from: usize, len: usize) {
        let start = self.window.base.wrapping_add((page.0 as usize).wrapping_mul(BLOCK_BYTES));
        crate::warm(core::ptr::without_provenance::<u8>(start), from, len);
    }

    #[inline(always)]
    fn read_steadily<R>(&self, page: PageNo, look: impl FnOnce(&Payload) -> R) -> Result<R, ReadError> {
        if page.0 >= self.window.pages {
            return Err(ReadError::OutOfRange(page));
        }
        let payload = core::ptr::with_exposed_provenance::<Payload>(self.window.base + page.0 as usize * BLOCK_BYTES);
        let _steady = match &self.window.readers {
            Some(readers) => (Some(self.hold(readers, page, payload.cast())?), None),
            None => (None, Some(self.volume.touch(page).map(|()| NoYield::enter())?)),
        };
        // SAFETY: the page is inside the window. It is held, or was touched with no switch since, so it is readable
        // and does not change until `look` has returned. `R` cannot borrow from it.
        Ok(look(unsafe { &*payload }))
    }

    /// Brings a page in and holds it. `start` is its place in the window.
    #[inline(always)]
    fn hold<'a>(&self, readers: &'a Readers, page: PageNo, start: *const u8) -> Result<Hold<'a>, ReadError> {
        loop {
            let before = readers.changes.load(Ordering::Acquire);
            // SAFETY: the window's maker promised that the load finishes. It is volatile, so any byte will do.
            unsafe { start.read_volatile() };
            let hold = Hold::take(readers, page);
            // If nothing changed around the probe, then what it loaded from is the page, and is still there.
            let is_calm = before.is_multiple_of(BEGUN) && readers.changes.load(Ordering::Acquire) == before;
            if is_calm || self.is_in_place(readers, page) {
                return Ok(hold);
            }
            drop(hold);
            self.volume.settle()?;
        }
    }

    /// While any zeros are counted, this core may have a translation to them even for a page that is mapped.
    #[cold]
    fn is_in_place(&self, readers: &Readers, page: PageNo) -> bool {
        self.volume.is_mapped(page) && readers.changes.load(Ordering::Acquire).is_multiple_of(UNMAPPING)
    }
}

impl Deref for Mapping {
    type Target = dyn Volume;

    fn deref(&self) -> &Self::Target {
        &*self.volume
    }
}
