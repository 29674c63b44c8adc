//! The one accessor through which applications read the volume.
//!
//! A load cannot return an error. When a read or its checksum fails, the system maps zeros so that the load can
//! finish, and counts that in [`Zeros`]. [`Mapping::read`] throws away whatever was computed while any zeros were
//! mapped, so its callers see verified bytes or an error.

use crate::block::{BLOCK_BYTES, PageNo, Payload};
use crate::preemption;
use crate::volume::{ReadError, Volume};
use alloc::sync::Arc;
use core::ops::Deref;
use core::sync::atomic::{AtomicU64, Ordering, fence};

/// The low half counts the stand-in pages that are mapped now, the high half all that ever were.
#[derive(Debug, Default)]
pub struct Zeros(AtomicU64);

impl Zeros {
    /// Call before mapping zeros in place of a page.
    pub fn mapping(&self) {
        self.0.fetch_add(1 << 32 | 1, Ordering::SeqCst);
    }

    /// Call once no core can reach those zeros.
    pub fn unmapped(&self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

/// The address range in which a volume appears.
pub struct Window {
    base: usize,
    pages: u64,
    /// Present where a load can fault. Elsewhere [`Volume::touch`] comes before each access.
    zeros: Option<Arc<Zeros>>,
}

impl Window {
    /// A window in which a load from an absent page waits for it.
    ///
    /// # Safety
    /// While the volume lives, a load anywhere in the `pages` blocks at `base` must finish, and give either the
    /// page's verified bytes or zeros that `zeros` counts.
    pub unsafe fn faulting(base: *const u8, pages: u64, zeros: Arc<Zeros>) -> Self {
        Self { base: base.expose_provenance(), pages, zeros: Some(zeros) }
    }

    /// A window whose pages are made ready by [`Volume::touch`].
    ///
    /// # Safety
    /// While the volume lives, a page of the `pages` at `base` must be readable once `touch` has accepted it, and
    /// must then stay unchanged until the caller next switches fibers or discards it.
    pub unsafe fn touched(base: *const u8, pages: u64) -> Self {
        Self { base: base.expose_provenance(), pages, zeros: None }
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

    /// Runs `look` on a page's payload. On a hit that is plain loads; on a miss other fibers run meanwhile.
    ///
    /// `look` may run more than once and may be shown zeros, and only its last result is returned. So it must not
    /// panic on any bytes, must leave no effect that a rerun does not replace, and must not switch fibers itself.
    #[inline(always)]
    pub fn read<R>(&self, page: PageNo, look: impl FnMut(&Payload) -> R) -> Result<R, ReadError> {
        // A simulated window cannot fault, so no other core may take the page away once it has been touched.
        preemption::without(
            #[inline(always)]
            || self.read_steadily(page, look),
        )
    }

    #[inline(always)]
    fn read_steadily<R>(&self, page: PageNo, mut look: impl FnMut(&Payload) -> R) -> Result<R, ReadError> {
        if page.0 >= self.window.pages {
            return Err(ReadError::OutOfRange(page));
        }
        let address = self.window.base + page.0 as usize * BLOCK_BYTES;
        loop {
            let before = match &self.window.zeros {
                Some(zeros) => zeros.0.load(Ordering::Acquire),
                None => self.volume.touch(page).map(|()| 0)?,
            };
            // The compiler must not carry loads over from an earlier pass, which may have seen zeros.
            let payload = core::ptr::with_exposed_provenance::<Payload>(core::hint::black_box(address));
            // SAFETY: the page is inside the window, whose maker promised that it can be read now.
            let result = look(unsafe { &*payload });
            // Nor may it put off the loads that make up the result until after the check.
            core::hint::black_box(&result);
            fence(Ordering::Acquire);
            match &self.window.zeros {
                Some(zeros) if before as u32 != 0 || zeros.0.load(Ordering::Relaxed) != before => {
                    self.volume.settle()?;
                }
                _ => return Ok(result),
            }
        }
    }
}

impl Deref for Mapping {
    type Target = dyn Volume;

    fn deref(&self) -> &Self::Target {
        &*self.volume
    }
}
