//! The name of the replication stream that the data follows. It is a record like any other, so it changes with the data.
//!
//! ```text
//! 'r'    body:  id (40) | the id before (40) | the offset up to which the two agree: u64 LE | selected database: u8
//! ```
//!
//! While the data is not whole, a mark stands in the identity's place. Whatever stores or forgets an identity clears it.
//!
//! ```text
//! 'r'    head: '!'    body: the name of a snapshot in which the data is whole, if there is one
//! ```

use crate::error::{Error, Result, lossy};
use crate::limits;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use pavo_store::Txn;

const KEY: &[u8] = b"r";
const NOT_WHOLE_HEAD: &[u8] = b"!";
pub const ID_BYTES: usize = 40;
pub const NOT_WHOLE: Error = Error::text(
    "LOADING this replica has no whole data until a full sync has ended; REPLICAOF NO ONE stops waiting for that",
);

pub fn random_hex(digits: usize) -> String {
    let mut bytes = vec![0; digits];
    pavo_api::runtime().fill_random(&mut bytes);
    bytes.iter().map(|byte| char::from(b"0123456789abcdef"[usize::from(byte % 16)])).collect()
}

pub fn mark_not_whole(txn: &mut Txn, snapshot: Option<&[u8]>) -> Result {
    Ok(txn.put(KEY, NOT_WHOLE_HEAD, snapshot.unwrap_or_default())?)
}

/// If the data is not whole: the name of the snapshot that undoes that, or an empty one.
pub fn not_whole_mark(txn: &mut Txn) -> Result<Option<Vec<u8>>> {
    let record = txn.get_unless_lost(KEY)?.filter(|record| record.head() == NOT_WHOLE_HEAD);
    Ok(record.map(|record| record.inline_body().unwrap_or_default().into()))
}

/// A mark that cannot be read counts as none, so that damage to this one record does not cost all the data.
pub fn require_whole(txn: &mut Txn) -> Result {
    if let Ok(Some(_)) = not_whole_mark(txn) { Err(NOT_WHOLE) } else { Ok(()) }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub id: String,
    pub earlier: Option<(String, u64)>,
    /// The database that the stream has selected. One that Pavo writes is back at 0 after each batch.
    pub database: usize,
}

impl Identity {
    pub fn new(id: Option<String>, database: usize) -> Self {
        Self { id: id.unwrap_or_else(|| random_hex(ID_BYTES)), earlier: None, database }
    }

    /// The same stream up to `offset`, under a new name. A random one if none is given, for a stream of our own.
    pub fn branched(&self, id: Option<String>, offset: u64) -> Self {
        let database = if id.is_some() { self.database } else { 0 };
        Self { earlier: Some((self.id.clone(), offset)), ..Self::new(id, database) }
    }

    /// Whether a replica that has `offset` bytes of the stream `id` has a prefix of this one.
    pub fn continues(&self, id: &[u8], offset: u64) -> bool {
        let is = |known: &String| known.as_bytes().eq_ignore_ascii_case(id);
        is(&self.id) || self.earlier.as_ref().is_some_and(|(earlier, end)| is(earlier) && offset <= *end)
    }

    pub fn load(txn: &mut Txn) -> Result<Option<Self>> {
        // Without one, the next sync is full.
        let found = txn.get_unless_lost(KEY)?;
        let Some(record) = found.filter(|record| record.head() != NOT_WHOLE_HEAD) else { return Ok(None) };
        let decode = |body: &[u8]| {
            let (id, rest) = body.split_at_checked(ID_BYTES)?;
            let (earlier, rest) = rest.split_at_checked(ID_BYTES)?;
            let (end, &[database]) = rest.split_first_chunk()? else { return None };
            let earlier = (earlier[0] != 0).then(|| (lossy(earlier).into(), u64::from_le_bytes(*end)));
            Some(Self { id: lossy(id).into(), earlier, database: usize::from(database) % limits::DATABASES })
        };
        record.inline_body().and_then(decode).map(Some).ok_or(Error::damaged("the replication id"))
    }

    pub fn save(&self, txn: &mut Txn) -> Result {
        let (earlier, end) = self.earlier.as_ref().map_or((&[0; ID_BYTES][..], 0), |(id, end)| (id.as_bytes(), *end));
        Ok(txn.put(KEY, &[], &[self.id.as_bytes(), earlier, &end.to_le_bytes(), &[self.database as u8]].concat())?)
    }

    /// For a change to the data that is not part of the stream.
    pub fn forget(txn: &mut Txn) -> Result {
        Ok(txn.delete(KEY).map(drop)?)
    }
}
