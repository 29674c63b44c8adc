//! The fiber that announces the addresses whenever they change, and polls what raises no interrupt.

use crate::files::Files;
use crate::time::{LOCAL_PERIOD, Timekeeper};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;
use pavo_api::{log, runtime};
use pavo_net::Stack;
use pavo_redis::Server;
use pavo_x86::{firmware, profile, screen};

/// Control-C and control-P on the serial port.
const STOP_BYTE: u8 = 0x03;
const PROFILE_BYTE: u8 = 0x10;
/// From `pavo run`: the files of TLS have changed.
const FILES_BYTE: u8 = 0x06;

const WATCH_PERIOD: Duration = Duration::from_millis(50);
const ADDRESS_WATCH_PERIOD: Duration = Duration::from_millis(2);
/// For so long an address of IPv6 waits for DHCP's, which is then the one that is shown.
const DHCP_PRECEDENCE: Duration = Duration::from_secs(3);
const ADDRESS_PATIENCE: Duration = Duration::from_secs(10);

pub struct Watch {
    pub server: Server,
    pub stack: Stack,
    pub time: Timekeeper,
    pub files: Files,
    pub uses_dhcp: bool,
    pub console_port: Option<u16>,
    pub device: String,
}

impl Watch {
    fn announce(&self, before: &[IpAddr], addresses: &[IpAddr]) {
        let at = |address: IpAddr| SocketAddr::new(address, self.server.port());
        let Some((&first, others)) = addresses.split_first() else {
            return screen::set_status("the address has expired; waiting for another");
        };
        if before.first() != Some(&first) {
            let scheme = if self.server.console_has_tls() { "https" } else { "http" };
            let console =
                self.console_port.map(|port| format!("; console {scheme}://{}", SocketAddr::new(first, port)));
            let tls = self.server.tls_port().map(|port| format!("; TLS on port {port}"));
            let console = tls.into_iter().chain(console).collect::<String>();
            screen::set_status(&format!("serving on {}{console}", at(first)));
            log!("ready on {} after {} ms{console}; {}", at(first), runtime().now().0 / 1_000_000, self.device);
        }
        others.iter().filter(|other| !before.contains(other)).for_each(|&other| log!("also on {}", at(other)));
    }

    fn take_input(&self, byte: u8, are_files_stale: &mut bool) {
        match byte {
            FILES_BYTE => *are_files_stale = true,
            STOP_BYTE => self.server.request_shutdown(),
            PROFILE_BYTE => profile::report(),
            _ => {}
        }
    }

    pub fn run(self) -> ! {
        let (began, mut announced) = (runtime().now(), Vec::new());
        let (mut complaint_due, mut clock_due) = (Some(began + ADDRESS_PATIENCE), began);
        let mut are_files_stale = false;
        screen::set_status("waiting for an address");
        loop {
            let (now, addresses) = (runtime().now(), self.stack.addresses());
            let awaits_dhcp = self.uses_dhcp && now < began + DHCP_PRECEDENCE && !addresses.iter().any(IpAddr::is_ipv4);
            if addresses != announced && !awaits_dhcp {
                self.announce(&announced, &addresses);
                (announced, complaint_due) = (addresses, None);
            }
            if complaint_due.take_if(|due| now >= *due).is_some() {
                let (source, setting) =
                    if self.uses_dhcp { ("a DHCP server", "ip") } else { ("an IPv6 router", "ip6") };
                log!("no answer from {source} yet; check the cable, or set {setting}=ADDRESS/PREFIX");
            }
            let input = pavo_x86::log::read_input().inspect(|&byte| self.take_input(byte, &mut are_files_stale));
            if core::mem::take(&mut are_files_stale) {
                match self.files.fetch(&mut |byte| self.take_input(byte, &mut are_files_stale)) {
                    Ok(()) => self.server.reload_tls(),
                    Err(cause) => log!("{cause}"),
                }
            }
            if firmware::get().take_power_button() {
                self.server.request_shutdown();
            }
            if input.is_none() && now >= clock_due {
                clock_due = now + LOCAL_PERIOD;
                self.time.follow_local_clock(&mut |byte| self.take_input(byte, &mut are_files_stale));
            } else if input.is_none() {
                runtime().sleep(if complaint_due.is_some() { ADDRESS_WATCH_PERIOD } else { WATCH_PERIOD });
            }
        }
    }
}
