//! The order in which spin locks nest. A hosted debug build learns it as it runs, and any other build keeps nothing.
//!
//! A lock's class is the type that it guards. Waiting for a lock while holding another ranks the first class above the
//! second, for the rest of the thread's life. A wait that goes against the ranks panics, whether or not it would have
//! deadlocked this time. Locks of one class are not ranked among themselves, but none may be taken twice. A lock that
//! is only tried may come in any order.

#[cfg(all(debug_assertions, not(pavo_kernel)))]
pub(crate) use checked::{released, taken, wanted};
#[cfg(not(all(debug_assertions, not(pavo_kernel))))]
pub(crate) use {unchecked as released, unchecked as taken, unchecked as wanted};

#[cfg(not(all(debug_assertions, not(pavo_kernel))))]
#[inline(always)]
pub(crate) fn unchecked<T>(_: &crate::sync::RawSpinLock<T>) {}

/// It allocates nothing, since an allocator may take spin locks.
#[cfg(all(debug_assertions, not(pavo_kernel)))]
mod checked {
    use crate::cores::CORES_MAX;
    use crate::sync::RawSpinLock;
    use core::cell::RefCell;

    const HELD_MAX: usize = 4 * CORES_MAX;
    const PAIRS_MAX: usize = 1024;

    type Class = &'static str;

    struct Order {
        /// Each lock's address and class.
        held: [(usize, Class); HELD_MAX],
        held_len: usize,
        /// Each is an outer class and an inner one. They form no cycle.
        pairs: [(Class, Class); PAIRS_MAX],
        pairs_len: usize,
    }

    std::thread_local!(static ORDER: RefCell<Order> = const {
        RefCell::new(Order { held: [(0, ""); _], held_len: 0, pairs: [("", ""); _], pairs_len: 0 })
    });

    impl Order {
        fn leads(&self, from: Class, to: Class) -> bool {
            from == to || self.pairs[..self.pairs_len].iter().any(|pair| pair.0 == from && self.leads(pair.1, to))
        }

        /// Returns the class of a held lock that this one must not follow.
        fn learn(&mut self, address: usize, class: Class) -> Option<Class> {
            for index in 0..self.held_len {
                let (outer_address, outer) = self.held[index];
                if outer == class && outer_address != address || self.pairs[..self.pairs_len].contains(&(outer, class))
                {
                    continue;
                } else if self.leads(class, outer) {
                    return Some(outer);
                }
                self.pairs[self.pairs_len] = (outer, class);
                self.pairs_len += 1;
            }
            None
        }
    }

    fn identify<T>(lock: &RawSpinLock<T>) -> (usize, Class) {
        (core::ptr::from_ref(lock).addr(), core::any::type_name::<T>())
    }

    pub fn wanted<T>(lock: &RawSpinLock<T>) {
        let (address, class) = identify(lock);
        if let Some(outer) = ORDER.with_borrow_mut(|order| order.learn(address, class))
            && !std::thread::panicking()
        {
            panic!("the spin lock of a {class} is wanted under that of a {outer}, which ranks after it");
        }
    }

    pub fn taken<T>(lock: &RawSpinLock<T>) {
        ORDER.with_borrow_mut(|order| {
            order.held[order.held_len] = identify(lock);
            order.held_len += 1;
        });
    }

    pub fn released<T>(lock: &RawSpinLock<T>) {
        ORDER.with_borrow_mut(|order| {
            let index = order.held[..order.held_len].iter().rposition(|held| held.0 == identify(lock).0);
            order.held_len -= 1;
            order.held.swap(index.expect("the lock is held"), order.held_len);
        });
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use crate::sync::SpinLock;

    fn nest<A, B>(outer: &SpinLock<A>, inner: &SpinLock<B>) {
        let _outer = outer.lock();
        drop(inner.lock());
    }

    #[test]
    #[should_panic(expected = "of a u8 is wanted under that of a u32")]
    fn a_cycle_through_three_classes_panics_though_no_lock_is_taken_twice() {
        nest(&SpinLock::new(0u8), &SpinLock::new(0u16));
        nest(&SpinLock::new(0u16), &SpinLock::new(0u32));
        nest(&SpinLock::new(0u32), &SpinLock::new(0u8));
    }

    #[test]
    #[should_panic(expected = "of a u8 is wanted under that of a u8")]
    fn a_lock_that_is_taken_twice_panics() {
        let lock = SpinLock::new(0u8);
        nest(&lock, &lock);
    }

    #[test]
    fn a_lock_may_be_tried_against_the_order() {
        let (outer, inner) = ([SpinLock::new(0u8), SpinLock::new(0u8)], SpinLock::new(0u16));
        nest(&outer[0], &outer[1]);
        nest(&outer[0], &inner);
        let _inner = inner.lock();
        assert!(outer[0].try_lock().is_some());
    }
}
