//! What kind of machine is simulated, and what goes wrong in it.

use fastrand::Rng;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deallocation {
    Zeroes,
    /// The command succeeds and the old bytes stay.
    Ignored,
    Unsupported,
}

/// May be changed between boots, through [`crate::Sim::config`].
#[derive(Clone, Debug)]
pub struct Config {
    /// The size of a new disk.
    pub volume_pages: u64,
    pub cores: usize,
    /// A machine gets more if this is less than 16 for each core.
    pub cache_frames: u32,
    /// How many entries a page table has, if tables take frames. With a few, a small disk is like a vast one.
    pub table_entries: Option<u64>,
    /// What [`pavo_api::Runtime::stats`] reports.
    pub memory_bytes: u64,
    /// The chance of a fiber switch before each access to the volume.
    pub switch_chance: f32,
    /// With several cores, the chance that one stalls at each [`pavo_api::preemption::point`] while the others run.
    pub preemption_chance: f32,
    /// The chance that a park ends for no reason.
    pub spurious_wake_chance: f32,
    /// Most commands take up to this long, and a few take twenty times as long.
    pub latency: Duration,
    pub queue_depth: usize,
    pub transfer_max_pages: usize,
    pub deallocation: Deallocation,
    /// Ends each boot as a crash would: the device keeps its power, and what was unflushed stays so for the next boot.
    pub device_stays_powered: bool,
    /// A boot that takes more steps, or more virtual time, is reported as stuck.
    pub steps_max: u64,
    pub time_max: Duration,
    /// A fiber that uses more of the host's processor than this without a switch is reported, by name.
    pub turn_max: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            volume_pages: 2048,
            cores: 1,
            cache_frames: 32,
            table_entries: None,
            memory_bytes: 128 << 20,
            switch_chance: 0.1,
            preemption_chance: 0.1,
            spurious_wake_chance: 0.01,
            latency: Duration::from_micros(100),
            queue_depth: 32,
            transfer_max_pages: 8,
            deallocation: Deallocation::Zeroes,
            device_stays_powered: false,
            steps_max: 200_000_000,
            time_max: Duration::from_secs(3600),
            turn_max: None,
        }
    }
}

impl Config {
    /// A machine whose cores, cache, scheduler and device are drawn from the seed.
    pub fn varied(seed: u64, volume_pages: u64) -> Self {
        fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
            choices[rng.usize(..choices.len())]
        }
        let rng = &mut Rng::with_seed(!seed);
        Self {
            volume_pages,
            cache_frames: pick(rng, &[16, 24, 48, 128]),
            switch_chance: pick(rng, &[0.0, 0.02, 0.2, 1.0]),
            latency: Duration::from_micros(pick(rng, &[2, 30, 300])),
            queue_depth: pick(rng, &[1, 4, 32, 256]),
            transfer_max_pages: pick(rng, &[1, 4, 64]),
            deallocation: pick(rng, &[Deallocation::Zeroes, Deallocation::Ignored, Deallocation::Unsupported]),
            cores: pick(rng, &[1, 2, 4]),
            preemption_chance: pick(rng, &[0.01, 0.05, 0.25]),
            ..Self::default()
        }
    }
}

/// The chance of each fault, for each command.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub read_error: f32,
    /// The read succeeds with one bit wrong. The disk is unharmed; see [`crate::Disk::flip_bit`] for that.
    pub read_flip: f32,
    /// A failed write or deallocation may still have changed any of its sectors.
    pub write_error: f32,
    pub flush_error: f32,
    pub deallocate_error: f32,
    /// These two are for each block that a command allocates, and each charge to its client. While either is set,
    /// the power must stay on: a fiber that waits in the allocator cannot be unwound.
    pub allocation_refusal: f32,
    pub allocation_delay: f32,
}

/// When the power goes, counted from the moment at which this is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Never,
    /// A step is one turn of one fiber.
    AfterSteps(u64),
    /// An event is the submission or the completion of a write, a flush or a deallocation.
    AfterEvents(u64),
}
