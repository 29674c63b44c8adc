//! What a command on data gets: the data, its reply, and the few things that it may ask of the server.

use super::Shared;
use super::batch::Pending;
use crate::acl::Rules;
use crate::clients::{Client, Cursors, Nesting};
use crate::locks::Entered;
use crate::prelude::*;
use alloc::sync::Arc;
use pavo_data::limits::PREFETCH_GROUP_KEYS;
use pavo_store::limits::WARMED_MAX_KEYS;

/// Its keys are locked, and its writes are private until it succeeds.
pub struct Call<'c, 'a> {
    pub db: &'c mut Db<'a>,
    pub out: &'c mut Reply,
    pub(super) server: &'a Arc<Shared>,
    pub(super) client: &'c mut Client,
    pub(super) locks: Option<&'a Entered<'a>>,
    pub(super) pending: &'c mut Pending,
}

impl<'a> Call<'_, 'a> {
    pub fn is_in_cluster(&self) -> bool {
        self.server.cluster.is_some()
    }

    /// Whether no other command runs, so that any key may be touched.
    pub fn is_alone(&self) -> bool {
        self.locks.is_none_or(Entered::is_alone)
    }

    pub fn nesting(&self) -> Nesting {
        self.client.nesting
    }

    pub fn cursors(&self) -> &'a Cursors {
        &self.server.cursors
    }

    /// Tells whether the client's user may read a key, or with `None` every key.
    pub fn may_read(&self, key: Option<&[u8]>) -> bool {
        self.client.may_read(key)
    }

    /// The rules that decide which keys it may read, unless it may read all.
    pub fn reading_rules(&self) -> Option<Arc<Rules>> {
        (!self.may_read(None)).then(|| self.client.user.rules())
    }

    /// For a write that returns what `key` holds only with some options.
    pub fn require_reading(&self, key: &[u8]) -> Result {
        const DENIED: &str = "NOPERM No permissions to access a key";
        Ok(self.may_read(Some(key)).then_some(()).ok_or(DENIED)?)
    }

    /// Lets a command that only reads, and has not yet, see all keys as they are at one moment while others write on.
    /// It is for long commands, being dearer than a short time alone.
    #[cold]
    pub fn fix_view(&mut self) -> Result {
        if !self.is_alone() {
            self.pending.is_writing = false;
            self.db.txn.fix_view()?.then_some(()).ok_or(Error::MustRunAlone)?;
        }
        Ok(())
    }

    /// Shows `visit` each key and its place among them, with the prefetch ahead of it.
    #[inline]
    pub fn for_each_key<'k>(
        &mut self,
        mut keys: impl ExactSizeIterator<Item = &'k [u8]> + Clone,
        bodies: bool,
        mut visit: impl FnMut(&mut Self, usize, &'k [u8]) -> Result,
    ) -> Result {
        for place in 0..keys.len() {
            if keys.len() > 1 && place.is_multiple_of(PREFETCH_GROUP_KEYS) {
                self.db.prefetch(keys.clone().take(PREFETCH_GROUP_KEYS), bodies);
            }
            if keys.len() > 1 && place.is_multiple_of(WARMED_MAX_KEYS) {
                let mut next = [&[][..]; WARMED_MAX_KEYS];
                let count = next.iter_mut().zip(keys.clone()).map(|(place, key)| *place = key).count();
                self.server.data.warm(self.db.selected(), &next[..count]);
            }
            self.db.pace()?;
            keys.next().map_or(Ok(()), |key| visit(self, place, key))?;
        }
        Ok(())
    }
}
