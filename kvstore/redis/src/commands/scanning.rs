//! What `SCAN`, `HSCAN`, `SSCAN` and `ZSCAN` share.

use super::prelude::*;
use crate::clients::Cursors;
use pavo_data::types::sample::{self, Scanned};

pub struct Scan<'a> {
    cursor: u64,
    pattern: Option<&'a [u8]>,
    /// How many records to examine.
    pub count: usize,
    pub type_name: Option<&'a [u8]>,
    with_values: bool,
}

fn parse_cursor(text: &[u8]) -> Result<u64> {
    let digits = str::from_utf8(text).ok().map(|digits| if digits.is_empty() { "0" } else { digits });
    Ok(digits.and_then(|digits| digits.parse().ok()).ok_or("ERR invalid cursor")?)
}

impl<'a> Scan<'a> {
    /// Reads the cursor, and the options after it. A scan of keys has no `kind`.
    pub fn parse(mut options: Options<'a>, kind: Option<Kind>) -> Result<Self> {
        let cursor = parse_cursor(options.value()?)?;
        let mut scan = Self { cursor, pattern: None, count: 10, type_name: None, with_values: true };
        while let Some(option) = options.next() {
            match &*option {
                "match" => scan.pattern = Some(options.value()?),
                "type" if kind.is_none() => scan.type_name = Some(options.value()?),
                "novalues" if kind != Some(Kind::Hash) => {
                    return Err("ERR NOVALUES option can only be used in HSCAN".into());
                }
                "novalues" => scan.with_values = false,
                "noscores" if kind == Some(Kind::SortedSet) => scan.with_values = false,
                "count" => match options.int()? {
                    ..1 => return Err(SYNTAX),
                    count => scan.count = limits::SCAN_COUNT_MAX.min(count as usize),
                },
                _ => return Err(SYNTAX),
            }
        }
        Ok(scan)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }

    /// The bytes with which every match starts.
    pub fn prefix(&self) -> Vec<u8> {
        self.pattern.map(glob::prefix).unwrap_or_default()
    }

    /// What the previous step gave as `next`, or `None` at the start.
    pub fn resume(&self, c: &Call) -> Result<Option<Vec<u8>>> {
        const UNKNOWN: Error =
            Error::text("ERR invalid cursor: it is too old or from before a restart; start again at 0");
        (self.cursor != 0).then(|| c.cursors().place(self.cursor).ok_or(UNKNOWN)).transpose()
    }
}

/// Writes the start of the reply, up to the array of elements.
pub fn write_cursor(cursors: &Cursors, out: &mut Reply, next: Option<&[u8]>) {
    out.array(2);
    out.bulk(&*Digits::new(next.map_or(0, |next| cursors.save(next) as i64)));
}

pub fn scan_collection(c: &mut Call, a: Args, kind: Kind) -> Result {
    parse_cursor(&a[2])?;
    // The options of a scan of nothing are never looked at.
    let mut scanned = Scanned::default();
    if let Some(entry) = c.db.find_as(&a[1], kind)? {
        let scan = Scan::parse(a.options(2), Some(kind))?;
        let from = if sample::Scan::takes_steps(&entry)? { scan.resume(c)? } else { None }.unwrap_or_default();
        let (prefix, matches) = (&scan.prefix(), &|name: &[u8]| scan.matches(name));
        scanned = sample::Scan { from: &from, prefix, matches, count: scan.count, with_values: scan.with_values }
            .run(c.db, &entry)?;
    }
    write_cursor(c.cursors(), c.out, scanned.next.as_deref());
    c.out.array(scanned.found.len());
    scanned.found.into_iter().try_for_each(|part| c.db.pace().map(|()| c.out.bulk(part)))
}
