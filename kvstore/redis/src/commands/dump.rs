//! `DUMP` and `RESTORE`.
//!
//! ```text
//! payload   format (1) | value | RDB version (2) | CRC-64 of all before it (8)
//! ```

use crate::prelude::*;
use crate::rdb::load::{FIELD_DEADLINE, load};
use crate::rdb::read::Reader;
use crate::rdb::save::{Writer, format_of};
use crate::rdb::{CHECKSUM, MALFORMED, NEWEST_VERSION, VALKEY_VERSION, WRITTEN_VERSION, format};

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    Command::data("dump", 2, READ, Keys::ONE, dump, "key", "Gets a key's value in the form that `RESTORE` takes."),
    Command::data("restore", -4, WRITE | DANGEROUS, Keys::ONE, restore,
        "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]",
        "Makes a key from what `DUMP` gave, here or in Redis. Keys are never evicted, so the last two options do nothing."),
];

/// One compressed string of a payload may expand to this share of the machine's memory.
const EXPANDED_MEMORY_DIVISOR: u64 = 16;

fn dump(c: &mut Call, a: Args) -> Result {
    let Some(entry) = c.find(&a[1])? else {
        c.out.null();
        return Ok(());
    };
    let mut payload = Writer::default();
    payload.raw(c, &[&[format_of(entry.kind)]])?;
    payload.value(c, &entry)?;
    reply_payload(c, payload)
}

fn checksum(bytes: &[u8]) -> u64 {
    let mut digest = CHECKSUM.digest();
    for part in bytes.chunks(limits::CHUNK_BYTES) {
        pavo_api::turn::spend(4 * part.len());
        digest.update(part);
    }
    digest.finalize()
}

/// Ends a payload with its version and its checksum.
pub fn seal(c: &mut Call, mut payload: Writer) -> Result<Vec<u8>> {
    payload.raw(c, &[&WRITTEN_VERSION.to_le_bytes()])?;
    payload.raw(c, &[&checksum(&payload.bytes).to_le_bytes()])?;
    Ok(payload.bytes)
}

pub fn reply_payload(c: &mut Call, payload: Writer) -> Result {
    seal(c, payload).map(|bytes| c.out.bulk(bytes))
}

pub fn version_of(payload: &[u8]) -> Option<u16> {
    payload.split_last_chunk::<8>()?.0.last_chunk().copied().map(u16::from_le_bytes)
}

/// The format byte and the value.
pub fn verify(payload: &[u8]) -> Option<&[u8]> {
    let (covered, checksum) = payload.split_last_chunk()?;
    let is_known = matches!(version_of(payload)?, 0..=NEWEST_VERSION | VALKEY_VERSION);
    (is_known && u64::from_le_bytes(*checksum) == self::checksum(covered)).then(|| &covered[..covered.len() - 2])
}

fn restore(c: &mut Call, a: Args) -> Result {
    let (mut replaces, mut is_absolute, mut has_idle_time, mut has_frequency, mut index) =
        (false, false, false, false, 4);
    while index < a.len() {
        match &*a.word(index) {
            "replace" => replaces = true,
            "absttl" => is_absolute = true,
            "idletime" if !has_frequency => {
                u64::try_from(a.int(index + 1)?).map_err(|_| "ERR Invalid IDLETIME value, must be >= 0")?;
                (has_idle_time, index) = (true, index + 1);
            }
            "freq" if !has_idle_time => {
                u8::try_from(a.int(index + 1)?).map_err(|_| "ERR Invalid FREQ value, must be >= 0 and <= 255")?;
                (has_frequency, index) = (true, index + 1);
            }
            _ => return Err(SYNTAX),
        }
        index += 1;
    }
    let (key, existed) = (a.at(1), c.find(&a[1])?.is_some());
    if existed && !replaces && !c.client.follows_primary {
        return Err("BUSYKEY Target key name already exists.".into());
    }
    let deadline = match a.int(2)? {
        ..0 => return Err("ERR Invalid TTL value, must be >= 0".into()),
        0 => None,
        millis => Some(if is_absolute { millis } else { millis.saturating_add(c.now()) }),
    };
    let value = verify(a.at(3)).ok_or("ERR DUMP payload version or checksum are wrong")?;
    let (&format, source) = value.split_first().ok_or(MALFORMED)?;
    if format == format::HASH_METADATA_PRE_GA && version_of(a.at(3)) == Some(VALKEY_VERSION) {
        return Err(FIELD_DEADLINE);
    }
    let expanded_max_bytes = (pavo_api::runtime().stats().memory_bytes / EXPANDED_MEMORY_DIVISOR) as usize;
    let mut reader = Reader { source, expanded_max_bytes };
    if deadline.is_some_and(|deadline| c.has_come(deadline)) {
        reader.value(format, &mut |_| c.pace())?;
        if c.remove(key)? {
            c.changed(event::GENERIC, "del", key);
        }
    } else {
        load(c, key, deadline, format, &mut reader)?;
        c.changed(event::GENERIC, "restore", key);
    }
    c.out.ok();
    Ok(())
}
