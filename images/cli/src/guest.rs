//! The QEMU process: its output as events, and its end.
//!
//! QEMU never outlives this process, and holds the volume's lock for as long as it lives. It never sees a signal that
//! asks for a stop: it would end at once, which is a power cut to the guest.

use anyhow::{Context, Result, bail};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use std::ffi::c_int;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::UNIX_EPOCH;

/// Each of these asks for a clean stop.
pub const STOP_SIGNALS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

/// The guest's lines that [`Guest::tell_time`] and [`Guest::tell_files`] answer.
pub const TIME_QUESTION: &str = "pavo: time?";
pub const FILES_QUESTION: &str = "pavo: files?";

/// What a byte on the serial line asks of the guest.
#[derive(Clone, Copy)]
pub enum Request {
    Shutdown = 0x03,
    AskForFiles = 0x06,
    Profile = 0x10,
}

pub enum Event {
    /// A line from the guest's serial port.
    Serial(String),
    /// A line from QEMU itself.
    Diagnostic(String),
    /// QEMU has ended, and all its lines have been sent.
    Ended,
    /// The user asks to stop.
    Signal,
    /// The files of TLS have changed, to this.
    Files(String),
    /// The user asks for the profiler's samples.
    Profile,
}

pub struct Guest {
    qemu: Child,
}

impl Guest {
    /// Call on the main thread: Linux kills QEMU when the thread that started it ends.
    pub fn start(mut command: Command, volume_lock: BorrowedFd<'_>, events: Sender<Event>) -> Result<Self> {
        // In a group of its own, QEMU gets nothing from the terminal's keys.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        fcntl_setfd(volume_lock, FdFlags::empty())?;
        let parent = getpid();
        let depend_on_parent = move || {
            block_stop_signals()?;
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
        };
        // SAFETY: between fork and exec the closure makes three system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(depend_on_parent) };

        let program = command.get_program().to_owned();
        let mut qemu = match command.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("QEMU is missing: {program:?} was not found; install it (on Debian, the package qemu-system-x86)")
            }
            qemu => qemu.with_context(|| format!("cannot start {program:?}"))?,
        };
        let (serial, diagnostics) = qemu.stdout.take().zip(qemu.stderr.take()).expect("both are piped");
        thread::spawn(move || {
            thread::scope(|scope| {
                scope.spawn(|| send_lines(diagnostics, Event::Diagnostic, &events));
                send_lines(serial, Event::Serial, &events);
            });
            let _ = events.send(Event::Ended);
        });
        Ok(Self { qemu })
    }

    fn send(&mut self, bytes: &[u8]) {
        // A failure means that QEMU has ended, which is an event of its own.
        let _ = self.qemu.stdin.as_mut().expect("it is piped").write_all(bytes);
    }

    pub fn request(&mut self, request: Request) {
        self.send(&[request as u8]);
    }

    pub fn tell_time(&mut self) {
        self.send(format!("\x14{:x}\n", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()).as_bytes());
    }

    pub fn tell_files(&mut self, files: &str) {
        self.send(format!("\x15{files}\n").as_bytes());
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.qemu.wait()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

/// A service manager signals every process of a service. Ignoring the signals would not last, since QEMU installs
/// handlers for them, but it leaves the mask that it inherits.
fn block_stop_signals() -> io::Result<()> {
    let mut set = MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: `sigemptyset` initialises the set before the other calls read it.
    let status = unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in STOP_SIGNALS {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut())
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn send_lines(pipe: impl Read, event: fn(String) -> Event, events: &Sender<Event>) {
    for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        if !line.is_empty() {
            let _ = events.send(event(line.into_owned()));
        }
    }
}
