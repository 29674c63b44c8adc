//! The settings' numbers, where a command can read them with no lock.

use super::{Id, Settings, TABLE};
use alloc::boxed::Box;
use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::Relaxed;
use pavo_data::Setting;

pub struct Live(Box<[AtomicI64]>);

impl Default for Live {
    fn default() -> Self {
        Self(TABLE.iter().map(|_| AtomicI64::new(0)).collect())
    }
}

impl Live {
    /// As [`Settings::number`].
    #[inline]
    pub fn number(&self, id: Id) -> i64 {
        self.0[id as usize].load(Relaxed)
    }

    pub fn adopt(&self, settings: &Settings) {
        self.0.iter().zip(settings.iter()).for_each(|(cell, (_, number, _))| cell.store(number, Relaxed));
    }
}

impl Settings {
    /// For [`pavo_data::Dataset::configure`].
    pub fn for_data(&self, setting: Setting) -> i64 {
        self.number(match setting {
            Setting::ProtoMaxBulkLen => Id::ProtoMaxBulkLen,
            Setting::ReadAhead => Id::ReadAhead,
            Setting::HashMaxListpackEntries => Id::HashMaxListpackEntries,
            Setting::HashMaxListpackValue => Id::HashMaxListpackValue,
            Setting::SetMaxIntsetEntries => Id::SetMaxIntsetEntries,
            Setting::ZsetMaxListpackEntries => Id::ZsetMaxListpackEntries,
            Setting::ZsetMaxListpackValue => Id::ZsetMaxListpackValue,
            Setting::StreamNodeMaxBytes => Id::StreamNodeMaxBytes,
            Setting::StreamNodeMaxEntries => Id::StreamNodeMaxEntries,
            Setting::HllSparseMaxBytes => Id::HllSparseMaxBytes,
            Setting::DumpListpackForm => Id::DumpListpackForm,
            Setting::MaxMemory => Id::MaxMemory,
            Setting::MaxMemoryPolicy => Id::MaxMemoryPolicy,
            Setting::DumpDialect => Id::DumpDialect,
            Setting::Compression => Id::Compression,
            Setting::SetMaxListpackEntries => Id::SetMaxListpackEntries,
            Setting::SetMaxListpackValue => Id::SetMaxListpackValue,
            Setting::StreamIdmpDuration => Id::StreamIdmpDuration,
            Setting::StreamIdmpMaxsize => Id::StreamIdmpMaxsize,
        })
    }
}
