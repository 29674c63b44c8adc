//! Settings: their kinds, their parsing, and their saved form. The rows are in [`TABLE`].

pub mod event;
mod live;
mod table;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Write;
use core::net::{IpAddr, SocketAddrV4};
use ipnet::IpNet;
pub(crate) use live::Live;
pub use table::{Id, TABLE};

const TEXT_MAX_BYTES: usize = 512;
const YES_NO: Kind = Kind::Choice(&["no", "yes"]);

#[derive(Clone, Copy)]
pub enum Kind {
    /// Its number is the index of the word.
    Choice(&'static [&'static str]),
    Integer(i64, i64),
    /// Bytes, with an optional unit. The upper bound is given the machine's memory. The default is always allowed.
    Size(i64, fn(i64) -> i64),
    Text,
    /// Text that is empty or passes a test, and what that asks for.
    Form(fn(&[u8]) -> bool, &'static str),
    /// Letters of `notify-keyspace-events`. Its number has a bit for each.
    Events,
    /// It has its default and no other value, for this reason.
    Only(&'static str),
}

#[derive(Clone, Copy)]
pub enum Initial {
    Fixed(&'static str),
    /// A function of the machine's memory, and the same in words.
    Scaled(fn(i64) -> i64, &'static str),
}

pub struct Setting {
    pub name: &'static str,
    /// An older name that Redis still accepts.
    pub alias: Option<&'static str>,
    pub kind: Kind,
    pub initial: Initial,
    pub help: &'static str,
    /// Only the command line sets it, and it is never saved.
    pub boot_only: bool,
    /// Its value stays out of logs.
    pub secret: bool,
    /// A change to it is stored at once.
    pub guards_access: bool,
}

impl Setting {
    pub const fn new(name: &'static str, kind: Kind, initial: Initial, help: &'static str) -> Self {
        Self { name, alias: None, kind, initial, help, boot_only: false, secret: false, guards_access: false }
    }

    pub const fn at_boot(self) -> Self {
        Self { boot_only: true, ..self }
    }

    pub const fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    pub const fn guard(self) -> Self {
        Self { guards_access: true, ..self }
    }

    pub const fn alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.alias)
    }

    /// The row with this name, and its index.
    pub fn find(name: &[u8]) -> Option<(usize, &'static Self)> {
        TABLE.iter().enumerate().find(|(_, row)| row.names().any(|known| known.as_bytes().eq_ignore_ascii_case(name)))
    }

    fn default_text(&self, memory: i64) -> String {
        match self.initial {
            Initial::Fixed(text) => text.into(),
            Initial::Scaled(scale, _) => scale(memory).to_string(),
        }
    }

    fn parse(&self, text: &[u8], memory: i64) -> Result<Value, String> {
        let default = self.default_text(memory);
        let within = |number: i64, min, max| {
            if (min..=max).contains(&number) || text == default.as_bytes() {
                Ok(Value { number, text: number.to_string().into() })
            } else {
                Err(format!("argument must be between {min} and {max} inclusive"))
            }
        };
        match self.kind {
            Kind::Choice(words) => match words.iter().position(|word| word.as_bytes().eq_ignore_ascii_case(text)) {
                Some(index) => Ok(Value { number: index as i64, text: words[index].into() }),
                None if words == ["no", "yes"] => Err("argument must be 'yes' or 'no'".into()),
                None => Err(format!("argument(s) must be one of the following: {}", words.join(", "))),
            },
            Kind::Integer(min, max) => within(
                pavo_decimal::parse_integer(text).ok_or("argument couldn't be parsed into an integer")?,
                min,
                max,
            ),
            Kind::Size(min, max) => {
                within(parse_size(text).ok_or("argument must be a memory value")?, min, max(memory))
            }
            Kind::Form(test, form) if !text.is_empty() && !test(text) => Err(format!("argument must be {form}")),
            Kind::Text | Kind::Form(..) if text.len() > TEXT_MAX_BYTES => {
                Err(format!("argument must be at most {TEXT_MAX_BYTES} bytes"))
            }
            Kind::Text | Kind::Form(..) => Ok(Value { number: text.len() as i64, text: text.into() }),
            Kind::Events => parse_events(text).ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.".into()),
            Kind::Only(_) if text.eq_ignore_ascii_case(default.as_bytes()) => {
                Ok(Value { number: 0, text: default.into() })
            }
            Kind::Only(reason) => Err(format!("argument must be '{default}': {reason}")),
        }
    }
}

fn parse_events(text: &[u8]) -> Option<Value> {
    let bit = |letter: &u8| event::LETTERS.iter().position(|known| known == letter).map(|index| 1 << index);
    let bits =
        text.iter().try_fold(0, |bits, letter| Some(bits | if *letter == b'A' { event::ALL } else { bit(letter)? }))?;
    let has_all = bits & event::ALL == event::ALL;
    let spelled = if has_all { bits & !event::ALL } else { bits };
    let letters = event::LETTERS.iter().filter(|letter| bit(letter).is_some_and(|bit| spelled & bit != 0));
    Some(Value { number: bits.into(), text: has_all.then_some(b'A').into_iter().chain(letters.copied()).collect() })
}

/// Addresses and networks, with spaces or commas between them.
pub fn networks(text: &[u8]) -> Option<Vec<IpNet>> {
    let words = str::from_utf8(text).ok()?.split([' ', ',']).filter(|word| !word.is_empty());
    words.map(|word| word.parse().ok().or_else(|| word.parse::<IpAddr>().ok().map(IpNet::from))).collect()
}

/// Redis's units: `k` is 1000 and `kb` is 1024.
fn parse_size(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text).ok()?.to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit {
        "" | "b" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "kb" | "kib" => 1 << 10,
        "mb" | "mib" => 1 << 20,
        "gb" | "gib" => 1 << 30,
        _ => return None,
    };
    digits.parse::<i64>().ok()?.checked_mul(unit)
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("unknown setting '{}'; docs/settings.md lists them", .0.escape_debug())]
    Unknown(String),
    #[error("bad value for setting '{name}': {reason}")]
    Invalid { name: &'static str, reason: String },
}

#[derive(Clone, PartialEq, Eq)]
struct Value {
    number: i64,
    /// As `CONFIG GET` shows it.
    text: Vec<u8>,
}

/// A value for every setting. It needs no runtime.
#[derive(Clone)]
pub struct Settings {
    memory: i64,
    values: Vec<Value>,
}

impl Settings {
    /// The defaults for a machine with this much memory.
    pub fn new(memory_bytes: u64) -> Self {
        let memory = i64::try_from(memory_bytes).unwrap_or(i64::MAX);
        let default = |row: &Setting| row.parse(row.default_text(memory).as_bytes(), memory).expect("a valid default");
        Self { memory, values: TABLE.iter().map(default).collect() }
    }

    pub fn set(&mut self, name: &str, value: &[u8]) -> Result<(), SettingError> {
        let (index, row) = Setting::find(name.as_bytes()).ok_or_else(|| SettingError::Unknown(name.into()))?;
        self.values[index] =
            row.parse(value, self.memory).map_err(|reason| SettingError::Invalid { name: row.name, reason })?;
        Ok(())
    }

    /// A number, a size in bytes, the index of a choice (1 for `yes`), or the length of a text.
    pub fn number(&self, id: Id) -> i64 {
        self.values[id as usize].number
    }

    pub fn text(&self, id: Id) -> &[u8] {
        self.text_at(id as usize)
    }

    /// Under `pavo run`: the address at which the guest finds the host's 127.0.0.1, and its own port there.
    pub(crate) fn host_forward(&self) -> Option<SocketAddrV4> {
        str::from_utf8(self.text(Id::HostForward)).ok()?.parse().ok()
    }

    /// By the index of its row.
    pub(crate) fn text_at(&self, index: usize) -> &[u8] {
        &self.values[index].text
    }

    /// Takes one setting's value from `other`.
    pub(crate) fn copy_at(&mut self, other: &Self, index: usize) {
        self.values[index] = other.values[index].clone();
    }

    /// Each row, with its value as a number and as text.
    pub fn iter(&self) -> impl Iterator<Item = (&'static Setting, i64, &[u8])> {
        TABLE.iter().zip(&self.values).map(|(row, value)| (row, value.number, &value.text[..]))
    }

    /// The settings that differ from their defaults, each as a name and a value:
    ///
    /// ```text
    /// | length: u16 LE | name | length: u16 LE | value | ...
    /// ```
    pub fn encode(&self) -> Vec<u8> {
        let defaults = Self::new(self.memory as u64);
        let mut bytes = Vec::new();
        for ((row, value), default) in TABLE.iter().zip(&self.values).zip(&defaults.values) {
            if !row.boot_only && value != default {
                push_entry(&mut bytes, row.name.as_bytes(), &value.text);
            }
        }
        bytes
    }

    /// Applies what [`Self::encode`] gave. Returns the entries that this machine or version cannot take.
    pub fn load(&mut self, bytes: &[u8]) -> Vec<SettingError> {
        entries(bytes).filter_map(|(name, value)| self.set(&String::from_utf8_lossy(name), value).err()).collect()
    }
}

fn push_entry(bytes: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for field in [name, value] {
        bytes.extend((field.len() as u16).to_le_bytes());
        bytes.extend(field);
    }
}

/// The names and values in what [`Settings::encode`] gave.
pub(crate) fn entries(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut field = move || {
        let (len, rest) = bytes.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u16::from_le_bytes(*len).into())?;
        bytes = rest;
        Some(field)
    };
    core::iter::from_fn(move || field().zip(field()))
}

/// Replaces or removes one of [`entries`].
pub(crate) fn set_entry(bytes: &mut Vec<u8>, name: &str, value: Option<&[u8]>) {
    let old = core::mem::take(bytes);
    let others = entries(&old).filter(|entry| entry.0 != name.as_bytes());
    others.chain(value.map(|value| (name.as_bytes(), value))).for_each(|(name, value)| push_entry(bytes, name, value));
}

/// The text of docs/settings.md.
pub fn reference() -> String {
    let mut page = String::from(
        "# Settings\n\n\
         <!-- Generated from kvstore/redis/src/settings/table.rs by `UPDATE_DOCS=1 cargo test -p pavo-redis docs`. -->\n\n\
         Give a setting at boot with `pavo run --set NAME=VALUE`, or change it with `CONFIG SET`. `CONFIG REWRITE` stores\n\
         the current values on the volume, except those marked *boot only* and a `protected-mode` that came from the\n\
         command line. At boot, the command line wins over stored values.\n\n\
         Settings marked *stored at once* guard access, so `CONFIG SET` stores them itself, or fails and changes nothing.\n\
         A restart with the same command line [does not undo that](running.md#passwords).\n\n\
         A size is in bytes, or has a unit: `kb`, `mb` and `gb` are powers of 1024; `k`, `m` and `g` are powers of 1000.\n\n\
         | Name | Values | Default | Meaning |\n|---|---|---|---|\n",
    );
    for row in TABLE {
        let values = match row.kind {
            Kind::Choice(words) => format!("`{}`", words.join("`, `")),
            Kind::Integer(min, max) => format!("{min} to {max}"),
            Kind::Size(0, _) => "a size".into(),
            Kind::Size(min, _) => format!("a size, from {}kb", min >> 10),
            Kind::Text => format!("up to {TEXT_MAX_BYTES} bytes"),
            Kind::Form(_, form) => form.into(),
            Kind::Events => "letters of `Ag$lshzxetdnKEm`".into(),
            Kind::Only(_) => "only the default".into(),
        };
        let default = match row.initial {
            Initial::Fixed("") => "empty".into(),
            Initial::Fixed(text) => format!("`{text}`"),
            Initial::Scaled(_, words) => words.into(),
        };
        let names = row.names().collect::<Vec<_>>().join("`, `");
        let marks = [(row.boot_only, " *Boot only.*"), (row.guards_access, " *Stored at once.*")];
        let marks = marks.map(|(has, mark)| if has { mark } else { "" }).concat();
        let _ = writeln!(page, "| `{names}` | {values} | {default} | {}{marks} |", row.help);
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_checked_and_made_canonical() {
        let mut settings = Settings::new(64 << 20);
        settings.set("L0-SIZE", b"2MB").unwrap();
        assert_eq!(settings.text(Id::L0Size), b"2097152");
        for (name, value) in [("l0-size", "17mb"), ("l0-size", "1"), ("appendfsync", "x"), ("appendonly", "no")] {
            assert!(matches!(settings.set(name, value.as_bytes()), Err(SettingError::Invalid { .. })), "{name}");
        }
        assert_eq!(settings.set("nope", b"1"), Err(SettingError::Unknown("nope".into())));
        assert_eq!(settings.number(Id::L0Size), 2 << 20);
    }

    #[test]
    fn saved_settings_load_on_a_smaller_machine() {
        let mut large = Settings::new(1 << 30);
        for (name, value) in [("cache-size", "512mb"), ("requirepass", "a\n\0b"), ("log-damage", "truncate")] {
            large.set(name, value.as_bytes()).unwrap();
        }
        let mut small = Settings::new(64 << 20);
        assert!(matches!(small.load(&large.encode())[..], [SettingError::Invalid { name: "cache-size", .. }]));
        assert_eq!(small.text(Id::RequirePass), b"a\n\0b");
        assert_eq!(small.text(Id::LogDamage), b"refuse");
    }
}
