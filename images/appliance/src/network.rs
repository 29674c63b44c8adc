//! Choosing the network card, and the TCP/IP stack on it.

use crate::settings::{BootSettings, Setting};
use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;
use pavo_api::{Instant, log, runtime};
use pavo_drivers::catalog::{Driver, driver_of};
use pavo_drivers::pci::Function;
use pavo_net::{Nic, Settings, Stack};
use pavo_x86::Poller;

/// A copper link takes some seconds to come up after a reset. Until the first time is over, only the first card's counts.
const FIRST_LINK_PATIENCE: Duration = Duration::from_secs(4);
const LINK_PATIENCE: Duration = Duration::from_secs(15);
const LINK_POLL_PERIOD: Duration = Duration::from_millis(20);

struct Polled(Stack);

impl Poller for Polled {
    fn poll(&self, now: Instant) -> bool {
        self.0.poll(now)
    }

    fn prepare_halt(&self, _: Instant) -> Option<Instant> {
        self.0.prepare_halt()
    }
}

pub struct Network {
    pub settings: Settings,
    nic: Option<Setting>,
}

struct Card {
    nic: Nic,
    /// Its MAC address, its PCI address and its driver.
    names: [String; 3],
}

impl Card {
    fn start(function: &Function) -> Option<Self> {
        let Driver::Card(driver, start) = driver_of(function)? else { return None };
        let nic = start(function).inspect_err(|error| log!("{function} is not usable: {error}")).ok()?;
        let mac = nic.mac.map(|byte| format!("{byte:02x}")).join(":");
        Some(Self { nic, names: [mac, function.place(), driver.into()] })
    }

    fn is_called(&self, name: &str) -> bool {
        let name = name.strip_prefix("0000:").unwrap_or(name);
        self.nic.name.eq_ignore_ascii_case(name)
            || self.names.iter().any(|own| own.eq_ignore_ascii_case(&name.replace('-', ":")))
    }

    fn describe(&self) -> String {
        format!("{} ({} at {})", self.names[0], self.names[2], self.names[1])
    }
}

/// The first that has a link, or in the end the first.
fn await_link(cards: &[Card]) -> usize {
    let began = runtime().now();
    loop {
        let waited = runtime().now().since(began);
        match cards.iter().position(|card| (card.nic.has_link)()) {
            Some(index) if index == 0 || waited >= FIRST_LINK_PATIENCE => return index,
            _ if cards.len() == 1 || waited >= LINK_PATIENCE => return 0,
            _ => runtime().sleep(LINK_POLL_PERIOD),
        }
    }
}

impl Network {
    pub fn new(boot: &mut BootSettings) -> Result<Self, String> {
        let given: Vec<_> = Settings::NAMES.iter().filter_map(|name| boot.take(name)).collect();
        let find = |name: &str| given.iter().find(|setting| setting.name == name);
        let settings = Settings::parse(|name| find(name).map(|setting| setting.value.as_str()));
        let settings =
            settings.map_err(|error| find(error.name).expect("only what is given is refused").refuse(&error))?;
        Ok(Self { settings, nic: boot.take("nic") })
    }

    /// `None` if the machine has no usable card. Those that are not chosen are stopped.
    pub fn start(self, functions: &[Function]) -> Result<Option<Stack>, String> {
        let all: Vec<_> = functions.iter().filter_map(Card::start).collect();
        let (count, listed) = (all.len(), all.iter().map(Card::describe).collect::<Vec<_>>().join(", "));
        let (mut cards, mut others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|card| self.nic.as_ref().is_none_or(|nic| card.is_called(&nic.value)));
        let chosen = (!cards.is_empty()).then(|| cards.remove(await_link(&cards)));
        others.append(&mut cards);
        others.into_iter().for_each(|card| (card.nic.stop)());
        let card = match (chosen, &self.nic) {
            (Some(card), _) => card,
            (None, Some(nic)) if count > 0 => {
                return Err(nic.refuse(format_args!("nic={} names no card; this machine has {listed}", nic.value)));
            }
            (None, _) => return Ok(None),
        };
        if count > 1 {
            log!(
                "using the card {}{}",
                card.describe(),
                if (card.nic.has_link)() { "" } else { ", which has no link" }
            );
        }
        let nic = card.nic;
        if nic.queues.len() > 1 {
            log!("{} has a pair of queues for each of {} cores", nic.name, nic.queues.len());
        }
        if self.settings.mtu.is_some_and(|mtu| mtu > nic.mtu.most) {
            log!("the MTU is {}, since the card takes no more", nic.mtu.most);
        }
        let stack = Stack::new(nic, self.settings);
        pavo_x86::add_poller(Box::leak(Box::new(Polled(stack.clone()))));
        Ok(Some(stack))
    }
}
