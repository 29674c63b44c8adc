//! Strings that pass through a command without being held: values that were uploaded, and large replies.

use super::Call;
use crate::clients::{Charge, Client, Nesting, Splice};
use crate::limits::BUFFERED_REPLY_MAX_BYTES;
use crate::prelude::*;
use core::ops::Range;
use pavo_data::limits::CHUNK_BYTES;
use pavo_data::types::string::{self, Piece, Value};

impl Call<'_, '_> {
    /// Whether some of the command's arguments went to the volume, and are empty here.
    pub fn has_uploads(&self) -> bool {
        !self.client.uploads.is_empty()
    }

    /// The chunks of an argument that went to the volume as it arrived.
    pub fn held_argument(&mut self, index: usize) -> Result<Option<Vec<alloc::sync::Arc<pavo_store::Held>>>> {
        let uploaded = self.client.uploads.iter().find(|uploaded| uploaded.index == index);
        let chunks = uploaded.map(|uploaded| uploaded.upload.hold_from(&self.server.data, 0)).transpose()?;
        Ok(chunks.map(|chunks| chunks.into_iter().map(Into::into).collect()))
    }

    /// Sets `key` to the argument at `index`.
    #[inline(always)]
    pub fn store_argument(&mut self, key: &[u8], args: Args, index: usize, deadline: Option<i64>) -> Result {
        match self.client.uploads.iter_mut().find(|uploaded| uploaded.index == index) {
            Some(uploaded) => string::put_upload(self.db, key, &mut uploaded.upload, deadline),
            None => string::put(self.db, key, &args[index], deadline),
        }
    }

    #[inline(always)]
    pub fn reply_string_at(&mut self, key: &[u8]) -> Result {
        string::get(
            self.db,
            key,
            #[inline(always)]
            |db, value| reply_value(db, self.out, self.client, value),
        )
    }

    pub fn reply_string(&mut self, string: Option<&Entry>) -> Result {
        reply_value(self.db, self.out, self.client, Value::of(string))
    }

    /// Replies with `range`, which lies within the string.
    pub fn reply_part(&mut self, string: &Entry, range: Range<usize>) -> Result {
        reply_part(self.db, self.out, self.client, string, range)
    }
}

#[inline(always)]
fn reply_value(db: &mut Db, out: &mut Reply, client: &mut Client, value: Value) -> Result {
    match value {
        Value::Missing => out.null(),
        Value::Whole(record) => {
            let len = record.body_len();
            out.bulk_header(len);
            out.raw_with(len, |bytes| db.txn.read(record, 0..len, bytes))?;
            out.raw(b"\r\n");
        }
        Value::Chunked(entry) => reply_part(db, out, client, entry, 0..string::len(entry))?,
    }
    Ok(())
}

#[inline(never)]
fn reply_part(db: &mut Db, out: &mut Reply, client: &mut Client, entry: &Entry, range: Range<usize>) -> Result {
    out.bulk_header(range.len());
    let is_small = out.bytes().len() + range.len() <= BUFFERED_REPLY_MAX_BYTES || entry.id.is_none();
    if is_small || client.nesting == Nesting::Script {
        out.room(range.len() + 2);
        string::walk(db, entry, range, true, |db, record, part| {
            Ok(out.raw_with(part.len(), |bytes| match record {
                Some(record) => db.txn.read(record, part, bytes),
                None => {
                    bytes.resize(bytes.len() + part.len(), 0);
                    Ok(())
                }
            })?)
        })?;
    } else {
        let memory = Charge::new(&client.peer, (range.len() / CHUNK_BYTES + 2) * 2 * size_of::<Piece>())?;
        let pieces = string::pieces(db, entry, range)?;
        client.unsent.splices.push(Splice { at: out.bytes().len(), pieces, _memory: memory });
    }
    out.raw(b"\r\n");
    Ok(())
}
