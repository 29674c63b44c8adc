//! The first fiber: start everything, watch for a reason to stop, and stop everything.

use crate::probe::{self, Probe};
use crate::settings::BootSettings;
use crate::storage::Storage;
use crate::{fault_rate, network};
use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;
use pavo_api::{Mapping, Volume, log, runtime};
use pavo_drivers::loss::{self, Losses};
use pavo_drivers::pci::Function;
use pavo_net::Stack;
use pavo_redis::{Server, Settings};
use pavo_x86::boot_info::BootInfo;
use pavo_x86::limits::{COMMAND_LINE_MAX_BYTES, SETTINGS_FILE_MAX_BYTES};
use pavo_x86::{clock, firmware, memory, power, profile, screen};

/// Control-C and control-P on the serial port.
const STOP_BYTE: u8 = 0x03;
const PROFILE_BYTE: u8 = 0x10;

const WATCH_PERIOD: Duration = Duration::from_millis(50);
const ADDRESS_WATCH_PERIOD: Duration = Duration::from_millis(2);
const ADDRESS_PATIENCE: Duration = Duration::from_secs(10);
const CLOCK_PERIOD: Duration = Duration::from_secs(10);
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

#[unsafe(no_mangle)]
fn pavo_main(boot: &BootInfo) -> ! {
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

fn run(boot: &BootInfo) -> Result<(), String> {
    let mut settings = read_settings(boot)?;
    if let Some(micros) = settings.take_as("power-on-time", "microseconds since 1970", |value| value.parse().ok())? {
        clock::set_power_on_time(micros);
    }
    let probe = settings.take_as("probe", Probe::NAMES, Probe::parse)?;
    let probe_span = settings.take_as("probe-ms", fault_rate::SPANS, fault_rate::parse_span)?;
    let yes_or_no = |value: &str| matches!(value, "yes" | "no").then(|| value == "yes");
    let is_profiled = settings.take_as("profile", "yes or no", yes_or_no)?;
    let losses = settings.take_as("lose", Losses::EXPECTED, Losses::parse)?;
    let addressing = network::addressing(&mut settings)?;
    let storage = Storage::new(&mut settings)?;
    let overrides = server_settings(settings)?;
    if is_profiled == Some(true) {
        profile::start();
    }
    if let Some(losses) = losses {
        log!("lose= is set, so notifications are lost on purpose and every request is slow");
        losses.start();
    }

    let functions = pavo_x86::pci_functions();
    // DHCP goes on while the volume is opened.
    let stack = network::start(&functions, addressing);
    let disk = storage.open(&functions)?.ok_or_else(|| none_usable("NVMe device or NVDIMM", &functions))?;
    let volume = memory::mount(disk.queues());
    pavo_x86::release_cores();
    let mapping = || Arc::new(Mapping::new(volume.clone()));
    let result = match (probe, stack) {
        (Some(Probe::Faults), _) => probe::faults(mapping()),
        (Some(Probe::FaultRate), _) => fault_rate::measure(mapping(), probe_span),
        (Some(Probe::SizePoll), _) => probe::size_poll(mapping()),
        (Some(Probe::Memory), _) => probe::memory(mapping()),
        (Some(Probe::Crash(crash)), _) => probe::crash(crash, &mapping()),
        (_, None) => Err(none_usable("network card; Pavo drives virtio-net and Intel's 82574", &functions)),
        (_, Some(stack)) => {
            storage.erasable(&mapping()).and_then(|format| serve(volume.clone(), stack, &overrides, format))
        }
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
) -> Result<(), String> {
    screen::set_status("opening the volume");
    let stats = volume.stats();
    let device = format!("device {}, {} MiB, {} driver", stats.serial, volume.pages() / 256, stats.driver);
    let server = pavo_redis::start(volume, Arc::new(stack.clone()), overrides, format).map_err(|it| it.to_string())?;
    let console_port = pavo_console::start(server.clone(), &stack, Box::new(pavo_x86::log::recent))
        .map_err(|error| format!("the console cannot start: {error}; see the setting console-port"))?;
    let watched = (server.clone(), stack.clone());
    runtime()
        .spawn("watch", Box::new(move || watch(&watched.0, &watched.1, console_port, &device)))
        .map_err(|error| error.to_string())?;

    let closed = server.wait_for_shutdown();
    profile::report();
    screen::set_status("stopping");
    let deadline = runtime().now() + DRAIN_TIMEOUT;
    while !stack.is_drained() && runtime().now() < deadline {
        runtime().sleep(Duration::from_millis(1));
    }
    closed.map_err(|error| format!("the volume was not closed cleanly: {error}"))
}

/// Announces the address whenever it changes, and polls what raises no interrupt.
fn watch(server: &Server, stack: &Stack, console_port: Option<u16>, device: &str) -> ! {
    let (mut announced, mut complaint_due) = (None, Some(runtime().now() + ADDRESS_PATIENCE));
    let mut clock_due = runtime().now();
    screen::set_status("waiting for an address from DHCP");
    loop {
        let (now, address) = (runtime().now(), stack.address());
        match (core::mem::replace(&mut announced, address), address) {
            (before, Some(address)) if before != Some(address) => {
                complaint_due = None;
                let console = console_port.map(|port| format!("; console http://{address}:{port}")).unwrap_or_default();
                screen::set_status(&format!("serving on {address}:{}{console}", server.port()));
                log!("ready on {address}:{} after {} ms{console}; {device}", server.port(), now.0 / 1_000_000);
            }
            (Some(_), None) => screen::set_status("the address has expired; waiting for another from DHCP"),
            _ => {}
        }
        if complaint_due.take_if(|due| now >= *due).is_some() {
            log!("no answer from a DHCP server yet; check the cable, or set ip=ADDRESS/PREFIX");
        }
        let input = pavo_x86::log::read_input();
        if input == Some(STOP_BYTE) || firmware::get().take_power_button() {
            server.request_shutdown();
        } else if input == Some(PROFILE_BYTE) {
            profile::report();
        }
        if now >= clock_due {
            clock_due = now + CLOCK_PERIOD;
            clock::follow_real_time_clock();
        }
        if input.is_none() {
            runtime().sleep(if complaint_due.is_some() { ADDRESS_WATCH_PERIOD } else { WATCH_PERIOD });
        }
    }
}
