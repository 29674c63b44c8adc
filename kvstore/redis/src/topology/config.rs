//! What the settings mean to the state machine.

use crate::prelude::*;
use crate::settings::{Settings, networks};
use core::net::IpAddr;
use pavo_cluster::Config;
use pavo_cluster::limits::BUS_PORT_OFFSET;
use pavo_cluster::message::Address;

fn or(settings: &Settings, id: Id, otherwise: i64) -> i64 {
    Some(settings.number(id)).filter(|&port| port != 0).unwrap_or(otherwise)
}

/// The one that the bus listens on. `None` if it would be past the last port.
pub fn bus_port(settings: &Settings) -> Option<u16> {
    let usual = if settings.number(Id::TlsCluster) != 0 { Id::TlsPort } else { Id::Port };
    or(settings, Id::ClusterPort, settings.number(usual) + i64::from(BUS_PORT_OFFSET)).try_into().ok()
}

pub fn config(settings: &Settings) -> Config {
    let (number, text) = (|id| settings.number(id), |id| lossy(settings.text(id)).into_owned());
    let outer =
        settings.host_forward().filter(|_| number(Id::Port) != 0).map_or(number(Id::Port), |it| it.port().into());
    let plain = or(settings, Id::ClusterAnnouncePort, outer) as u16;
    let tls = or(settings, Id::ClusterAnnounceTlsPort, number(Id::TlsPort)) as u16;
    let (port, other_port) = if number(Id::TlsCluster) != 0 { (tls, plain) } else { (plain, tls) };
    let bus_port = or(settings, Id::ClusterAnnounceBusPort, bus_port(settings).unwrap_or(0).into()) as u16;
    let (node_timeout, factor) =
        (number(Id::ClusterNodeTimeout) as u64, number(Id::ClusterReplicaValidityFactor) as u64);
    Config {
        address: Address { ip: text(Id::ClusterAnnounceIp).parse().ok(), port, other_port, bus_port },
        hostname: text(Id::ClusterAnnounceHostname),
        human_name: text(Id::ClusterAnnounceHumanNodename),
        node_timeout,
        needs_full_coverage: number(Id::ClusterRequireFullCoverage) != 0,
        data_age_max: (factor > 0).then(|| 1000 * number(Id::ReplPingPeriod) as u64 + factor * node_timeout),
        migration_barrier: number(Id::ClusterMigrationBarrier) as usize,
        allows_migration: number(Id::ClusterAllowReplicaMigration) != 0,
        never_stands: number(Id::ClusterReplicaNoFailover) != 0,
        replica_acks: number(Id::ReplicaAcks) as usize,
    }
}

/// Whether `cluster-peers` covers an address.
pub fn is_listed(settings: &Settings, ip: IpAddr) -> bool {
    networks(settings.text(Id::ClusterPeers)).into_iter().flatten().any(|network| network.contains(&ip))
}
