//! What the whole process has used so far, in all its threads and in the kernel.

use crate::Result;
use std::time::{Duration, Instant};

pub struct Reading {
    pub time: Instant,
    pub cpu: Duration,
    /// Bytes that the process has caused to be sent to a device.
    pub written_bytes: u64,
}

impl Reading {
    pub fn take() -> Result<Self> {
        let io = std::fs::read_to_string("/proc/self/io")?;
        let written = io.lines().find_map(|line| line.strip_prefix("write_bytes: "));
        let written_bytes = written.ok_or("/proc/self/io has no write_bytes")?.parse()?;
        let mut cpu = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a `timespec`.
        if unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut cpu) } != 0 {
            return Err(std::io::Error::last_os_error().into());
        }
        Ok(Self { time: Instant::now(), cpu: Duration::new(cpu.tv_sec as u64, cpu.tv_nsec as u32), written_bytes })
    }
}
