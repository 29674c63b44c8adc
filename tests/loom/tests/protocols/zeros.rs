//! Reads of the volume while another core maps zeros in place of the page.

use crate::block::{PageNo, Payload};
use crate::machine::explore;
use crate::mapping::{Mapping, Window, Zeros};
use crate::volume::{ReadError, Volume};
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::Arc;

static PAGE: Payload = [1];

#[derive(Default)]
struct OnePage {
    zeros: Arc<Zeros>,
    /// Stands for the page's translation, which loom cannot see.
    shows_zeros: AtomicBool,
}

impl Volume for OnePage {
    fn window(&self) -> Window {
        // SAFETY: the page is a static.
        unsafe { Window::faulting(PAGE.as_ptr(), 1, self.zeros.clone()) }
    }

    fn touch(&self, _: PageNo) -> Result<(), ReadError> {
        unreachable!("a faulting window is not touched")
    }

    fn settle(&self) -> Result<(), ReadError> {
        loom::thread::yield_now();
        Ok(())
    }
}

#[test]
fn nothing_that_was_computed_from_zeros_is_returned() {
    fn read(volume: &Arc<OnePage>) {
        let look = |payload: &Payload| if volume.shows_zeros.load(Relaxed) { 0 } else { payload[0] };
        assert_eq!(Mapping::new(volume.clone()).read(PageNo(0), look), Ok(1));
    }
    fn fail_a_read(volume: &Arc<OnePage>) {
        volume.zeros.mapping();
        volume.shows_zeros.store(true, Release);
        volume.shows_zeros.store(false, Release);
        volume.zeros.unmapped();
    }
    explore(5, Arc::default, [read, fail_a_read], read);
    explore(5, Arc::default, [fail_a_read, read], read);
}
