//! A dump file's framing, around its values.
//!
//! ```text
//! "REDIS" and four digits, or "VALKEY" and three | items | END | CRC-64 of all before it (8), or zeros
//! ```

use super::input::{Input, Pull};
use super::read::Reader;
use super::{NEWEST_VERSION, VALKEY_VERSION, format};
use crate::prelude::*;

/// The bytes that stand where a value's format could.
pub mod opcode {
    pub const SLOT_INFO: u8 = 244;
    pub const LIBRARY: u8 = 245;
    pub const MODULE_DATA: u8 = 247;
    pub const IDLE_TIME: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const PROPERTY: u8 = 250;
    pub const SIZE_HINT: u8 = 251;
    pub const DEADLINE_MS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const DATABASE: u8 = 254;
    pub const END: u8 = 255;
}

pub const PART_OF_LOG: Error = Error::text(
    "ERR it is not a Redis dump but belongs to an append-only log, whose commands an import does not read; \
     start Redis on that log, run SAVE, and import the dump that it writes",
);

const OLDEST_CHECKSUMMED_VERSION: u16 = 5;
/// Where Redis has a hash of a version that was never released, Valkey has one whose fields expire.
const VALKEY_EXPIRING_HASH: u8 = format::HASH_METADATA_PRE_GA;

/// A key, whose value comes next in the input.
pub struct Key {
    pub database: usize,
    pub name: Vec<u8>,
    pub deadline: Option<i64>,
    pub format: u8,
}

#[derive(Default)]
pub struct File {
    version: u16,
    database: u64,
    pub libraries: Vec<Vec<u8>>,
    /// The database that a replication stream has selected where the dump ends.
    pub stream_db: usize,
    /// Whether Redis wrote it as the start of an append-only log. It says so before its first key.
    pub starts_log: bool,
}

/// Says which key an error is about.
pub fn blame(name: &[u8], database: impl core::fmt::Display, error: Error) -> Error {
    let cause = match error {
        Error::Store(pavo_store::Error::Full | pavo_store::Error::ReadOnly(_) | pavo_store::Error::Closed)
        | Error::NoRoomToStage(_) => return error,
        Error::Memory => "a part of it is too large for this machine's memory, or its length is damaged".into(),
        _ => error.cause().replace("Bad data format: ", "").replace("Bad data format", "its value is malformed"),
    };
    format!("ERR key \"{}\" of database {database}: {cause}", name[..name.len().min(200)].escape_ascii()).into()
}

impl File {
    pub fn open(input: &mut Input<dyn Pull + '_>) -> Result<Self> {
        input.start_checksum();
        let header = input.bytes(9)?;
        let number = |prefix: &str| str::from_utf8(header.strip_prefix(prefix.as_bytes())?).ok()?.parse::<u16>().ok();
        match (number("REDIS"), number("VALKEY")) {
            (Some(version @ 1..=NEWEST_VERSION), _) | (_, Some(version @ VALKEY_VERSION)) => {
                Ok(Self { version, ..Self::default() })
            }
            (None, None) => Err(match header {
                [b'*', b'0'..=b'9', ..] | [b'#', b'T', b'S', b':', ..] => PART_OF_LOG,
                _ if header.starts_with(b"file ") => PART_OF_LOG,
                [0x1f, 0x8b, ..] => "ERR it is not a Redis dump but a gzip file; unpack it first".into(),
                _ => "ERR it is not a Redis dump: it starts with neither REDIS nor VALKEY".into(),
            }),
            _ => Err(format!("ERR it has the format {}, which is newer than Pavo knows", header.escape_ascii()).into()),
        }
    }

    /// `None` is the end, and the checksum was right.
    pub fn next_key(&mut self, input: &mut Input<dyn Pull + '_>) -> Result<Option<Key>> {
        let mut reader = Reader { expanded_max_bytes: input.piece_max_bytes, source: input };
        let mut deadline = None;
        loop {
            let (place, [byte]) = (reader.source.position(), reader.array()?);
            match self.item(&mut reader, byte, &mut deadline) {
                Ok(true) => {}
                Ok(false) if byte == opcode::END => return self.verify(reader.source).map(|()| None),
                Ok(false) => return self.key(&mut reader, byte, deadline, place).map(Some),
                Err(error) => return Err(damaged_at(place, error)),
            }
        }
    }

    /// Says whether `byte` started something other than a key or the end.
    fn item(
        &mut self,
        reader: &mut Reader<&mut Input<dyn Pull + '_>>,
        byte: u8,
        deadline: &mut Option<i64>,
    ) -> Result<bool> {
        match byte {
            opcode::DATABASE => self.database = reader.length()?,
            opcode::DEADLINE_MS => *deadline = Some(reader.millis()?),
            opcode::DEADLINE_SECONDS => *deadline = Some(i64::from(i32::from_le_bytes(reader.array()?)) * 1000),
            opcode::FREQUENCY => _ = reader.array::<1>()?,
            opcode::IDLE_TIME => _ = reader.length()?,
            opcode::SIZE_HINT => {
                let (keys, _with_deadlines) = (reader.length()?, reader.length()?);
                reader.source.source.expect_keys(self.database as usize, keys);
            }
            opcode::SLOT_INFO => _ = (reader.length()?, reader.length()?, reader.length()?),
            opcode::PROPERTY => {
                let (name, value) = (reader.string()?, reader.string()?);
                self.starts_log |= matches!(&*name, b"aof-base" | b"aof-preamble") && *value != *b"0";
                if *name == *b"repl-stream-db" {
                    let database = parse_integer(&value)
                        .map(|database| database.max(0) as usize)
                        .filter(|&database| database < limits::DATABASES);
                    self.stream_db = database.ok_or("ERR the stream goes on in a database past Pavo's 16")?;
                }
            }
            opcode::LIBRARY => {
                self.libraries.push(reader.string()?.into());
                if self.libraries.iter().map(|code| code.len() + 4).sum::<usize>() > pavo_store::limits::NOTE_MAX_BYTES
                {
                    return Err("ERR its libraries of functions are over Pavo's limit of 256 KiB".into());
                }
            }
            opcode::MODULE_DATA => return Err("ERR it holds a module's data, and Pavo has no modules".into()),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn key(
        &self,
        reader: &mut Reader<&mut Input<dyn Pull + '_>>,
        format: u8,
        deadline: Option<i64>,
        place: u64,
    ) -> Result<Key> {
        let name = reader.string().map_err(|error| damaged_at(place, error))?.into_owned();
        let refusal: Error = match super::read::kind_of(format) {
            _ if self.version == VALKEY_VERSION && format == VALKEY_EXPIRING_HASH => super::load::FIELD_DEADLINE,
            Err(error) if format == format::MODULE_2 => error,
            Err(_) => format!("ERR it has the type {format}, which Pavo does not have, or the dump is damaged").into(),
            Ok(_) if self.database >= limits::DATABASES as u64 => "ERR Pavo has 16 databases".into(),
            // A deadline is positive, and one that is not has passed long ago.
            Ok(_) => {
                return Ok(Key {
                    database: self.database as usize,
                    name,
                    deadline: deadline.map(|at| at.max(1)),
                    format,
                });
            }
        };
        Err(blame(&name, self.database, refusal))
    }

    fn verify(&self, input: &mut Input<dyn Pull + '_>) -> Result {
        let computed = input.finish_checksum().to_le_bytes();
        match if self.version < OLDEST_CHECKSUMMED_VERSION { &[0; 8] } else { input.bytes(8)? } {
            stored if stored == computed || stored == [0; 8] => Ok(()),
            _ => Err("ERR its checksum is wrong, so it is damaged".into()),
        }
    }
}

fn damaged_at(place: u64, error: Error) -> Error {
    match error {
        Error::Memory => format!("ERR it is damaged near byte {place}: a length is far too large").into(),
        _ if error.message() == super::MALFORMED.message() => format!("ERR it is damaged near byte {place}").into(),
        other => other,
    }
}
