//! The machine's limits.

/// Less usable memory than this is refused at boot. Firmware keeps a little of a 64 MiB machine.
pub const MEMORY_MIN_BYTES: u64 = 56 << 20;

/// Memory above this address is not used, since frame numbers have 32 bits.
pub const PHYSICAL_MAX_BYTES: u64 = 1 << 43;

/// Separate stretches of usable memory. Any more are not used.
pub const MEMORY_RANGES_MAX: usize = 128;

pub const COMMAND_LINE_MAX_BYTES: usize = 8192;
pub const SETTINGS_FILE_MAX_BYTES: usize = 64 << 10;
/// The other files that the loader brings. They stay where it put them.
pub const BOOT_FILES_MAX: usize = 32;
pub const BOOT_FILE_MAX_BYTES: u64 = 1 << 20;
pub const BOOT_FILE_NAME_MAX_BYTES: usize = 256;

/// Frames that the cache and the heap leave free, for work that cannot wait for one.
pub const RESERVE_FRAMES: u32 = 768;

/// The part of the reserve that only a growing stack may take.
pub const STACK_RESERVE_FRAMES: u32 = 256;

/// The heap squeezes the cache below this, plus a frame for each fiber's stack to grow by, only as its last resort.
pub const CACHE_FLOOR_FRAMES: u32 = 1024;

/// What a connection pays for its fiber's stack.
pub const STACK_BASE_FRAMES: u32 = (pavo_api::memory::STACK_BASE_BYTES >> 12) as u32;

/// A stack that grows past this is charged to its command.
pub const STACK_UNCHARGED_PAGES: u32 = 4;

/// Stacks keep pages that they are not using, for speed, while those come to less than this share of memory.
pub const STACK_SPARE_DIVISOR: u64 = 32;

/// A fiber's stack. Only the pages that it touches take memory.
pub const STACK_PAGES: usize = 240;

/// Unmapped pages below each stack. The sum with [`STACK_PAGES`] is odd, so that stacks spread over the TLB's sets.
pub const STACK_GUARD_PAGES: usize = 17;

/// Fibers, shared out evenly among the cores. A small machine has one for each 16 KiB of its memory.
pub const FIBERS_MAX: usize = 65536;

/// A core is started only if the machine has this much memory for each.
pub const CORE_MEMORY_BYTES: u64 = 16 << 20;

/// A core that has not answered by then is left out.
pub const CORE_START_MAX_MS: u64 = 5000;

/// A further core's stacks. The first core's are in `boot/entry.s`.
pub const SCHEDULER_STACK_BYTES: usize = 256 << 10;
pub const EXCEPTION_STACK_BYTES: [usize; 3] = [64 << 10, 4 << 10, 32 << 10];

/// How long a virtual core halts when it has spun for long, so that its host can run the core that it waits for.
pub const RELAX_US: u64 = 50;

/// Fibers that run between two polls of the devices. With more, the core, the devices and the clients take turns to
/// work instead of overlapping.
pub const ROUND_MAX_FIBERS: u32 = 16;

/// Longer heap blocks have frames of their own, which go back to the pool when they are freed.
pub const ARENA_BLOCK_MAX_BYTES: usize = 128 << 10;

/// The step by which the arena of shorter blocks grows and shrinks.
pub const ARENA_CHUNK_BYTES: usize = 512 << 10;

/// The cached pages that may be moved to make one long block contiguous. A block that needs more gets 4 KiB pages.
pub const RUN_MOVES_MAX_PAGES: usize = 2048;

/// The search for contiguous frames passes this many runs that are too short.
pub const RUN_SEARCH_MAX_GAPS: usize = 4096;

/// Freed short blocks that a core keeps for reuse.
pub const QUICK_LISTS_MAX_BYTES: usize = 256 << 10;

/// Freed long blocks that stay mapped for reuse.
pub const SPARE_BLOCKS_MAX_BYTES: usize = 4 << 20;

/// How long a fiber waits for memory for a long block, and for a short one, before it draws on the reserve.
pub const LONG_BLOCK_WAIT_MS: u64 = 500;
pub const SHORT_BLOCK_WAIT_MS: u64 = 10_000;

/// More unmapped pages than this flush the whole TLB rather than one entry each.
pub const INVALIDATIONS_MAX: usize = 32;

/// A shorter copy or fill is over before a string instruction has got going.
pub const STRING_MOVE_MIN_BYTES: usize = 2048;

/// A fiber that keeps its core for longer is named in the log.
pub const TURN_REPORTED_MS: u64 = 500;

/// How often the scheduler tidies up, and so the longest halt.
pub const TICK_MS: u64 = 50;

/// The longest halt while the volume's device has work, in case it raises no interrupt.
pub const DEVICE_HALT_MAX_MS: u64 = 5;

/// A longer line of the log is cut.
pub const LOG_LINE_MAX_BYTES: usize = 1024;

/// The newest part of the log that stays in memory.
pub const LOG_RING_BYTES: usize = 64 << 10;

/// The pause between a panic and the restart. It doubles while each panic comes this early in its run.
pub const PANIC_PAUSE_MIN_SECONDS: u64 = 10;
pub const PANIC_PAUSE_MAX_SECONDS: u64 = 600;
pub const PANIC_EARLY_SECONDS: u64 = 300;
