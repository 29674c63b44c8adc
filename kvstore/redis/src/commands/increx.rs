//! `INCREX`.

use super::expiry::{Lifetime, remove_at_once};
use super::prelude::*;
use super::restate;
use pavo_data::types::string::{self, bounded::Increment};

struct Terms<'a> {
    /// The amount and the two bounds.
    numbers: [Option<&'a [u8]>; 3],
    is_float: bool,
    saturates: bool,
    lifetime: Lifetime<'a>,
    keeps_any_deadline: bool,
}

impl<'a> Terms<'a> {
    fn parse(mut options: Options<'a>) -> Result<Self> {
        let (mut numbers, mut lifetime) = ([None; 3], Lifetime::Unsaid);
        let (mut is_float, mut saturates, mut keeps_any_deadline) = (false, false, false);
        while let Some(option) = options.next() {
            match &*option {
                "byint" | "byfloat" if numbers[0].is_none() => {
                    (numbers[0], is_float) = (Some(options.value()?), &*option == "byfloat");
                    // A bad amount is named before any bad option that follows it.
                    if is_float {
                        Increment::of_floats([numbers[0], None, None]).map(drop)
                    } else {
                        Increment::of_integers([numbers[0], None, None]).map(drop)
                    }?;
                }
                "lbound" if numbers[1].is_none() => numbers[1] = Some(options.value()?),
                "ubound" if numbers[2].is_none() => numbers[2] = Some(options.value()?),
                "saturate" if !saturates => saturates = true,
                "enx" if !keeps_any_deadline => keeps_any_deadline = true,
                other if lifetime == Lifetime::Unsaid => lifetime = lifetime.parse(other, &mut options, "persist")?,
                _ => return Err(SYNTAX),
            }
            if keeps_any_deadline && lifetime == Lifetime::Word {
                return Err(SYNTAX);
            }
        }
        Ok(Self { numbers, is_float, saturates, lifetime, keeps_any_deadline })
    }

    /// Follows the check of the numbers, and comes before the look at the key.
    fn deadline(&self, db: &mut Db) -> Result<Option<i64>> {
        if self.keeps_any_deadline && self.lifetime == Lifetime::Unsaid {
            return Err("ERR ENX flag requires an expiration".into());
        }
        self.lifetime.deadline(db, "increx")
    }

    fn store(&self, c: &mut Call, key: &[u8], sum: &[u8], old: Option<Entry>, deadline: Option<i64>) -> Result {
        let old = old.and_then(|old| old.deadline);
        let new = deadline.filter(|_| old.is_none() || !self.keeps_any_deadline);
        if new.is_some_and(|new| c.db.has_come(new)) {
            return remove_at_once(c, key);
        }
        let persists = self.lifetime == Lifetime::Word;
        string::put(c.db, key, sum, new.or(old).filter(|_| !persists))?;
        c.changed(event::STRING, if self.is_float { "incrbyfloat" } else { "incrby" }, key);
        if new.is_some() || persists && old.is_some() {
            c.notify(event::GENERIC, if persists { "persist" } else { "expire" }, key);
        }
        restate::value(c, key)
    }
}

pub fn increx(c: &mut Call, a: Args) -> Result {
    let (key, terms) = (a.at(1), Terms::parse(a.options(2))?);
    c.out.array(2);
    if terms.is_float {
        let (increment, deadline) = (Increment::of_floats(terms.numbers)?, terms.deadline(c.db)?);
        let old = c.db.find_as(key, Kind::String)?;
        let sum = increment.add_to(c.db, old.as_ref(), terms.saturates)?;
        [&sum.value, &sum.added].iter().for_each(|number| c.out.double(number));
        if sum.is_allowed { terms.store(c, key, sum.value.as_bytes(), old, deadline) } else { Ok(()) }
    } else {
        let (increment, deadline) = (Increment::of_integers(terms.numbers)?, terms.deadline(c.db)?);
        let old = c.db.find_as(key, Kind::String)?;
        let sum = increment.add_to(old.as_ref(), terms.saturates)?;
        [sum.value, sum.added].iter().for_each(|&number| c.out.integer(number));
        if sum.is_allowed { terms.store(c, key, &Digits::new(sum.value), old, deadline) } else { Ok(()) }
    }
}
