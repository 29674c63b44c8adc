//! Atomics that can be made in a `const`, which loom's cannot.
//!
//! Each takes one of loom's when it is first used. Those are made before any thread starts, or loom would take the
//! making for a write that races with other threads.

use loom::sync::atomic::{AtomicU64 as Modelled, Ordering};
use std::cell::RefCell;
use std::sync::OnceLock;

const STOCK_ATOMICS: usize = 16;

// All of a model's threads run on one real thread.
thread_local!(static STOCK: RefCell<Vec<Modelled>> = const { RefCell::new(Vec::new()) });

/// Call at the start of each run of a model.
pub fn stock_up() {
    STOCK.set((0..STOCK_ATOMICS).map(|_| Modelled::new(0)).collect());
}

macro_rules! atomic {
    ($name:ident, $int:ty) => {
        #[derive(Debug, Default)]
        pub struct $name(OnceLock<Modelled>);

        impl $name {
            pub const fn new(value: $int) -> Self {
                assert!(value == 0, "the stock is all zeros");
                Self(OnceLock::new())
            }

            fn modelled(&self) -> &Modelled {
                self.0.get_or_init(|| STOCK.with_borrow_mut(Vec::pop).expect("the stock is large enough"))
            }

            pub fn load(&self, order: Ordering) -> $int {
                self.modelled().load(order) as $int
            }

            pub fn store(&self, value: $int, order: Ordering) {
                self.modelled().store(value.into(), order);
            }

            pub fn compare_exchange(&self, old: $int, new: $int, set: Ordering, get: Ordering) -> Result<$int, $int> {
                let result = self.modelled().compare_exchange(old.into(), new.into(), set, get);
                result.map(|seen| seen as $int).map_err(|seen| seen as $int)
            }

            pub fn fetch_update(
                &self,
                set: Ordering,
                get: Ordering,
                mut change: impl FnMut($int) -> Option<$int>,
            ) -> Result<$int, $int> {
                let result = self.modelled().fetch_update(set, get, |seen| change(seen as $int).map(u64::from));
                result.map(|seen| seen as $int).map_err(|seen| seen as $int)
            }

            atomic!($int: fetch_add, fetch_sub, fetch_and, fetch_or);
        }
    };
    ($int:ty: $($method:ident),*) => {$(
        pub fn $method(&self, value: $int, order: Ordering) -> $int {
            self.modelled().$method(value.into(), order) as $int
        }
    )*};
}

atomic!(AtomicU8, u8);
atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);
