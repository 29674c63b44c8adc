//! The one way to change the cluster's state machine: it is told the facts, its state goes to flash, and only then do routes
//! and messages follow it.

use super::Shared;
use crate::history::Phase;
use crate::locks::{LockId, Mode};
use crate::notify::Topic;
use crate::prelude::*;
use crate::topology::{DISABLED, NOTE, Outbox, Routes, Topology, config};
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use pavo_api::{log, memory, runtime};
use pavo_cluster::{Action, Cluster, Facts, LinkId};

pub fn clocks() -> Facts {
    Facts { now: runtime().now().0 / 1_000_000, unix_millis: runtime().unix_micros() / 1000, ..Facts::default() }
}

impl Shared {
    pub fn topology(&self) -> Result<&Topology> {
        self.cluster.as_deref().ok_or(DISABLED)
    }

    pub fn mode(&self) -> &'static str {
        if self.cluster.is_some() { "cluster" } else { "standalone" }
    }

    fn facts(&self, topology: &Topology) -> Facts {
        // The offset is final only if writes were held before it was read.
        let holds_writes = topology.holds_writes.load(SeqCst);
        let state = self.replication.state.lock();
        let link = state.link.as_ref().filter(|link| link.phase == Phase::Following);
        Facts {
            offset: (!state.lacks_data).then(|| state.history.end()),
            following: link.and_then(|link| link.node),
            silence: link.and_then(|link| link.last_heard).map_or(0, |at| runtime().now().since(at).as_millis() as u64),
            holds_writes,
            ..clocks()
        }
    }

    /// `change` runs under a spin lock. After an error it has happened all the same, but shows only once it can be stored.
    pub fn with_cluster<T>(&self, change: impl FnOnce(&mut Cluster, &Facts) -> T) -> Result<T> {
        let (topology, _turn) = (self.topology()?, self.locks.hold(LockId::CLUSTER, Mode::Alone));
        let (mut change, mut value) = (Some(change), None);
        memory::unmetered(|| {
            self.step(topology, &mut |cluster, facts| value = change.take().map(|it| it(cluster, facts)))
        })?;
        Ok(value.expect("it has run"))
    }

    #[inline(never)]
    fn step(&self, topology: &Topology, change: &mut dyn FnMut(&mut Cluster, &Facts)) -> Result {
        let (facts, shown) = (self.facts(topology), topology.routes.read().changes);
        let config = topology.has_new_settings.swap(false, SeqCst).then(|| config(&self.settings.lock()));
        let mut cluster = topology.state.lock();
        let held = cluster.holds_writes();
        cluster.observe(facts);
        config.into_iter().for_each(|config| cluster.configure(config));
        change(&mut cluster, &facts);
        let (work, routes) = (cluster.take_work(), (cluster.changes() != shown).then(|| Routes::new(&cluster)));
        let has_news = routes.is_some() || held != cluster.holds_writes();
        drop(cluster);

        // A node whose device has failed falls silent too, so that it is replaced.
        let failure = self.store.write_failure().map(pavo_store::Error::ReadOnly);
        let stored =
            failure.map_or_else(|| work.state.map_or(Ok(()), |state| self.store.set_note(NOTE, Some(&state))), Err);
        if let Err(error) = &stored {
            topology.state.lock().store_again();
            if !topology.is_mute.swap(true, SeqCst) && !self.is_stopping() {
                log!("the state of the cluster cannot be stored, so this node is silent on the bus: {error}");
            }
        } else {
            topology.is_mute.store(false, SeqCst);
            drop(routes.map(|routes| core::mem::replace(&mut *topology.routes.lock(), routes)));
        }
        work.actions.into_iter().for_each(|action| self.act(topology, action));
        if has_news {
            topology.news.wake_all();
        }
        Ok(stored?)
    }

    fn act(&self, topology: &Topology, action: Action) {
        match action {
            Action::Connect(link, address) => {
                let outbox = Outbox::new();
                topology.outboxes.lock().insert(link, outbox.clone());
                topology.to_open.lock().push((link, address, outbox));
            }
            Action::Send(link, message) => self.post(topology, link, message),
            Action::Close(link) => topology.outboxes.lock().get(&link).into_iter().for_each(|outbox| outbox.close()),
            Action::Log(line) => log!("cluster: {line}"),
        }
    }

    fn post(&self, topology: &Topology, link: LinkId, message: Arc<[u8]>) {
        let most = Some(self.setting(Id::ClusterLinkSendbufLimit) as usize).filter(|&bytes| bytes > 0);
        let outbox = topology.outboxes.lock().get(&link).cloned().filter(|_| !topology.is_mute.load(SeqCst));
        if let Some(outbox) =
            outbox.filter(|it| !it.account.is_closed() && !it.post(message, most.unwrap_or(usize::MAX)))
        {
            topology.overruns.fetch_add(1, Relaxed);
            outbox.close();
        }
    }

    /// Sends a client's message to the other nodes: all of them, or those of this shard. The caller has paid for two copies.
    pub fn broadcast(&self, topic: Topic, channel: &[u8], message: &[u8]) {
        let publication = self.with_cluster(|cluster, _| cluster.publication(topic == Topic::Shard, channel, message));
        if let Some((topology, (message, links))) =
            self.cluster.as_deref().zip(publication.ok().filter(|it| !it.1.is_empty()))
        {
            let bytes: Arc<[u8]> = message.encode().into();
            links.into_iter().for_each(|link| self.post(topology, link, bytes.clone()));
        }
    }
}
