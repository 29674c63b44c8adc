//! What the reader of a dump or a payload is believed to understand.

use super::{NEWEST_VERSION, PLAIN_VERSION, SHARED_VERSION, VALKEY_VERSION, format};
use crate::codec::listpack::Form;
use crate::prelude::*;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub is_valkey: bool,
    /// If not, producers are left out, and released entries go to a consumer whose name is empty.
    pub has_newest_streams: bool,
    /// A later version is written only if the data needs it.
    pub version: u16,
    pub listpack_form: Form,
}

impl Default for Dialect {
    /// What every reader takes, if no field has a deadline.
    fn default() -> Self {
        Self { is_valkey: false, has_newest_streams: false, version: PLAIN_VERSION, listpack_form: Form::Old }
    }
}

impl Dialect {
    /// For a reader that is known only by its family.
    pub fn of_family(is_valkey: bool) -> Self {
        Self { is_valkey, has_newest_streams: !is_valkey, ..Self::default() }
    }

    /// For a reader of which nothing is known.
    pub fn configured(dataset: &Dataset) -> Self {
        Self::of_family(dataset.setting(Setting::DumpDialect) != 0)
    }

    /// With a version that can hold a value of this need.
    #[must_use]
    pub fn meeting(self, need: Need) -> Self {
        let version = match need {
            Need::FieldDeadlines if self.is_valkey => VALKEY_VERSION,
            Need::FieldDeadlines => 12,
            Need::Producers if self.has_newest_streams => 13,
            Need::ReleasedEntries if self.has_newest_streams => NEWEST_VERSION,
            _ => PLAIN_VERSION,
        };
        let listpack_form = if version == NEWEST_VERSION { Form::New } else { self.listpack_form };
        Self { version: self.version.max(version), listpack_form, ..self }
    }

    pub(super) fn signature(self) -> String {
        if self.version == VALKEY_VERSION {
            format!("VALKEY{VALKEY_VERSION:03}")
        } else {
            format!("REDIS{:04}", self.version)
        }
    }

    /// The byte before a value. If the version does not meet the value's need, what needs it is left out.
    pub fn format_of(self, entry: &Entry) -> u8 {
        match (entry.kind, entry.head().need(), self.version) {
            (Kind::String, ..) => format::STRING,
            (Kind::List, ..) => format::LIST,
            (Kind::Set, ..) => format::SET,
            (Kind::SortedSet, ..) => format::ZSET_2,
            (Kind::Hash, Need::FieldDeadlines, VALKEY_VERSION) => format::HASH_METADATA_PRE_GA,
            (Kind::Hash, Need::FieldDeadlines, 12..) => format::HASH_METADATA,
            (Kind::Hash, ..) => format::HASH,
            (Kind::Stream, _, NEWEST_VERSION) => format::STREAM_5,
            (Kind::Stream, _, 13) => format::STREAM_4,
            (Kind::Stream, _, SHARED_VERSION..) => format::STREAM_3,
            (Kind::Stream, ..) => format::STREAM_2,
        }
    }
}
