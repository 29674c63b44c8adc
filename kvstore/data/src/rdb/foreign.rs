//! What a dump may hold and Pavo cannot: how to name it, and how to get past it.

use super::read::{Reader, Source};
use super::{MALFORMED, format};
use crate::prelude::*;
use core::fmt;

/// One thing that cannot be taken in.
#[derive(Clone)]
pub struct Obstacle {
    /// Such as "an array". It is the same for all of its kind.
    pub what: String,
    /// The database and the name, unless it belongs to no key.
    pub key: Option<(u64, Vec<u8>)>,
}

impl Obstacle {
    pub fn new(what: impl Into<String>, database: u64, key: &[u8]) -> Self {
        Self { what: what.into(), key: Some((database, key.into())) }
    }

    /// Its key, in printable characters.
    pub fn place(&self) -> Option<String> {
        let (database, name) = self.key.as_ref()?;
        Some(format!("key \"{}\" of database {database}", name[..name.len().min(200)].escape_ascii()))
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.place().map_or(Ok(()), |place| write!(out, "{place}: "))?;
        write!(out, "Pavo does not take {}", self.what)
    }
}

/// The top 54 bits of a module's id are nine letters.
fn module_name(id: u64) -> String {
    const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    (0..9).map(|place| char::from(LETTERS[(id >> (58 - 6 * place)) as usize % 64])).collect()
}

/// What a payload holds, if it is of a type that Pavo lacks.
pub fn name_foreign_value(payload: &[u8]) -> Option<String> {
    let (&format, source) = payload.split_first()?;
    Reader { source, expanded_max_bytes: 0 }.name_foreign(format).ok()?
}

impl<'a, S: Source<'a>> Reader<S> {
    /// Passes what a module has saved, and says whether that was anything.
    #[cold]
    pub(super) fn pass_module_items(&mut self) -> Result<bool> {
        let mut has_any = false;
        loop {
            match self.length()? {
                0 => return Ok(has_any),
                1 | 2 => _ = self.length()?,
                3 => _ = self.array::<4>()?,
                4 => _ = self.array::<8>()?,
                5 => _ = self.string()?,
                _ => return Err(MALFORMED),
            }
            has_any = true;
        }
    }

    /// Passes a module's data that belongs to no key. Gives nothing if it was empty.
    #[cold]
    pub(super) fn pass_module_data(&mut self) -> Result<Option<Obstacle>> {
        let (id, _kind_of_moment, _moment) = (self.length()?, self.length()?, self.length()?);
        let what = format!("the data that a module keeps apart from keys ({})", module_name(id));
        Ok(self.pass_module_items()?.then_some(Obstacle { what, key: None }))
    }

    /// Reads as much of a value as names it, if it is of a type that Pavo lacks.
    #[cold]
    pub(super) fn name_foreign(&mut self, format: u8) -> Result<Option<String>> {
        Ok(match format {
            format::MODULE | format::MODULE_2 => Some(format!("a module's type ({})", module_name(self.length()?))),
            format::ARRAY => Some("an array".into()),
            _ => None,
        })
    }

    /// Passes the rest of a value, after [`Self::name_foreign`].
    #[cold]
    pub(super) fn pass(&mut self, format: u8) -> Result {
        match format {
            format::MODULE => {
                Err("ERR its value is in a form that only its module can read, or find the end of".into())
            }
            format::MODULE_2 => self.pass_module_items().map(drop),
            format::ARRAY => {
                let (elements, has_cursor) = (self.length()?, self.length()? != 0);
                has_cursor.then(|| self.length()).transpose()?;
                (0..elements).try_for_each(|_| match (self.length()?, self.length()?) {
                    (_, 0 | 3) => self.string().map(drop),
                    (_, 1 | 2) => self.array::<8>().map(drop),
                    _ => Err(MALFORMED),
                })
            }
            _ => self.value(format, &mut |_| Ok(())),
        }
    }
}
