//! The first network card that has a driver, and the TCP/IP stack on it.

use crate::settings::BootSettings;
use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use pavo_api::{Instant, log};
use pavo_drivers::nic;
use pavo_drivers::pci::Function;
use pavo_net::{Addressing, Stack};
use pavo_x86::Poller;

struct Polled(Stack);

impl Poller for Polled {
    fn poll(&self, now: Instant) -> bool {
        self.0.poll(now)
    }

    fn prepare_halt(&self, _: Instant) -> Option<Instant> {
        self.0.prepare_halt()
    }
}

pub fn addressing(settings: &mut BootSettings) -> Result<Addressing, String> {
    let (ip, gateway) = (settings.take("ip"), settings.take("gateway"));
    let [ip_text, gateway_text] = [&ip, &gateway].map(|setting| setting.as_ref().map(|it| it.value.as_str()));
    Addressing::parse(ip_text, gateway_text).map_err(|error| {
        let culprit = if Addressing::parse(ip_text, None).is_err() { &ip } else { &gateway };
        culprit.as_ref().map_or_else(|| format!("{error}"), |setting| setting.refuse(&error))
    })
}

pub fn start(functions: &[Function], addressing: Addressing) -> Option<Stack> {
    let start = |function| nic::probe(function)?.inspect_err(|error| log!("{function} is not usable: {error}")).ok();
    let nic = functions.iter().find_map(start)?;
    if nic.queues.len() > 1 {
        log!("{} has a pair of queues for each of {} cores", nic.name, nic.queues.len());
    }
    let stack = Stack::new(nic, addressing);
    pavo_x86::add_poller(Box::leak(Box::new(Polled(stack.clone()))));
    Some(stack)
}
