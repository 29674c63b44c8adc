//! A running server, as the image, the console and tests hold it.

mod background;
mod evictor;
mod idlers;
mod listener;
mod reaper;
mod start;

use crate::connection::Session;
use crate::execute::access::{Standing, standings};
use crate::execute::{Rule, Shared};
use crate::locks::{LockId, Mode};
use crate::prelude::*;
use crate::settings::Settings;
use crate::stats::Latency;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::SocketAddr;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use pavo_api::net::Stream;
use pavo_api::{log, runtime};
use pavo_data::Dataset;
use pavo_data::rdb::export::Export;
use pavo_data::repair::RepairReport;
use pavo_store::{Progress, Store};
use pavo_tls::{Asking, Gate, Payer};
pub use start::{Outside, StartError, start, start_with};

const LAST_REPLIES_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Server {
    shared: Arc<Shared>,
    boot_repair: Option<Arc<RepairReport>>,
}

impl Server {
    /// Does not switch fibers.
    pub fn request_shutdown(&self) {
        self.shared.request_shutdown();
    }

    /// Waits for a request to shut down, lets running commands end, makes every write durable and closes the store.
    pub fn wait_for_shutdown(&self) -> core::result::Result<(), pavo_store::Error> {
        let shared = &self.shared;
        shared.changes.wait(|| shared.is_stopping().then_some(()));
        let _locks = (shared.locks.hold_global(), shared.locks.hold(LockId::UPKEEP, Mode::Alone));
        let closed = shared.store.close();
        // Replies that waited for the last flush get time to go out, on whichever core they are.
        let deadline = runtime().now() + LAST_REPLIES_WAIT;
        while shared.peers.all().iter().any(|peer| !peer.is_waiting.load(Relaxed)) && runtime().now() < deadline {
            runtime().sleep(LAST_REPLIES_WAIT / 100);
        }
        shared.peers.all().iter().for_each(|peer| peer.kill());
        closed
    }

    pub fn is_stopping(&self) -> bool {
        self.shared.is_stopping()
    }

    /// A session that is logged in as the default user.
    pub fn session(&self) -> Session {
        Session::new(&self.shared, None)
    }

    /// A session that must authenticate as a connection from `peer` would.
    pub fn session_for(&self, peer: SocketAddr) -> Session {
        Session::new(&self.shared, Some(peer))
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.shared.store
    }

    /// The plain one, unless there is only that of TLS.
    pub fn port(&self) -> u16 {
        self.shared.port()
    }

    /// `None` unless this is a node of a cluster.
    pub fn is_cluster_up(&self) -> Option<bool> {
        self.shared.cluster.as_ref().map(|topology| topology.routes.read().is_up)
    }

    pub fn tls_port(&self) -> Option<u16> {
        Some(self.shared.setting(Id::TlsPort) as u16).filter(|&port| port != 0)
    }

    pub fn console_has_tls(&self) -> bool {
        self.tls_port().is_some() && self.shared.setting(Id::TlsConsole) != 0
    }

    /// Puts TLS on a connection of the console's. A client that speaks none is told `refusal`.
    pub fn secure(&self, socket: Box<dyn Stream>, payer: Payer, refusal: &'static [u8]) -> Option<Box<dyn Stream>> {
        let is_server_only = self.shared.settings.lock().text(Id::TlsConsole) == b"server-only";
        self.shared.tls.accept(
            socket,
            Gate { asking: if is_server_only { Asking::Never } else { Asking::AsSet }, refusal },
            payer,
        )
    }

    /// Reads the files of TLS again, and logs the outcome.
    pub fn reload_tls(&self) {
        let _admin = self.shared.locks.hold(LockId::ADMIN, Mode::Alone);
        match self.shared.tls.try_out(&self.settings(), Some(self.store())) {
            Ok(trial) => self.shared.tls.adopt(trial),
            Err(cause) => log!("the files of TLS have changed, and the old ones stay in force: {cause}"),
        }
    }

    pub fn settings(&self) -> Settings {
        self.shared.settings.lock().clone()
    }

    /// In the order of [`Settings::iter`].
    pub fn standings(&self) -> Vec<Standing> {
        standings(&self.shared)
    }

    /// Whether a script has run for so long that clients get `BUSY`.
    pub fn is_busy(&self) -> bool {
        self.shared.is_busy()
    }

    /// What `INFO` gives for these sections. Unlike the command, it also answers while a script is busy.
    pub fn info(&self, sections: &[&[u8]]) -> String {
        crate::commands::info::text(&self.shared, OwnedArgs::new([&[&b"INFO"[..]], sections].concat()).args())
    }

    /// How long requests have taken, from being read until their replies could be sent.
    pub fn latency(&self) -> Latency {
        self.shared.stats.request_latency()
    }

    pub fn rules(&self) -> Vec<Rule> {
        self.shared.priorities.list(&self.shared.data, &self.shared.stats)
    }

    /// The caller must keep clients from the keys that it works on.
    pub fn data(&self) -> &Arc<Dataset> {
        &self.shared.data
    }

    /// What the repair at this boot gave up, if there was one.
    pub fn boot_repair(&self) -> Option<&RepairReport> {
        self.boot_repair.as_deref()
    }

    pub fn repair(&self, progress: Progress) -> core::result::Result<RepairReport, String> {
        self.shared.repair(progress).map_err(|error| error.cause())
    }

    /// Writes a dump of the data as it is now. See [`Export::write_counting`].
    pub fn export(&self, sink: &mut dyn FnMut(&[u8], u64, u64) -> bool) -> core::result::Result<u64, String> {
        let exported =
            Export::with(&self.shared.data, || self.shared.while_whole(), |export| export.write_counting(None, sink));
        exported.map_err(|error| error.cause())
    }
}
