//! The first fiber: start everything, wait for a reason to stop, and stop everything.

use crate::fault_rate;
use crate::files::Files;
use crate::network::Network;
use crate::probe::{self, Probe};
use crate::settings::BootSettings;
use crate::storage::Storage;
use crate::time::Timekeeper;
use crate::watch::Watch;
use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;
use pavo_api::{Mapping, Volume, log, runtime};
use pavo_drivers::catalog;
use pavo_drivers::loss::{self, Losses};
use pavo_drivers::pci::Function;
use pavo_net::Stack;
use pavo_redis::{Outside, Settings};
use pavo_x86::boot_info::BootInfo;
use pavo_x86::limits::{COMMAND_LINE_MAX_BYTES, SETTINGS_FILE_MAX_BYTES};
use pavo_x86::{memory, power, profile, screen};

const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

#[unsafe(no_mangle)]
fn pavo_main(boot: &'static BootInfo) -> ! {
    match run(boot) {
        Ok(()) => power::stop(),
        Err(reason) => power::fail(format_args!("{reason}")),
    }
}

fn read_settings(boot: &BootInfo) -> Result<BootSettings, String> {
    let too_long = |what: &str, limit: usize| format!("{what} is longer than {limit} bytes");
    BootSettings::parse(
        boot.settings_file.get().ok_or_else(|| too_long(pavo_settings_file::FILE_NAME, SETTINGS_FILE_MAX_BYTES))?,
        boot.command_line.get().ok_or_else(|| too_long("the command line", COMMAND_LINE_MAX_BYTES))?,
    )
}

/// Checks the server's settings before any device is touched, while a refusal can still name its line.
fn server_settings(settings: BootSettings) -> Result<Vec<(String, String)>, String> {
    let mut trial = Settings::new(runtime().stats().memory_bytes);
    let check = |setting: crate::settings::Setting| match trial.set(&setting.name, setting.value.as_bytes()) {
        Ok(()) => Ok((setting.name, setting.value)),
        Err(error) => Err(setting.refuse(error)),
    };
    settings.into_rest().into_iter().map(check).collect()
}

fn none_usable(what: &str, functions: &[Function]) -> String {
    functions.iter().filter(|function| !function.is_bridge()).for_each(|function| log!("found {function}"));
    format!("no usable {what}")
}

fn run(boot: &'static BootInfo) -> Result<(), String> {
    let mut settings = read_settings(boot)?;
    let mut time = Timekeeper::new(&mut settings)?;
    let files = Files::new(boot, &mut settings)?;
    let probe = settings.take_as("probe", Probe::NAMES, Probe::parse)?;
    let probe_span = settings.take_as("probe-ms", fault_rate::SPANS, fault_rate::parse_span)?;
    let is_profiled = settings.take_yes("profile")?;
    let losses = settings.take_as("lose", Losses::EXPECTED, Losses::parse)?;
    let network = Network::new(&mut settings)?;
    let mut storage = Storage::new(&mut settings)?;
    let overrides = server_settings(settings)?;
    if is_profiled {
        profile::start();
    }
    if let Some(losses) = losses {
        log!("lose= is set, so notifications are lost on purpose and every request is slow");
        losses.start();
    }

    let functions = pavo_x86::pci_functions();
    functions
        .iter()
        .filter(|function| catalog::is_missed(function))
        .for_each(|function| log!("no driver for {function}"));
    time.follow_local_clock(&mut |_| {});
    // DHCP goes on while the volume is opened.
    let uses_dhcp = network.settings.uses_dhcp();
    let stack = network.start(&functions)?;
    stack.as_ref().map(|stack| time.follow_servers(stack)).transpose()?;
    let disk = storage
        .open(&functions)?
        .ok_or_else(|| none_usable("disk; Pavo drives NVMe, virtio-blk, virtio-scsi and NVDIMMs", &functions))?;
    let volume = memory::mount(disk.queues());
    pavo_x86::release_cores();
    let mapping = || Arc::new(Mapping::new(volume.clone()));
    let result = match (probe, stack) {
        (Some(Probe::Faults), _) => probe::faults(mapping()),
        (Some(Probe::FaultRate), _) => fault_rate::measure(mapping(), probe_span),
        (Some(Probe::SizePoll), _) => probe::size_poll(mapping()),
        (Some(Probe::Memory), _) => probe::memory(mapping()),
        (Some(Probe::Crash(crash)), _) => probe::crash(crash, &mapping()),
        (_, None) => Err(none_usable("network card; Pavo drives virtio-net and Intel's e1000e and igb", &functions)),
        (_, Some(stack)) => storage
            .erasable(&mapping())
            .and_then(|format| serve(volume.clone(), stack, &overrides, format, (time, files, uses_dhcp))),
    };
    volume.with_device(|disk| disk.shut_down());
    if losses.is_some() {
        log!("{} doorbells were lost on purpose", loss::lost_doorbells());
    }
    result
}

fn serve(
    volume: Arc<dyn Volume>,
    stack: Stack,
    overrides: &[(String, String)],
    format: Option<&str>,
    (time, files, uses_dhcp): (Timekeeper, Files, bool),
) -> Result<(), String> {
    screen::set_status("opening the volume");
    let stats = volume.stats();
    let device = format!("device {}, {} MiB, {} driver", stats.serial, volume.pages() / 256, stats.driver);
    let readable = files.clone();
    let outside = Outside { network: Arc::new(stack.clone()), files: Arc::new(move |path| readable.read(path)) };
    let server = pavo_redis::start(volume, outside, overrides, format).map_err(|it| it.to_string())?;
    let console_port = pavo_console::start(server.clone(), &stack, Box::new(pavo_x86::log::recent))
        .map_err(|error| format!("the console cannot start: {error}; see the setting console-port"))?;
    let watch = Watch { server: server.clone(), stack: stack.clone(), time, files, uses_dhcp, console_port, device };
    runtime().spawn("watch", Box::new(move || watch.run())).map_err(|error| error.to_string())?;

    let closed = server.wait_for_shutdown();
    profile::report();
    screen::set_status("stopping");
    let deadline = runtime().now() + DRAIN_TIMEOUT;
    while !stack.is_drained() && runtime().now() < deadline {
        runtime().sleep(Duration::from_millis(1));
    }
    closed.map_err(|error| format!("the volume was not closed cleanly: {error}"))
}
