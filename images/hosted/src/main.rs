//! Pavo's server as a Linux process, for fast tests.

use clap::Parser;
use mimalloc::MiMalloc;
use pavo_api::{log, runtime};
use pavo_hosted::{CountingHeap, FileVolume, HostNetwork, StopSignals};
use std::error::Error;
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

/// Like the kernel's heap, it has lists of short blocks and 2 MiB pages.
#[global_allocator]
static HEAP: CountingHeap<MiMalloc> = CountingHeap(MiMalloc);

/// Serves a volume without the kernel.
#[derive(Parser)]
struct Flags {
    /// The volume's file, which is made if it is missing
    #[arg(long, default_value = "pavo.vol")]
    volume: PathBuf,
    /// The size of a new volume
    #[arg(long, default_value = "4G", value_parser = size)]
    size: u64,
    /// The memory by which limits are set. Linux's page cache is not bound by it
    #[arg(long, default_value = "512M", value_parser = size)]
    memory: u64,
    /// The address to listen at
    #[arg(long, default_value = "127.0.0.1")]
    bind: IpAddr,
    /// 0 picks a free one
    #[arg(long, default_value_t = 6379)]
    port: u16,
    /// A setting
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
}

fn size(text: &str) -> Result<u64, &'static str> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power = ["", "K", "M", "G", "T"].iter().position(|unit| unit.eq_ignore_ascii_case(&text[digits.len()..]));
    let bytes = digits.parse::<u64>().ok().zip(power).and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    bytes.ok_or("expected a size such as 512M or 4G")
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

fn serve(Flags { volume, size, bind: address, mut port, mut set, .. }: Flags) -> Result<(), Box<dyn Error>> {
    if port == 0 {
        port = TcpListener::bind((address, 0))?.local_addr()?.port();
    }
    set.push(("port".into(), port.to_string()));
    let format = set.extract_if(.., |(name, _)| name == "format").last().map(|(_, serial)| serial);
    let mut signals = StopSignals::catch()?;
    let volume = FileVolume::open_or_create(&volume, size).map_err(|error| format!("{}: {error}", volume.display()))?;
    let files = Arc::new(|path: &str| std::fs::read(path).map_err(|error| error.to_string()));
    let outside = pavo_redis::Outside { network: Arc::new(HostNetwork(address)), files };
    let server = pavo_redis::start(Arc::new(volume), outside, &set, format.as_deref())?;
    let stopper = server.clone();
    let stop = move || {
        signals.wait();
        stopper.request_shutdown();
    };
    runtime().spawn("signals", Box::new(stop))?;
    log!("listening on {address}:{}", server.port());
    log!("ready");
    server.wait_for_shutdown().map_err(|error| error.to_string())?;
    log!("stopped");
    Ok(())
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    pavo_hosted::run(flags.memory, || match serve(flags) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log!("error: {error}");
            ExitCode::FAILURE
        }
    })
}
