//! The NVMe drivers' limits and timers.

use core::time::Duration;

/// How long an admin command may take.
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// Commands' ages are counted in this many steps of the timeout, so that submitting one reads no clock.
pub const TIMEOUT_STEPS: u8 = 8;

/// How often a queue with commands in flight repeats its doorbells and looks for commands to retry.
pub const TICK: Duration = Duration::from_millis(10);

/// How often a command is submitted again after a transient error. An I/O command first waits 1, 2, 4 and 8 ticks.
pub const RETRIES_MAX: u8 = 4;

pub const DEALLOCATE_MAX_PAGES: u64 = 1 << 18;
pub const NAMESPACES_MAX: u32 = 1024;
