//! Random bytes: ChaCha20, keyed at boot from the CPU's generator and from timing jitter.

use crate::{clock, cpu, log};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use pavo_api::sync::SpinLock;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use x86_64::instructions::port::Port;
use x86_64::instructions::random::RdRand;

/// Rounds of 32 timings each, with and without the CPU's generator.
const JITTER_ROUNDS: [usize; 2] = [4, 256];

static HAS_CPU_SEED: AtomicBool = AtomicBool::new(false);
static GENERATOR: SpinLock<Option<ChaCha20Rng>> = SpinLock::new(None);

fn stir(generator: &mut ChaCha20Rng, input: [u8; 32]) {
    let mut key = [0; 32];
    generator.fill_bytes(&mut key);
    *generator = ChaCha20Rng::from_seed(core::array::from_fn(|at| key[at] ^ input[at]));
}

fn from_cpu() -> Option<[u8; 32]> {
    let (source, mut bytes) = (RdRand::new()?, [0; 32]);
    for word in bytes.as_chunks_mut().0 {
        // Some CPUs report success and give all ones.
        *word = (0..10).find_map(|_| source.get_u64().filter(|&value| value != u64::MAX))?.to_le_bytes();
    }
    Some(bytes)
}

pub fn start() {
    let seed = from_cpu();
    HAS_CPU_SEED.store(seed.is_some(), Relaxed);
    if seed.is_none() {
        log::line(format_args!("this CPU has no RDRAND, so random numbers rest on timing jitter alone"));
    }
    let mut generator = ChaCha20Rng::from_seed(seed.unwrap_or_default());
    generator.set_stream(clock::unix_micros());
    for _ in 0..JITTER_ROUNDS[usize::from(seed.is_none())] {
        let timing = |_| {
            // SAFETY: reading the system control port changes nothing.
            unsafe { Port::<u8>::new(0x61).read() };
            (clock::cycles() % 251) as u8
        };
        stir(&mut generator, core::array::from_fn(timing));
    }
    *GENERATOR.lock() = Some(generator);
    start_core();
}

pub fn start_core() {
    let mut canary = [0; 8];
    fill(&mut canary);
    cpu::set_stack_canary(u64::from_le_bytes(canary));
}

pub fn is_good() -> bool {
    HAS_CPU_SEED.load(Relaxed)
}

pub fn fill(bytes: &mut [u8]) {
    GENERATOR.lock().as_mut().expect("the generator is keyed at boot").fill_bytes(bytes);
}
