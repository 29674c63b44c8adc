//! The stack against a second smoltcp host, and against frames made by hand.

/// Makes a test of each function for each number of cores, and of the card's pairs of queues if that is not one.
macro_rules! test_on_cores {
    ($cores:tt: $($test:ident),+ $(,)?) => { $(test_on_cores!(@one $test $cores);)+ };
    (@one $test:ident [$($name:ident = $cores:literal $(/ $queues:literal)?),+]) => {
        mod $test {
            $(#[test]
            fn $name() {
                crate::world::CORES.set($cores);
                $(crate::world::QUEUES.set($queues);)?
                super::$test();
            })+
        }
    };
}

macro_rules! test_on_any_machine {
    ($($tests:tt)+) => {
        test_on_cores!([one_core = 1, two_cores = 2, four_cores = 4, two_queues = 2 / 2, too_few_queues = 4 / 3]: $($tests)+);
    };
}

mod addressing;
mod cores;
mod forgery;
mod hostile;
mod packets;
mod queues;
mod streams;
mod threads;
mod world;
