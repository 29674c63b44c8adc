//! The stack against a second smoltcp host, and against frames made by hand.

/// Makes a test of each function for each number of cores.
macro_rules! test_on_cores {
    ($cores:tt: $($test:ident),+ $(,)?) => { $(test_on_cores!(@one $test $cores);)+ };
    (@one $test:ident [$($name:ident = $cores:literal),+]) => {
        mod $test {
            $(#[test]
            fn $name() {
                crate::world::CORES.set($cores);
                super::$test();
            })+
        }
    };
}

macro_rules! test_on_any_machine {
    ($($tests:tt)+) => { test_on_cores!([one_core = 1, two_cores = 2, four_cores = 4]: $($tests)+); };
}

mod addressing;
mod cores;
mod hostile;
mod packets;
mod streams;
mod threads;
mod world;
