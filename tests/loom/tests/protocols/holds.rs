//! Reads of the volume while another core evicts the page, or maps zeros in its place.

use crate::block::{PageNo, Payload};
use crate::machine::{Data, explore};
use crate::mapping::{Mapping, Readers, Window};
use crate::volume::{ReadError, Volume};
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::{Acquire, Release};
use std::sync::Arc;

static PAGE: Payload = [1];

/// A page that is mapped at first, and that whoever changes it maps again.
#[derive(Default)]
struct OnePage {
    readers: Arc<Readers>,
    is_gone: AtomicBool,
    /// Stands for the page's translation, which must not change while it is looked through.
    translation: Data,
}

// SAFETY: loom runs a model on one thread, and reports any race on the translation.
unsafe impl Sync for OnePage {}

impl Volume for OnePage {
    fn window(&self) -> Window {
        // SAFETY: the page is a static.
        unsafe { Window::faulting(PAGE.as_ptr(), 1, self.readers.clone()) }
    }

    fn touch(&self, _: PageNo) -> Result<(), ReadError> {
        unreachable!("a faulting window is not touched")
    }

    fn is_mapped(&self, _: PageNo) -> bool {
        !self.is_gone.load(Acquire)
    }

    fn settle(&self) -> Result<(), ReadError> {
        loom::thread::yield_now();
        Ok(())
    }
}

fn read(volume: &Arc<OnePage>) {
    let look = |payload: &Payload| (payload[0], volume.translation.get() % 2);
    assert_eq!(Mapping::new(volume.clone()).read(PageNo(0), look), Ok((1, 0)));
}

/// The probe cannot fault here, so the page is back before the unmapping ends.
fn evict_then(volume: &OnePage, meanwhile: impl FnOnce()) {
    volume.is_gone.store(true, Release);
    if !volume.readers.begin_unmapping().has(PageNo(0)) {
        volume.translation.increment();
        meanwhile();
        volume.translation.increment();
    }
    volume.is_gone.store(false, Release);
    volume.readers.end_unmapping();
}

#[test]
fn a_page_is_not_evicted_while_it_is_looked_at() {
    fn evict(volume: &Arc<OnePage>) {
        evict_then(volume, || {});
    }
    explore(4, Arc::default, [read, evict], read);
    explore(4, Arc::default, [evict, read], read);
}

#[test]
fn zeros_are_never_looked_at() {
    fn fail_a_read(volume: &Arc<OnePage>) {
        evict_then(volume, || {
            volume.readers.begin_zeros();
            volume.readers.end_zeros();
        });
    }
    explore(3, Arc::default, [read, fail_a_read], read);
    explore(3, Arc::default, [fail_a_read, read], read);
}
