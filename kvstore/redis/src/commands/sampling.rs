//! What hashes, sets and sorted sets share: random elements, and scans.

use crate::collections::limits::ITEM_OVERHEAD_BYTES;
use crate::collections::{Collection, Space, Stored, Tag, keep, open};
use crate::prelude::*;
use alloc::collections::BTreeSet;

/// An integer that can be negated.
fn signed_count(a: Args, index: usize) -> Result<i64> {
    match a.int(index)? {
        i64::MIN => Err(format!("ERR value is out of range, value must between {} and {}", -i64::MAX, i64::MAX).into()),
        count => Ok(count),
    }
}

/// What `HRANDFIELD` and its relatives are asked for.
#[derive(Clone, Copy)]
pub struct Sample {
    /// A negative count allows repeats. With none, the reply is one element and no array.
    pub count: Option<i64>,
    pub with_values: bool,
}

impl Sample {
    pub fn parse(a: Args, option: &str) -> Result<Self> {
        let count = (a.len() > 2).then(|| signed_count(a, 2)).transpose()?;
        if a.len() > 4 || (a.len() == 4 && !a.is(3, option)) {
            return Err(SYNTAX);
        }
        if a.len() == 4 && count.is_some_and(|count| count.abs() > i64::MAX / 2) {
            return Err("ERR value is out of range".into());
        }
        Ok(Self { count, with_values: a.len() == 4 })
    }

    pub fn may_repeat(self) -> bool {
        self.count.is_none_or(|count| count < 0)
    }

    /// Starts the reply for a collection of `len`, and says how many elements are to follow.
    pub fn start_reply(self, out: &mut Reply, len: u64) -> u64 {
        let Some(count) = self.count else {
            if len == 0 {
                out.null();
            }
            return len.min(1);
        };
        let count = if count < 0 && len > 0 { count.unsigned_abs() } else { count.unsigned_abs().min(len) };
        start_pairs(out, count, self.with_values);
        count
    }

    /// Calls `pick` with `count` random ranks below `len`. Distinct ones come in order.
    pub fn ranks(self, c: &mut Call, count: u64, len: u64, mut pick: impl FnMut(&mut Call, u64) -> Result) -> Result {
        let mut pick = |c: &mut Call, rank| c.pace().and_then(|()| pick(c, rank));
        if self.may_repeat() {
            return (0..count).try_for_each(|_| {
                let rank = c.random(len);
                pick(c, rank)
            });
        }
        if count > len / 16 {
            // Each rank is taken with the chance that leaves the right number for the rest.
            let mut wanted = count;
            for rank in 0..len {
                if c.random(len - rank) < wanted {
                    wanted -= 1;
                    pick(c, rank)?;
                }
            }
            return Ok(());
        }
        c.charge(count as usize * ITEM_OVERHEAD_BYTES / 4)?;
        let mut ranks = BTreeSet::new();
        while (ranks.len() as u64) < count {
            c.pace()?;
            ranks.insert(c.random(len));
        }
        ranks.into_iter().try_for_each(|rank| pick(c, rank))
    }
}

/// Starts an array of elements that may each have a value: flat in RESP2, and in pairs in RESP3.
pub fn start_pairs(out: &mut Reply, count: u64, with_values: bool) {
    out.array((count as usize) << u8::from(with_values && !out.is_resp3()));
}

/// Starts an element of such an array. Its value, if it has one, comes next.
pub fn start_pair(out: &mut Reply, name: &[u8], with_values: bool) {
    if with_values && out.is_resp3() {
        out.array(2);
    }
    out.bulk(name);
}

/// One step of `HSCAN`, `SSCAN` or `ZSCAN`.
pub struct ScanStep<'a> {
    scan: Scan<'a>,
    found: Vec<Vec<u8>>,
    next: Option<Vec<u8>>,
}

impl<'a> ScanStep<'a> {
    pub fn open<C: Collection>(c: &mut Call, a: Args<'a>) -> Result<(C, Self)> {
        // The options of a scan of nothing are never looked at.
        Scan::parse(Args(a.0.part(0..3)), 2)?;
        let collection: C = open(c, &a[1])?;
        let scan = if collection.is_empty() { Scan::default() } else { Scan::parse(a, 2)? };
        Ok((collection, Self { scan, found: Vec::new(), next: None }))
    }

    pub fn offer(&mut self, c: &mut Call, name: &[u8], value: Option<&[u8]>) -> Result {
        if self.scan.matches(name) {
            for part in [name].into_iter().chain(value) {
                self.found.push(keep(c, part)?);
            }
        }
        Ok(())
    }

    /// Examines the next names that have records, and only those with the pattern's prefix.
    pub fn examine(
        &mut self,
        c: &mut Call,
        space: &Space,
        mut value: impl FnMut(&mut Call, &Stored, &mut Vec<u8>) -> Result<bool>,
    ) -> Result {
        let resume = self.scan.resume(c)?.unwrap_or_default();
        let mut records = space
            .records_with_prefix(Tag::Name, &self.scan.prefix(), &resume, Direction::Forward)
            .with_values(c, space);
        let (mut left, mut buffer) = (self.scan.count, Vec::new());
        while let Some((name, stored)) = records.next(c, space)? {
            if left == 0 {
                self.next = Some(name.to_vec());
                break;
            }
            left -= 1;
            if self.scan.matches(name) {
                let has_value = value(c, &stored, &mut buffer)?;
                self.offer(c, name, has_value.then_some(&buffer))?;
            }
        }
        Ok(())
    }

    pub fn reply(self, c: &mut Call) -> Result {
        self.scan.reply_cursor(c, self.next.as_deref());
        c.out.array(self.found.len());
        self.found.into_iter().try_for_each(|part| c.pace().map(|()| c.out.bulk(part)))
    }
}
