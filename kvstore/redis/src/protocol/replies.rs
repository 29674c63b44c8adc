//! Shapes of reply that many commands share.

use pavo_data::Result;
use pavo_data::number::format_double;
use pavo_data::types::Sink;
use pavo_decimal::Digits;
use pavo_decimal::as_integer;
use pavo_resp::Reply;

pub fn reply_double(out: &mut Reply, value: f64) {
    match as_integer(value) {
        Some(whole) => out.double(&*Digits::new(whole)),
        None => out.double(format_double(value)),
    }
}

/// Replies with an array of what `fill` writes. It says how many elements that is, and so does this.
pub fn counted(out: &mut Reply, fill: impl FnOnce(&mut Reply) -> Result<u64>) -> Result<u64> {
    let start = out.bytes().len();
    let count = fill(out)?;
    out.insert(start, |out| out.array(count as usize));
    Ok(count)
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

/// Writes the items of a result as they come: `header` for their number, and `item` for each.
pub struct Listing<'o, H, I> {
    out: &'o mut Reply,
    start: usize,
    header: H,
    item: I,
}

pub fn listing<With, H, I>(out: &mut Reply, header: H, item: I) -> Listing<'_, H, I>
where
    H: FnMut(&mut Reply, u64),
    I: FnMut(&mut Reply, &[u8], With),
{
    Listing { start: out.bytes().len(), out, header, item }
}

/// As [`listing`], for fields and their values.
pub fn field_listing<H, I>(out: &mut Reply, header: H, item: I) -> Listing<'_, H, I>
where
    H: FnMut(&mut Reply, u64),
    I: FnMut(&mut Reply, &[u8], &[u8]),
{
    Listing { start: out.bytes().len(), out, header, item }
}

/// As [`listing`], for items that are each one string.
pub fn bulks(out: &mut Reply, header: impl FnMut(&mut Reply, u64)) -> impl Sink {
    listing(out, header, |out, bytes, ()| out.bulk(bytes))
}

impl<With, H: FnMut(&mut Reply, u64), I: FnMut(&mut Reply, &[u8], With)> Sink<With> for Listing<'_, H, I> {
    #[inline]
    fn start(&mut self, count: u64) {
        if self.out.bytes().len() > self.start {
            self.out.truncate(self.start);
        }
        (self.header)(self.out, count);
    }

    #[inline]
    fn put(&mut self, bytes: &[u8], with: With) {
        (self.item)(self.out, bytes, with);
    }
}
