//! From a device and a command line to a running server.

use super::Server;
use crate::connection::Connection;
use crate::execute::Shared;
use crate::execute::access::Boot;
use crate::prelude::*;
use crate::settings::{SettingError, Settings};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::net::{Listener, NetError, Network, Stream};
use pavo_api::runtime::OutOfMemory;
use pavo_api::sync::SpinLock;
use pavo_api::{DeviceError, Mapping, ReadError, Volume, cores, log, runtime, turn};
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
    #[error(transparent)]
    Listen(#[from] NetError),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
}

/// Present while every boot since the volume was formatted has had `format=`. So one that is left in a settings file
/// does not erase the data at each boot.
const FORMAT_NOTE: &str = "format";

type Started<T> = core::result::Result<T, StartError>;

/// Opens the volume and serves it. `overrides` are settings that win over the stored ones. The device is formatted if
/// it is blank, or if `format` is its serial number.
pub fn start(
    volume: Arc<dyn Volume>,
    network: Arc<dyn Network>,
    overrides: &[(String, String)],
    format: Option<&str>,
) -> Started<Server> {
    start_with(volume, Some(network), overrides, format, None)
}

/// As [`start`], with no listener if there is no network, and with `options` in place of those that suit the machine.
pub fn start_with(
    volume: Arc<dyn Volume>,
    network: Option<Arc<dyn Network>>,
    overrides: &[(String, String)],
    format: Option<&str>,
    options: Option<Options>,
) -> Started<Server> {
    let memory = runtime().stats().memory_bytes;
    let is_overridden = |name: &str| overrides.iter().any(|(given, _)| given.eq_ignore_ascii_case(name));
    // Whatever can be refused is refused before the device is touched.
    let mut asked = Settings::new(memory);
    overrides.iter().try_for_each(|(name, value)| asked.set(name, value.as_bytes()))?;
    let listener = network.as_ref().map(|network| network.listen(asked.number(Id::Port) as u16)).transpose()?;

    let mut options = Opened::options(options.unwrap_or_else(|| Options::for_memory(memory)));
    options.truncate_damaged_log |= asked.text(Id::LogDamage) == b"truncate";
    let default_l0_bytes = options.l0_bytes;
    let opened = open(volume, format, options, asked.text(Id::LogDamage) == b"repair")?;

    let functions = crate::commands::install();
    let boot = Boot::new(&opened.dataset.store, &asked, overrides, memory);
    let (settings, given) = (boot.settings.clone(), boot.given.clone());
    let server = Arc::new(Shared::new(opened.dataset.clone(), functions, settings, default_l0_bytes, given));
    server.priorities.load(&server.data);
    boot.apply(&server);
    let unusable = |error: Error| StartError::Unusable(error.message().into());
    crate::replication::restore(&server, network, is_overridden("replicaof") || is_overridden("slaveof"))
        .map_err(unusable)?;
    let boot_repair = opened.recover().map_err(unusable)?.map(Arc::new);
    server.reload().map_err(unusable)?;
    super::background::start(&server)?;
    if let Some(listener) = listener {
        server.protect();
        let server = server.clone();
        runtime().spawn("redis-listener", Box::new(move || accept(&server, listener)))?;
    }
    Ok(Server { shared: server, boot_repair })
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

fn accept(server: &Arc<Shared>, mut listener: Box<dyn Listener>) {
    while !server.is_stopping() {
        turn::spend(16 * turn::STEP_WORK);
        match listener.accept() {
            Ok(stream) => welcome(server, stream),
            Err(_) => runtime().sleep(Duration::from_millis(10)),
        }
    }
}

fn welcome(server: &Arc<Shared>, stream: Box<dyn Stream>) {
    // The stream is shared, so that it is still here to be told if no fiber can be had.
    let memory = server.peers.budget.wait_to_stand(limits::CONNECTION_BYTES);
    let (best, has_memory) = (stream.core(), memory.is_ok());
    let slot = Arc::new(SpinLock::new(Some((stream, memory))));
    let (shared, handed) = (server.clone(), slot.clone());
    let body = move || {
        let Some((stream, _memory)) = handed.lock().take() else { return };
        let client = shared.new_client(Some((stream.peer_address(), stream.local_address())));
        Connection::new(shared.clone(), stream, client).serve();
        shared.stats.sockets.fetch_sub(1, Relaxed);
    };
    let starts_on = |core| runtime().spawn_on(core, "redis-client", Box::new(body.clone())).is_ok();
    let refusal: &[u8] = if server.stats.sockets.fetch_add(1, Relaxed) >= server.setting(Id::MaxClients) as u64 {
        b"-ERR max number of clients reached\r\n"
    } else if !has_memory || !(best..cores::count()).chain(0..best).any(starts_on) {
        b"-ERR no memory for another client\r\n"
    } else {
        server.stats.connections.fetch_add(1, Relaxed);
        return;
    };
    server.stats.sockets.fetch_sub(1, Relaxed);
    server.stats.rejected_connections.fetch_add(1, Relaxed);
    let stream = slot.lock().take();
    if let Some((mut stream, _)) = stream {
        // The client is turned away whether or not it hears why.
        let _ = stream.write(refusal);
    }
}
