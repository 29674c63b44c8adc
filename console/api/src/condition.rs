//! What the figures come to. The page, the probes and the metrics all judge by these, so they cannot disagree.

use crate::info::Info;
use pavo_redis::Server;

/// A replica's link to its primary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Up,
    /// The connection stands, but the primary's signs of life are overdue.
    Silent,
    Syncing,
    /// The stream has a command that fails here.
    Stuck,
    Down,
}

impl Link {
    /// `None` on a primary.
    pub fn of(info: &Info) -> Option<Self> {
        Some(match info.text("master_link_status")? {
            "up" if info.is_set("master_link_silent") => Self::Silent,
            "up" => Self::Up,
            _ if info.is_set("master_sync_in_progress") => Self::Syncing,
            _ if info.is_set("master_link_stuck") => Self::Stuck,
            _ => Self::Down,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Silent => "silent",
            Self::Syncing => "syncing",
            Self::Stuck => "stuck",
            Self::Down => "down",
        }
    }
}

/// The sections of `INFO` that [`unready`] reads.
pub const READINESS_SECTIONS: &[&[u8]] = &[b"persistence", b"replication", b"pavo"];

/// Why the appliance cannot serve current data. Anyone may be told, so it has no address, key or peer's words.
pub fn unready(info: &Info, server: &Server) -> Option<&'static str> {
    Some(match Link::of(info) {
        _ if server.is_stopping() => "stopping: the appliance is shutting down",
        _ if info.is_set("read_only") => "read-only: a write to the device has failed",
        _ if server.is_busy() => "busy: a script holds up all other commands",
        Some(Link::Silent) => "link-silent: the primary's signs of life are overdue",
        Some(Link::Syncing) => "syncing: a full sync is under way",
        Some(Link::Stuck) => "link-stuck: the primary has sent something that this replica cannot apply",
        Some(Link::Down) => "link-down: this replica is not connected to its primary",
        _ if info.is_set("loading") => "incomplete: the volume has only part of its data",
        _ if server.is_cluster_up() == Some(false) => {
            "cluster-down: some slots have no server, or this node is cut off"
        }
        Some(Link::Up) | None => return None,
    })
}

/// The volume as a writer meets it, without what the store keeps back for its own work.
pub struct Space {
    /// By the data, and by what snapshots keep from being reused.
    pub taken_bytes: u64,
    pub room_bytes: u64,
    /// Writes are refused: all of them, or the large ones.
    pub is_full: bool,
}

impl Space {
    pub fn of(info: &Info) -> Self {
        let (capacity, data) = (info.number("volume_capacity_bytes"), info.number("used_memory_dataset"));
        // The collector wins garbage back, unless a snapshot pins it.
        let collectable = if info.is_set("snapshots") { 0 } else { capacity.saturating_sub(data) };
        let room = info.number("volume_available_bytes").max(collectable);
        let taken_bytes = data.max(capacity.saturating_sub(room));
        // A write that a half-empty volume refuses is too large, and says nothing of the volume.
        let is_full = info.is_set("volume_full") || info.is_set("volume_short_of_room") && room < taken_bytes;
        Self { taken_bytes, room_bytes: if is_full { 0 } else { room }, is_full }
    }
}
