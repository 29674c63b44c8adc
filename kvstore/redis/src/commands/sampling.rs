//! What `HRANDFIELD`, `SRANDMEMBER` and `ZRANDMEMBER` share.

use super::prelude::*;
use pavo_data::types::sample::Sample;

#[derive(Clone, Copy)]
pub struct Sampling {
    /// A negative count allows repeats. With none, the reply is one element and no array.
    count: Option<i64>,
    pub with_values: bool,
}

impl Sampling {
    /// `option` is the word that asks for values.
    pub fn parse(a: Args, option: &str) -> Result<Self> {
        let mut options = a.options(2);
        let count = (options.left() > 0).then(|| options.int()).transpose()?;
        if count == Some(i64::MIN) {
            return Err(format!("ERR value is out of range, value must between {} and {}", -i64::MAX, i64::MAX).into());
        }
        let with_values = options.take(option);
        options.end()?;
        if with_values && count.is_some_and(|count| count.abs() > i64::MAX / 2) {
            return Err("ERR value is out of range".into());
        }
        Ok(Self { count, with_values })
    }

    pub fn sample(self) -> Sample {
        Sample { wanted: self.count.map_or(1, i64::unsigned_abs), may_repeat: self.count.is_none_or(|count| count < 0) }
    }

    /// Starts the reply for so many elements.
    pub fn header(self) -> impl Fn(&mut Reply, u64) {
        move |out, count| match self.count {
            Some(_) => start_pairs(out, count, self.with_values),
            None if count == 0 => out.null(),
            None => {}
        }
    }
}
