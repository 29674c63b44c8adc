//! A dump file's framing, around its values.
//!
//! ```text
//! "REDIS" and four digits, or "VALKEY" and three | items | END | CRC-64 of all before it (8), or zeros
//! ```

use super::input::{Input, Pull};
use super::read::Reader;
use super::{NEWEST_VERSION, Obstacle, VALKEY_VERSION, format};
use crate::prelude::*;
use pavo_store::limits::NOTE_MAX_BYTES;

/// The bytes that stand where a value's format could.
pub mod opcode {
    /// In Valkey, the slots that a node of a cluster is taking over.
    pub const KEY_METADATA: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const LIBRARY: u8 = 245;
    pub const LIBRARY_PRE_GA: u8 = 246;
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

const OLDEST_CHECKSUMMED_VERSION: u16 = 5;

/// A key, whose value comes next in the input.
pub struct Key {
    pub database: usize,
    pub name: Vec<u8>,
    pub deadline: Option<i64>,
    pub format: u8,
}

/// What the items before a key say of it.
#[derive(Default)]
struct Preface {
    deadline: Option<i64>,
    has_metadata: bool,
}

#[derive(Default)]
pub struct File {
    version: u16,
    database: u64,
    pub libraries: Vec<Vec<u8>>,
    /// The database that a replication stream has selected where the dump ends.
    pub stream_db: usize,
    /// Whether Redis wrote it as the first of several files of an append-only log.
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
            (None, None) => Err("ERR it is not a Redis dump: it starts with neither REDIS nor VALKEY".into()),
            _ => Err(format!("ERR it has the format {}, which is newer than Pavo knows", header.escape_ascii()).into()),
        }
    }

    /// `None` is the end, and the checksum was right.
    pub fn next_key(&mut self, input: &mut Input<dyn Pull + '_>) -> Result<Option<Key>> {
        let mut reader = Reader { expanded_max_bytes: input.piece_max_bytes, source: input };
        let mut preface = Preface::default();
        loop {
            let (place, [byte]) = (reader.source.position(), reader.array()?);
            if self.item(&mut reader, byte, &mut preface).map_err(|error| damaged_at(place, error))? {
                continue;
            } else if byte == opcode::END {
                return self.verify(reader.source).map(|()| None);
            }
            let name = reader.string().map_err(|error| damaged_at(place, error))?.into_owned();
            let (format, Preface { deadline, has_metadata }) =
                (format::of(byte, self.version), core::mem::take(&mut preface));
            let blame = |error| blame(&name, self.database, error);
            let obstacle = match reader.name_foreign(format).map_err(blame)? {
                Some(what) => what,
                None if super::read::kind_of(format).is_err() => {
                    return Err(blame(
                        format!("ERR it has the type {byte}, which no server has, so it is damaged").into(),
                    ));
                }
                None if has_metadata => "a key that a module has attached data to".into(),
                None if self.database >= limits::DATABASES as u64 => "a database above 15".into(),
                None if name.len() > limits::KEY_MAX_BYTES => "a key of more than 64 KiB".into(),
                // A deadline is positive, and one that is not has passed long ago.
                None => {
                    let (database, deadline) = (self.database as usize, deadline.map(|at| at.max(1)));
                    return Ok(Some(Key { database, name, deadline, format }));
                }
            };
            reader.source.source.meet(Obstacle::new(obstacle, self.database, &name))?;
            reader.pass(format).map_err(blame)?;
        }
    }

    /// Says whether `byte` started something other than a key or the end.
    #[cold]
    fn item(
        &mut self,
        reader: &mut Reader<&mut Input<dyn Pull + '_>>,
        byte: u8,
        preface: &mut Preface,
    ) -> Result<bool> {
        match byte {
            opcode::DATABASE => self.database = reader.length()?,
            opcode::DEADLINE_MS => preface.deadline = Some(reader.millis()?),
            opcode::DEADLINE_SECONDS => preface.deadline = Some(i64::from(i32::from_le_bytes(reader.array()?)) * 1000),
            opcode::FREQUENCY => _ = reader.array::<1>()?,
            opcode::IDLE_TIME => _ = reader.length()?,
            opcode::SIZE_HINT => {
                let (keys, _with_deadlines) = (reader.length()?, reader.length()?);
                reader.source.source.expect_keys(self.database as usize, keys);
            }
            opcode::SLOT_INFO => _ = (reader.length()?, reader.length()?, reader.length()?),
            opcode::PROPERTY => {
                let (name, value) = (reader.string()?, reader.string()?);
                self.starts_log |= *name == *b"aof-base" && *value != *b"0";
                if *name == *b"repl-stream-db" {
                    let database = parse_integer(&value)
                        .map(|database| database.max(0) as usize)
                        .filter(|&database| database < limits::DATABASES);
                    self.stream_db = database.ok_or("ERR the stream goes on in a database past Pavo's 16")?;
                }
            }
            opcode::LIBRARY => reader.string().and_then(|code| self.add_library(reader.source, code.into()))?,
            // The release candidates of Redis 7.0 kept apart what is now the first line.
            opcode::LIBRARY_PRE_GA => {
                let (name, engine, has_description) = (reader.string()?, reader.string()?, reader.length()? != 0);
                has_description.then(|| reader.string()).transpose()?;
                let code = [&b"#!"[..], &engine, b" name=", &name, b"\n", &reader.string()?].concat();
                self.add_library(reader.source, code)?;
            }
            opcode::MODULE_DATA => reader.pass_module_data()?.map_or(Ok(()), |it| reader.source.source.meet(it))?,
            opcode::KEY_METADATA if self.version == VALKEY_VERSION => {
                reader.string()?;
                reader.repeat(|slots| slots.length().and_then(|_| slots.length()).map(drop))?;
            }
            opcode::KEY_METADATA => {
                reader.repeat(|class| class.array::<4>().and_then(|_| class.pass_module_items()).map(drop))?;
                preface.has_metadata = true;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn add_library(&mut self, input: &mut Input<dyn Pull + '_>, code: Vec<u8>) -> Result {
        if self.libraries.iter().chain([&code]).map(|code| code.len() + 4).sum::<usize>() > NOTE_MAX_BYTES {
            return input.source.meet(Obstacle { what: "a library of functions past their 256 KiB".into(), key: None });
        }
        self.libraries.push(code);
        Ok(())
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
