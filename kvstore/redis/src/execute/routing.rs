//! Whether this node of a cluster serves a command, and if not, which does.
//!
//! A command is routed twice. Before it is queued or takes its locks, by its slot alone. Then under its keys' locks, where
//! the answer cannot change before it ends, and where a slot that is being moved is decided by which keys are here.

use super::{Batch, Shared};
use crate::clients::{Client, Nesting};
use crate::prelude::*;
use crate::topology::{Endpoint, Place};
use core::time::Duration;
use pavo_api::runtime;
use pavo_cluster::Slot;
use pavo_data::codec::slot_of;

const CROSS_SLOT: Error = Error::text("CROSSSLOT Keys in request don't hash to the same slot");
const TRY_AGAIN: Error = Error::text("TRYAGAIN Multiple keys request during rehashing of slot");
/// A replica that has won an election needs a moment to stop following.
const PROMOTION_WAIT: Duration = Duration::from_secs(1);

pub type Request<'a> = (&'a Row, Args<'a>);

/// What the commands of one request or one transaction come to.
#[derive(Default)]
struct Demand {
    slot: Option<Slot>,
    has_keys: bool,
    flags: u32,
}

enum Verdict {
    Serve,
    /// The keys that have left are to be asked for with this.
    Migrating(Error),
    Importing,
}

impl Demand {
    fn of<'a>(requests: impl Iterator<Item = Request<'a>>) -> Result<Self> {
        let (mut demand, mut is_split) = (Self::default(), false);
        for (row, args) in requests {
            (demand.flags, demand.has_keys) = (demand.flags | row.flags, demand.has_keys | row.has_keys());
            row.each_placed(args, |index| {
                let slot = slot_of(&args[index]);
                is_split |= *demand.slot.get_or_insert(slot) != slot;
            });
        }
        if is_split { Err(CROSS_SLOT) } else { Ok(demand) }
    }

    fn judge(&self, server: &Shared, client: &Client) -> Result<Verdict> {
        let (writes, has) = (self.flags & WRITE != 0, |flag| self.flags & flag != 0);
        // The console shows what is here, whoever owns it.
        let Some(slot) = self.slot.filter(|_| writes || !client.is_quiet) else { return Ok(Verdict::Serve) };
        let routes = server.topology()?.routes.read();
        let redirect = |kind: &str, to: &Endpoint| -> Error {
            let host = to.host(server.setting(Id::ClusterPreferredEndpointType));
            format!("{kind} {slot} {host}:{}", to.port(server.uses_other_port(client))).into()
        };
        let while_down =
            if self.has_keys { Id::ClusterAllowReadsWhenDown } else { Id::ClusterAllowPubsubshardWhenDown };
        match routes.place(slot) {
            Place::Nowhere => Err("CLUSTERDOWN Hash slot not served".into()),
            _ if !routes.is_up && server.setting(while_down) == 0 => Err("CLUSTERDOWN The cluster is down".into()),
            _ if !routes.is_up && writes => {
                Err("CLUSTERDOWN The cluster is down and only accepts read commands".into())
            }
            Place::Here { .. } | Place::Elsewhere { is_importing: true, .. } if has(MOVES_KEYS) => Ok(Verdict::Serve),
            Place::Here { migrating_to: Some(to) } if self.has_keys => Ok(Verdict::Migrating(redirect("ASK", to))),
            Place::Here { .. } => Ok(Verdict::Serve),
            Place::Elsewhere { is_importing: true, .. } if client.is_asking || has(ASKS) => Ok(Verdict::Importing),
            Place::Elsewhere { is_my_primary: true, .. } if !writes && (client.reads_replica || !self.has_keys) => {
                Ok(Verdict::Serve)
            }
            Place::Elsewhere { owner, .. } => Err(redirect("MOVED", owner)),
        }
    }
}

impl Shared {
    /// Whether a client uses TLS where the bus does not, or the other way round.
    pub fn uses_other_port(&self, client: &Client) -> bool {
        client.is_tls != (self.setting(Id::TlsCluster) != 0)
    }

    /// By the slot alone.
    pub fn route(&self, client: &Client, request: Request) -> Result {
        let demand = Demand::of([request].into_iter())?;
        demand.judge(self, client)?;
        if demand.slot.is_some() && self.replication.is_replica() && self.topology()?.routes.read().primary.is_none() {
            let is_promoted = || (!self.replication.is_replica()).then_some(());
            self.replication.news.wait_until(Some(runtime().now() + PROMOTION_WAIT), is_promoted);
        }
        Ok(())
    }
}

impl Batch<'_> {
    /// For one command, or for all of a transaction. The batch has their locks.
    pub fn route<'r>(&mut self, requests: impl Iterator<Item = Request<'r>> + Clone) -> Result {
        let demand = Demand::of(requests.clone())?;
        self.client.slot = demand.slot;
        let ask = match demand.judge(self.server, self.client)? {
            Verdict::Serve => return Ok(()),
            Verdict::Migrating(ask) => Some(ask),
            Verdict::Importing => None,
        };
        let mut keys = Vec::new();
        requests.for_each(|(row, args)| row.each_key(args, |index| keys.push(args.at(index))));
        let mut present = 0;
        for key in &keys {
            self.db.pace()?;
            present += usize::from(self.db.entry(key)?.is_some_and(|entry| !self.db.has_passed(entry.deadline)));
        }
        match ask {
            _ if present == keys.len() => Ok(()),
            Some(ask) if present == 0 => Err(ask),
            None if keys.iter().all(|key| *key == keys[0]) => Ok(()),
            _ => Err(TRY_AGAIN),
        }
    }

    /// For a script that has been routed by its keys, and turns out to declare writes.
    pub fn route_as_write(&self) -> Result {
        let slot = self.client.slot.filter(|_| !self.client.follows_primary);
        Demand { slot, has_keys: true, flags: WRITE }.judge(self.server, self.client).map(drop)
    }

    /// Says whether a blocked command may run for this key. While its slot is only on its way, it goes on waiting here.
    pub(super) fn route_waiter(&mut self, request: Request, key: &[u8]) -> Result<bool> {
        let verdict = Demand::of([request].into_iter())?.judge(self.server, self.client)?;
        if matches!(verdict, Verdict::Migrating(_)) && self.db.find(key)?.is_none() {
            return Ok(false);
        }
        self.route([request].into_iter()).map(|()| true)
    }

    fn route_in_script(&mut self, request: Request) -> Result {
        let declared = self.client.slot;
        let outcome = self.route([request].into_iter());
        let slot = core::mem::replace(&mut self.client.slot, declared);
        match outcome {
            Err(error) if error.is_fatal() => Err(error),
            Err(error) if error.message().starts_with("CLUSTERDOWN The") => {
                Err("ERR Script attempted to execute a command while the cluster is down".into())
            }
            Err(error) if error.message().starts_with("CROSSSLOT") => {
                Err("ERR Script attempted to access keys that do not hash to the same slot".into())
            }
            Err(_) => Err("ERR Script attempted to access a non local key in a cluster node".into()),
            Ok(()) if slot.is_none() || self.client.may_cross_slots => Ok(()),
            Ok(()) if *self.client.slot.get_or_insert(slot.unwrap_or_default()) == slot.unwrap_or_default() => Ok(()),
            Ok(()) => Err("ERR Script attempted to access keys that do not hash to the same slot".into()),
        }
    }

    /// Comes before each command on data.
    #[inline(never)]
    pub(super) fn mind_slot(&mut self, row: &Row, args: Args) -> Result {
        match self.client.nesting {
            _ if self.client.follows_primary => Ok(()),
            Nesting::None => self.route([(row, args)].into_iter()),
            Nesting::Transaction => Ok(()),
            Nesting::Script => self.route_in_script((row, args)),
        }
    }
}
