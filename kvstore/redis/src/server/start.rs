//! From a device and a command line to a running server.

use super::{Server, listener};
use crate::execute::Shared;
use crate::execute::access::Boot;
use crate::execute::tls::{Files, Tls};
use crate::prelude::*;
use crate::settings::{SettingError, Settings};
use alloc::boxed::Box;
use alloc::sync::Arc;
use pavo_api::net::{Listener, NetError, Network};
use pavo_api::runtime::OutOfMemory;
use pavo_api::{DeviceError, Mapping, ReadError, Volume, log, runtime};
use pavo_data::Opened;
use pavo_store::{Contents, OpenError, Options};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(
        "device {0} holds data that is not a Pavo volume, and was left as it is; \
         use another device, or erase this one by booting with format={0}"
    )]
    Foreign(String),
    #[error("format={named} names no device: this one is {serial}; nothing was changed")]
    WrongDevice { named: String, serial: String },
    #[error("the device could not be read: {0}")]
    Device(#[from] DeviceError),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("the volume cannot be used: {0}")]
    Unusable(String),
    #[error("{0}")]
    Serving(String),
    #[error(transparent)]
    Listen(#[from] NetError),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
}

/// Present while every boot since the volume was formatted has had `format=`. So one that is left in a settings file
/// does not erase the data at each boot.
const FORMAT_NOTE: &str = "format";

type Started<T> = core::result::Result<T, StartError>;

/// What a server reaches besides its volume.
pub struct Outside {
    pub network: Arc<dyn Network>,
    /// Those that the `tls-` settings name.
    pub files: Files,
}

/// Opens the volume and serves it. `overrides` are settings that win over the stored ones. The device is formatted if
/// it is blank, or if `format` is its serial number.
pub fn start(
    volume: Arc<dyn Volume>,
    outside: Outside,
    overrides: &[(String, String)],
    format: Option<&str>,
) -> Started<Server> {
    start_with(volume, Some(outside), overrides, format, None)
}

/// As [`start`], with no listener if there is no outside, and with `options` in place of those that suit the machine.
pub fn start_with(
    volume: Arc<dyn Volume>,
    outside: Option<Outside>,
    overrides: &[(String, String)],
    format: Option<&str>,
    options: Option<Options>,
) -> Started<Server> {
    let memory = runtime().stats().memory_bytes;
    let is_overridden = |name: &str| overrides.iter().any(|(given, _)| given.eq_ignore_ascii_case(name));
    // Whatever can be refused is refused before the device is touched.
    let mut asked = Settings::new(memory);
    overrides.iter().try_for_each(|(name, value)| asked.set(name, value.as_bytes()))?;
    let (network, files) = outside.map(|outside| (outside.network, outside.files)).unzip();
    let tls = files.map(Tls::new).unwrap_or_default();
    let asks_for_certificates = is_overridden("tls-auth-clients") && asked.number(Id::TlsAuthClients) != 0;
    if asks_for_certificates && asked.number(Id::TlsPort) != 0 && asked.number(Id::TlsCaCertFile) == 0 {
        return Err(StartError::Serving("tls-auth-clients needs tls-ca-cert-file, by which clients are judged".into()));
    }
    tls.try_out(&asked, None).map_err(StartError::Serving)?;
    let listeners = network.as_deref().map(|network| listen(network, &asked)).transpose()?.unwrap_or_default();
    let is_node = asked.number(Id::ClusterEnabled) != 0;
    let bus = network.as_deref().filter(|_| is_node).map(|network| listen_on_bus(network, &asked)).transpose()?;

    let mut options = Opened::options(options.unwrap_or_else(|| Options::for_memory(memory)));
    options.truncate_damaged_log |= asked.text(Id::LogDamage) == b"truncate";
    let default_l0_bytes = options.l0_bytes;
    let opened = open(volume, format, options, asked.text(Id::LogDamage) == b"repair")?;

    let functions = crate::commands::install();
    let boot = Boot::new(&opened.dataset.store, &asked, overrides, memory);
    let (settings, given) = (boot.settings.clone(), boot.given.clone());
    let cluster = is_node.then(|| crate::cluster::restore(&opened.dataset.store, &settings));
    let server =
        Arc::new(Shared::new(opened.dataset.clone(), functions, settings, default_l0_bytes, given, tls, cluster));
    server.priorities.load(&server.data);
    match server.tls.try_out(&boot.settings, Some(&server.store)) {
        Ok(trial) => server.tls.adopt(trial),
        // To do without the stored settings could loosen access.
        Err(cause) => log!("no connection over TLS can be made until a stored setting is put right: {cause}"),
    }
    boot.apply(&server);
    let unusable = |error: Error| StartError::Unusable(error.message().into());
    crate::replication::restore(&server, network, is_overridden("replicaof") || is_overridden("slaveof"))
        .map_err(unusable)?;
    if is_node {
        crate::replication::restore_as_node(&server, crate::cluster::primary(&server));
    }
    let boot_repair = opened.recover().map_err(unusable)?.map(Arc::new);
    server.reload().map_err(unusable)?;
    if is_node {
        crate::cluster::prepare(&server).map_err(|error| StartError::Serving(error.cause()))?;
        crate::cluster::start(&server, bus)?;
    }
    super::background::start(&server)?;
    for (listener, is_tls) in listeners {
        server.protect();
        let server = server.clone();
        runtime().spawn("redis-listener", Box::new(move || listener::accept(&server, listener, is_tls)))?;
    }
    Ok(Server { shared: server, boot_repair })
}

fn listen_on_bus(network: &dyn Network, asked: &Settings) -> Started<Box<dyn Listener>> {
    let refusal = match (asked.number(Id::TlsCluster) != 0, crate::topology::bus_port(asked)) {
        _ if asked.number(Id::ReplicaOf) != 0 => "replicaof has no place in a cluster; use CLUSTER REPLICATE",
        (true, _) if asked.number(Id::TlsPort) == 0 => "tls-cluster needs a tls-port",
        (false, _) if asked.number(Id::Port) == 0 => "a cluster with port=0 needs tls-cluster=yes",
        (_, None) => "the port plus 10000 is no port, so set cluster-port",
        (_, Some(port)) => return Ok(network.listen(port)?),
    };
    Err(StartError::Serving(refusal.into()))
}

/// Each listener, and whether it is for TLS.
fn listen(network: &dyn Network, asked: &Settings) -> Started<Vec<(Box<dyn Listener>, bool)>> {
    let ports = [(asked.number(Id::Port), false), (asked.number(Id::TlsPort), true)];
    if ports[0].0 == ports[1].0 {
        return Err(StartError::Serving(match ports[0].0 {
            0 => "port is 0 and there is no tls-port, so no client could connect".into(),
            port => format!("port and tls-port are both {port}; for TLS alone, set port=0"),
        }));
    }
    ports.into_iter().filter(|it| it.0 != 0).map(|(port, is_tls)| Ok((network.listen(port as u16)?, is_tls))).collect()
}

fn open(volume: Arc<dyn Volume>, format: Option<&str>, options: Options, may_repair: bool) -> Started<Opened> {
    let serial = volume.stats().serial;
    if let Some(named) = format.filter(|&named| named != serial) {
        return Err(StartError::WrongDevice { named: named.into(), serial });
    }
    let mapping = Arc::new(Mapping::new(volume));
    let is_erased = match pavo_store::probe(&mapping)? {
        Contents::Foreign if format.is_none() => return Err(StartError::Foreign(serial)),
        // Whether it has obeyed `format=` already cannot be read.
        Contents::Newer(version) => return Err(OpenError::Newer(version).into()),
        Contents::Pavo if format.is_some() && has_obeyed_format(&mapping)? => {
            log!("format={serial} has been done already, so the data is kept; boot once without it to use it again");
            false
        }
        contents => format.is_some() || contents == Contents::Blank,
    };
    if is_erased {
        log!("formatting device {serial}");
        pavo_store::format(&mapping, &options)?;
    }
    let opened = Opened::new(mapping, options, may_repair)?;
    let store = &opened.dataset.store;
    match (format, store.note(FORMAT_NOTE)) {
        (Some(_), None) => store.set_note(FORMAT_NOTE, Some(&[])).map_err(OpenError::from)?,
        // If the note cannot be removed, all that follows is that `format=` stays without effect.
        (None, Some(_)) => _ = store.set_note(FORMAT_NOTE, None),
        _ => {}
    }
    Ok(opened)
}

fn has_obeyed_format(mapping: &Mapping) -> Started<bool> {
    match pavo_store::read_note(mapping, pavo_data::FEATURES, FORMAT_NOTE) {
        Err(
            error @ (OpenError::UnknownFeatures(_)
            | OpenError::Device(_)
            | OpenError::Store(pavo_store::Error::Read(ReadError::Device(..)))),
        ) => Err(error.into()),
        note => Ok(matches!(note, Ok(Some(_)))),
    }
}
