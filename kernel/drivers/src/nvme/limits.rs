//! The NVMe drivers' limits and timers.

use core::time::Duration;

/// How long an admin command may take.
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// Commands' ages are counted in this many steps of the timeout, so that submitting one reads no clock.
pub const TIMEOUT_STEPS: u8 = 8;

pub const NAMESPACES_MAX: u32 = 1024;
