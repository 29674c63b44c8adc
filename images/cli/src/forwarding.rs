//! The host's ports that lead to the guest's, when there is no tap.

use crate::front::Front;
use crate::log::say;
use crate::options::RunOptions;
use crate::qemu::Network;
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use pavo_redis::BUS_PORT_OFFSET;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

const REDIS_PORT: u16 = 6379;
const CONSOLE_PORT: u16 = 8080;

#[derive(Clone, Copy)]
enum Service {
    Redis,
    Tls,
    Bus,
    Console { has_tls: bool },
}

/// Each listener, and the guest's port behind it.
pub struct Forwarding(Vec<(Service, Front, u16)>);

/// Where a client on this machine finds a listener.
fn from_here(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) | IpAddr::V6(Ipv6Addr::UNSPECIFIED) => {
            (Ipv4Addr::LOCALHOST, listener.port()).into()
        }
        _ => listener,
    }
}

impl Forwarding {
    /// Takes the ports, and tells `settings` of them.
    pub fn bind(options: &RunOptions, settings: &mut Settings) -> Result<Self> {
        let (mut all, bind) = (Self(Vec::new()), |port, flag| Front::bind(options.bind, port, flag));
        // The guest has the host's number, so that it can give that to other servers.
        let tls_port = options.tls_port.or(settings.port("tls-port").filter(|&port| port != 0));
        if let Some(front) = tls_port.map(|port| bind(port, "--tls-port")).transpose()? {
            settings.set("tls-port", &front.address()?.port().to_string());
            all.add(Service::Tls, front, settings, ("tls-port", 0));
        }
        if settings.port("port") != Some(0) {
            all.add(Service::Redis, bind(options.port, "--port")?, settings, ("port", REDIS_PORT));
        }
        if let Some((_, front, _)) = all.0.last() {
            settings.describe_forwarding(front.address()?.port());
        }
        if settings.is("cluster-enabled", "yes") {
            let front = all.bind_bus(options, settings)?;
            settings.set("cluster-port", &front.address()?.port().to_string());
            all.add(Service::Bus, front, settings, ("cluster-port", 0));
        }
        if settings.port("console-port") != Some(0) {
            let bind = |port| bind(port, "--console-port");
            // So much else listens on 8080 that only a port which the user chose is worth refusing to start for.
            let front = match options.console_port {
                Some(port) => bind(port),
                None if options.port == 0 => bind(0),
                None => bind(CONSOLE_PORT).or_else(|_| bind(0)),
            };
            let has_tls = tls_port.is_some() && !settings.is("tls-console", "no");
            all.add(Service::Console { has_tls }, front?, settings, ("console-port", CONSOLE_PORT));
        }
        Ok(all)
    }

    fn bind_bus(&self, options: &RunOptions, settings: &mut Settings) -> Result<Front> {
        if options.is_exposed() && settings.get("cluster-announce-ip").is_none() {
            ensure!(!options.bind.is_unspecified(), "a node on --bind {} needs cluster-announce-ip", options.bind);
            settings.set("cluster-announce-ip", &options.bind.to_string());
        }
        // That of TLS comes first, and the plain one last.
        let clients = if settings.is("tls-cluster", "yes") { self.0.first() } else { self.0.last() };
        let usual =
            clients.context("port is 0 and there is no tls-port")?.1.address()?.port().checked_add(BUS_PORT_OFFSET);
        let port = options.cluster_port.or(settings.port("cluster-port").filter(|&port| port != 0));
        let port = port.or((options.port == 0).then_some(0)).or(usual);
        Front::bind(
            options.bind,
            port.context("the port plus 10000 is no port, so give --cluster-port")?,
            "--cluster-port",
        )
    }

    /// The guest's port is as its setting says, or else the first from the usual one on that is free.
    fn add(&mut self, service: Service, front: Front, settings: &mut Settings, (setting, usual): (&str, u16)) {
        let free = (usual..).find(|port| self.0.iter().all(|taken| taken.2 != *port)).expect("few are taken");
        if free != usual {
            settings.set_default(setting, &free.to_string());
        }
        self.0.push((service, front, settings.port(setting).unwrap_or(usual)));
    }

    pub fn network(&self, settings: &Settings) -> Result<Network> {
        let pairs = self.0.iter().map(|(_, front, port)| Ok((front.backend()?, *port)));
        Network::forwarded(pairs.collect::<Result<_>>()?, settings)
    }

    /// For when the guest is ready.
    pub fn serve(self) -> Result<()> {
        for (service, front, _) in self.0 {
            let address = front.address()?;
            front.serve()?;
            let (near, port) = (from_here(address), address.port());
            let host = if near.ip() == Ipv4Addr::LOCALHOST { String::new() } else { format!("-h {} ", near.ip()) };
            say(match service {
                Service::Redis => {
                    format!("pavo: listening on {address} (try: redis-cli {host}-p {port}); Ctrl-C stops")
                }
                Service::Tls => format!("pavo: listening for TLS on {address} (try: redis-cli --tls {host}-p {port})"),
                Service::Bus => format!("pavo: the cluster's bus is on {address}"),
                Service::Console { has_tls: true } => format!("pavo: the console is at https://{near}"),
                Service::Console { has_tls: false } => format!("pavo: the console is at http://{near}"),
            });
        }
        Ok(())
    }
}
