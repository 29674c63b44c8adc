//! Keeps the date right, by the best source that answers: a time server, `pavo run`, or the machine's own clock.

use crate::host;
use crate::settings::BootSettings;
use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::IpAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::net::{NetError, Network};
use pavo_api::{log, runtime};
use pavo_net::Stack;
use pavo_net::limits::SERVERS_MAX;
use pavo_x86::clock;

pub const LOCAL_PERIOD: Duration = Duration::from_secs(5);
const SERVER_PERIOD: Duration = Duration::from_secs(64);
const SERVER_FIRST_RETRY: Duration = Duration::from_secs(2);
/// For so long after a server's answer, no other source is heeded.
const SERVER_TRUST: Duration = Duration::from_secs(3600);
const SERVER_WATCH_PERIOD: Duration = Duration::from_millis(250);
const LOOKUP_PATIENCE: Duration = Duration::from_secs(10);

/// `pavo run` answers with the microseconds since 1970, in hexadecimal.
const HOST_QUESTION: host::Question =
    host::Question { line: "time?", answer_byte: 0x14, patience: Duration::from_millis(250), answer_max_bytes: 16 };

static SERVER_TRUSTED_UNTIL: AtomicU64 = AtomicU64::new(0);

pub struct Timekeeper {
    has_host: bool,
    /// `None` leaves them to DHCP.
    servers: Option<Vec<String>>,
}

/// The date lies between the host's answer and that plus the time that it took. `other` gets any other input.
fn ask_host(other: &mut dyn FnMut(u8)) -> Option<(u64, Duration)> {
    let asked = runtime().now();
    Some((u64::from_str_radix(&host::ask(&HOST_QUESTION, other)?, 16).ok()?, runtime().now().since(asked)))
}

impl Timekeeper {
    pub fn new(settings: &mut BootSettings) -> Result<Self, String> {
        let servers = |list: &str| {
            let servers: Vec<_> = pavo_net::settings::items(list)
                .filter(|&it| !it.eq_ignore_ascii_case("no"))
                .map(String::from)
                .collect();
            let is_host = |host: &String| host.parse::<IpAddr>().is_ok() || pavo_api::net::is_host_name(host);
            (servers.len() <= SERVERS_MAX && servers.iter().all(is_host)).then_some(servers)
        };
        Ok(Self {
            has_host: settings.take_yes("host-clock")?,
            servers: settings.take_as("ntp", "no, or up to four names or addresses", servers)?,
        })
    }

    /// Call at the start, and then at each [`LOCAL_PERIOD`] from the fiber that reads the serial port.
    pub fn follow_local_clock(&self, other_input: &mut dyn FnMut(u8)) {
        match self.has_host {
            _ if runtime().now().0 < SERVER_TRUSTED_UNTIL.load(Relaxed) => {}
            true => ask_host(other_input).into_iter().for_each(|(micros, doubt)| clock::follow(micros, doubt)),
            false => clock::follow_machine(),
        }
    }

    pub fn follow_servers(&mut self, stack: &Stack) -> Result<(), String> {
        let (named, stack) = (self.servers.take(), stack.clone());
        runtime()
            .spawn("time", Box::new(move || follow_servers(named.as_deref(), &stack)))
            .map(drop)
            .map_err(|error| error.to_string())
    }
}

/// The first that succeeds, or the last failure.
fn first_answer<T>(attempts: impl Iterator<Item = Result<T, NetError>>) -> Result<T, NetError> {
    let mut failure = NetError::Unreachable;
    attempts.filter_map(|attempt| attempt.map_err(|error| failure = error).ok()).next().ok_or(failure)
}

fn ask_server(stack: &Stack, server: &str) -> Result<u64, NetError> {
    let look_up = |_| stack.resolve(server, runtime().now() + LOOKUP_PATIENCE);
    let addresses = server.parse().map(|address| alloc::vec![address]).or_else(look_up)?;
    first_answer(addresses.into_iter().take(SERVERS_MAX).map(|address| stack.ask_time(address)))
}

fn follow_servers(named: Option<&[String]>, stack: &Stack) {
    let (mut retry, mut reported) = (SERVER_FIRST_RETRY, None);
    while named.is_none_or(|named| !named.is_empty()) {
        let servers = named.map_or_else(|| stack.time_servers().iter().map(IpAddr::to_string).collect(), Vec::from);
        if servers.is_empty() || stack.addresses().is_empty() {
            runtime().sleep(SERVER_WATCH_PERIOD);
            continue;
        }
        let ask = |server: &String| ask_server(stack, server).map(|micros| (server.clone(), micros));
        let answer = first_answer(servers.iter().map(ask));
        if let Ok((_, micros)) = answer {
            clock::follow(micros, Duration::ZERO);
            SERVER_TRUSTED_UNTIL.store((runtime().now() + SERVER_TRUST).0, Relaxed);
        }
        match &answer {
            _ if reported.replace(answer.is_ok()) == Some(answer.is_ok()) => {}
            Ok((server, _)) => log!("the date follows the time server {server}"),
            Err(error) => log!("no time from {}: {error}", servers.join(", ")),
        }
        runtime().sleep(if answer.is_ok() { SERVER_PERIOD } else { retry });
        retry = if answer.is_ok() { SERVER_FIRST_RETRY } else { SERVER_PERIOD.min(2 * retry) };
    }
}
