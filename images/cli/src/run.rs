//! `pavo run`: checks what it can, starts QEMU, and watches the guest until it ends.

use crate::forwarding::Forwarding;
use crate::guest::{Event, FILES_QUESTION, Guest, Request, STOP_SIGNALS, TIME_QUESTION};
use crate::limits::{MEMORY_MIN, SHUTDOWN_REPEAT, SHUTDOWN_WAIT, VOLUME_MIN};
use crate::log::{say, undated, warn};
use crate::options::{Boot, RunOptions};
use crate::qemu::{Aio, Machine, Network, SERIAL};
use crate::secrets::{self, PasswordOutlet};
use crate::service;
use crate::settings::Settings;
use crate::tap::Tap;
use crate::tls::TlsFiles;
use crate::volume::VolumeFile;
use anyhow::{Result, bail, ensure};
use pavo_redis::GENERATED_PASSWORD_NOTICE;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::Signals;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

pub fn run(options: &RunOptions) -> Result<()> {
    if let Err(error) = secrets::hide_arguments() {
        warn(format_args!("pavo: other users can see the password that --set gives, so use --settings: {error}"));
    }
    check_sizes(options)?;
    let mut settings = Settings::read(options.settings_file.as_deref(), &options.settings)?;
    // QEMU's clock chip drops the fraction of a second, which would make every deadline late.
    settings.set_default("host-clock", "yes");
    let is_node = settings.is("cluster-enabled", "yes");
    ensure!(is_node || options.cluster_port.is_none(), "--cluster-port needs --set cluster-enabled=yes");
    let tls_files = TlsFiles::named(options, &mut settings)?;
    let files = tls_files.as_ref().map(TlsFiles::read).transpose()?.unwrap_or_default();
    let (network, forwarding) = match &options.tap {
        Some(name) => {
            options.tls_port.iter().for_each(|port| settings.set("tls-port", &port.to_string()));
            options.cluster_port.iter().for_each(|port| settings.set("cluster-port", &port.to_string()));
            (Network::Tap(Tap::find(name)?), None)
        }
        None => {
            let forwarding = Forwarding::bind(options, &mut settings)?;
            choose_protection(options, &mut settings);
            (forwarding.network(&settings)?, Some(forwarding))
        }
    };
    let machine = Machine::new(options, network, &settings)?;
    raise_descriptor_limit();

    let (sender, events) = mpsc::channel();
    send_signals(sender.clone())?;
    tls_files.into_iter().for_each(|tls_files| tls_files.watch(files.clone(), sender.clone()));
    let erase = settings.format.as_deref() == Some(SERIAL);
    let volume = VolumeFile::prepare(&options.volume, options.size, erase, say)?;
    machine.growth.watch(volume.lock().try_clone_to_owned()?.into(), volume.size())?;
    let has_boot_loader = options.boot != Boot::Direct;
    let password = PasswordOutlet::choose(volume.path(), options.is_exposed());
    let mut watcher =
        Watcher { volume, forwarding, files, password, events, sender, stopping_since: None, has_boot_loader };
    let mut ending = watcher.boot(&machine, Aio::IoUring)?;
    if ending.lacks_io_uring() {
        ending = watcher.boot(&machine, Aio::Threads)?;
    }
    ending.failure = ending.failure.map(|failure| settings.locate(failure));
    ending.into_result()
}

/// To the guest every client is another host, so protected mode holds for all of them or for none. It is given either
/// way, since a `no` that the volume has stored was meant for another network.
fn choose_protection(options: &RunOptions, settings: &mut Settings) {
    settings.set_default("protected-mode", if options.is_exposed() { "yes" } else { "no" });
    if options.is_exposed() && settings.is("protected-mode", "no") {
        warn(format_args!("pavo: protected-mode=no, so without a password all who reach {} get in", options.bind));
    }
}

fn check_sizes(options: &RunOptions) -> Result<()> {
    let (memory, size) = (options.memory, options.size.unwrap_or(VOLUME_MIN));
    ensure!(memory >= MEMORY_MIN, "{memory} is too little memory; give --memory {MEMORY_MIN} or more");
    ensure!(size >= VOLUME_MIN, "{size} is too small for a volume; give --size {VOLUME_MIN} or more");
    for (flag, size) in [("--memory", memory), ("--size", size)] {
        ensure!(size.is_whole_mebibytes(), "{flag} {size} is not a multiple of 1M");
    }
    Ok(())
}

/// A client costs two descriptors here and one in QEMU, which inherits the limit.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        warn(format_args!("pavo: cannot raise the limit on open files, so fewer clients can connect: {error}"));
    }
}

fn send_signals(events: Sender<Event>) -> Result<()> {
    let mut signals = Signals::new(STOP_SIGNALS.into_iter().chain([SIGUSR1]))?;
    let event = |signal| if signal == SIGUSR1 { Event::Profile } else { Event::Signal };
    thread::spawn(move || signals.forever().try_for_each(|signal| events.send(event(signal))));
    Ok(())
}

struct Watcher {
    volume: VolumeFile,
    /// Taken when the guest is ready.
    forwarding: Option<Forwarding>,
    /// Those of TLS, as the guest takes them.
    files: String,
    password: PasswordOutlet,
    events: Receiver<Event>,
    sender: Sender<Event>,
    stopping_since: Option<Instant>,
    has_boot_loader: bool,
}

impl Watcher {
    /// Runs QEMU once, to its end.
    fn boot(&mut self, machine: &Machine<'_>, aio: Aio) -> Result<Ending> {
        let command = machine.command(&self.volume, aio);
        let mut guest = Guest::start(command, self.volume.lock(), self.sender.clone())?;
        let mut ending = Ending::default();
        loop {
            if let Some(since) = self.stopping_since {
                ensure!(
                    since.elapsed() < SHUTDOWN_WAIT,
                    "the guest did not stop within {SHUTDOWN_WAIT:?} and was killed; the next start recovers its log"
                );
                guest.request(Request::Shutdown);
            }
            let event = match self.stopping_since {
                Some(_) => self.events.recv_timeout(SHUTDOWN_REPEAT).ok(),
                None => self.events.recv().ok(),
            };
            match event {
                Some(Event::Serial(line)) if line.ends_with(TIME_QUESTION) => guest.tell_time(),
                Some(Event::Serial(line)) if line.ends_with(FILES_QUESTION) => guest.tell_files(&self.files),
                Some(Event::Files(files)) => {
                    self.files = files;
                    guest.request(Request::AskForFiles);
                }
                Some(Event::Serial(line)) => self.on_serial(undated(&line), &mut ending)?,
                Some(Event::Diagnostic(line)) if ending.booted => warn(line),
                Some(Event::Diagnostic(line)) => ending.diagnostics.push(line),
                Some(Event::Signal) => self.on_signal()?,
                Some(Event::Profile) => guest.request(Request::Profile),
                Some(Event::Ended) => return Ok(Ending { status: guest.wait()?, ..ending }),
                None => {}
            }
        }
    }

    fn on_serial(&mut self, line: &str, ending: &mut Ending) -> Result<()> {
        // Firmware and GRUB draw on the serial line too, until the kernel's first word. Only their errors matter.
        let line = match (line.find("pavo: "), line.find("error: ")) {
            _ if ending.booted || !self.has_boot_loader => line,
            (Some(start), _) => &line[start..],
            (None, Some(start)) => bail!("the boot loader failed: {}", line[start + "error: ".len()..].escape_debug()),
            (None, None) => return Ok(()),
        };
        ending.booted = true;
        ending.diagnostics.drain(..).for_each(warn);
        if let Some(cause) = line.strip_prefix("pavo: error: ") {
            ending.failure = Some(cause.into());
        } else if let Some(reason) = line.strip_prefix("pavo: panic: ") {
            ending.failure.get_or_insert(format!("the guest panicked: {reason}"));
        } else if let Some(password) = line.strip_prefix(&format!("pavo: {GENERATED_PASSWORD_NOTICE}")) {
            self.password.show(line, password);
        } else {
            say(line);
        }
        ending.stopped |= line == "pavo: stopped";
        if line.starts_with("pavo: ready") {
            self.volume.keep();
            self.forwarding.take().map(Forwarding::serve).transpose()?;
            service::notify(service::READY);
        }
        Ok(())
    }

    fn on_signal(&mut self) -> Result<()> {
        match self.stopping_since {
            None => {
                say("pavo: shutting down; a second Ctrl-C kills the guest");
                service::notify(service::STOPPING);
                self.stopping_since = Some(Instant::now());
            }
            // `make` and `timeout` pass on a signal that their whole group has had, so one request can arrive twice.
            Some(since) if since.elapsed() < SHUTDOWN_REPEAT => {}
            Some(_) => bail!("the guest was killed on a second signal; the next start recovers its log"),
        }
        Ok(())
    }
}

/// What one run of QEMU came to.
#[derive(Default)]
struct Ending {
    status: ExitStatus,
    /// The guest has said something.
    booted: bool,
    /// The guest has said that it closed the store.
    stopped: bool,
    /// The guest's refusal or panic.
    failure: Option<String>,
    /// What QEMU said before the guest said anything.
    diagnostics: Vec<String>,
}

impl Ending {
    /// QEMU may be built without io_uring, and a container or a sysctl may forbid it. Only trying tells.
    fn lacks_io_uring(&self) -> bool {
        let about_aio = |line: &String| cause(line).contains("io_uring") || cause(line).contains("aio");
        !self.booted && self.diagnostics.iter().any(about_aio)
    }

    fn into_result(self) -> Result<()> {
        match self.failure {
            Some(failure) => bail!(failure),
            None if self.stopped => Ok(()),
            None if self.diagnostics.is_empty() => bail!("QEMU ended before the guest had shut down ({})", self.status),
            None => bail!(
                "QEMU could not start: {}",
                self.diagnostics.iter().map(|line| cause(line)).collect::<Vec<_>>().join("; ")
            ),
        }
    }
}

/// One of QEMU's messages, without the program's name and the argument that it repeats.
fn cause(line: &str) -> &str {
    let Some((_, rest)) = line.split_once(": ").filter(|(program, _)| program.contains("qemu")) else { return line };
    rest.split_once(": ").filter(|(argument, _)| argument.starts_with('-')).map_or(rest, |(_, cause)| cause)
}
