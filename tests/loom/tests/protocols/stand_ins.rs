//! The least that the real source files need of their crates.

pub mod runtime {
    pub use crate::machine::{FiberId, Instant, runtime};
}

pub mod cores {
    pub use crate::machine::{count, current};

    pub const CORES_MAX: usize = 4;

    pub struct PerCore<T>(Vec<T>);

    impl<T> PerCore<T> {
        pub fn new(make: impl FnMut(usize) -> T) -> Self {
            Self((0..count()).map(make).collect())
        }

        pub fn local(&self) -> &T {
            &self.0[current()]
        }

        pub fn iter(&self) -> std::slice::Iter<'_, T> {
            self.0.iter()
        }
    }

    impl<T: Default> Default for PerCore<T> {
        fn default() -> Self {
            Self::new(|_| T::default())
        }
    }
}

/// Loom's threads share one real thread, and so would share the count.
pub mod no_yield {
    pub fn add(_: i32) {}

    pub struct NoYield;

    impl NoYield {
        pub fn enter() -> Self {
            Self
        }
    }
}

/// They would share the list of held locks too.
pub mod lock_order {
    pub use {ignore as released, ignore as taken, ignore as wanted};

    pub fn ignore<T>(_: &T) {}
}

/// Loom chooses its own points.
pub mod preemption {
    pub fn give_way(_spins: u32) {
        loom::thread::yield_now();
    }

    pub fn point() {}

    pub fn without<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
}

pub mod memory {
    pub fn afford(_: usize) -> Result<(), ()> {
        Ok(())
    }
}

/// No model has a loop long enough to use up a turn.
pub mod turn {
    pub fn spend(_: usize) {}
}

pub mod limits {
    pub const STREAK_MAX_COMMANDS: usize = 2;
    pub const LOCK_BUCKETS: usize = 2;
    pub const GLOBAL_FIRST_WAIT_MS: u64 = 100;
}

pub mod block {
    pub const BLOCK_BYTES: usize = 1;
    pub type Payload = [u8; BLOCK_BYTES];

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PageNo(pub u64);
}

pub mod volume {
    use crate::block::PageNo;

    #[derive(Debug, PartialEq, Eq)]
    pub enum ReadError {
        OutOfRange(PageNo),
    }

    pub trait Volume: Send + Sync {
        fn window(&self) -> crate::mapping::Window;
        fn touch(&self, page: PageNo) -> Result<(), ReadError>;
        fn is_mapped(&self, page: PageNo) -> bool;
        fn settle(&self) -> Result<(), ReadError>;
    }
}

pub fn warm<T>(_start: *const T, _from: usize, _len: usize) {}
