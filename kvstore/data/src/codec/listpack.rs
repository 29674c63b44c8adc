//! The listpack.
//!
//! ```text
//! total bytes (4) | items (2; 65535 if there are too many to say) | item* | 0xff
//! item: a byte that gives its type and may start its data | the rest | the length of those two, to be read backwards
//! ```
//!
//! That last length has 7 bits in each byte, and a top bit in all but the first. One that just fills 2, 3 or 4 bytes has
//! two forms: see [`Form`].

use super::atom::{Atom, MALFORMED, signed, take, unsigned};
use crate::error::Result;
use alloc::vec::Vec;
use pavo_decimal::parse_integer;

pub const EMPTY_BYTES: u64 = 7;
const END: u8 = 0xff;
const MANY: u64 = 65535;

/// How an item of 2^14 - 1, 2^21 - 1 or 2^28 - 1 bytes ends. No server can read the form that it does not write, and
/// nothing else in a dump tells them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// Its length has a zero byte in front.
    #[default]
    Old,
    /// It has none, from Redis 8.8 and Valkey 9.1 on.
    New,
}

impl Form {
    /// The form to write for a reader that is believed to take this one.
    pub fn or_configured(self, setting: i64) -> Self {
        [self, Self::Old, Self::New][setting as usize]
    }

    /// What follows an item of `len` bytes.
    fn back_len(self, len: usize) -> impl ExactSizeIterator<Item = u8> {
        let padding = usize::from(self == Self::Old && matches!(len, 0x3fff | 0x1f_ffff | 0xfff_ffff));
        let count = len.ilog2() as usize / 7 + 1 + padding;
        (0..count).map(move |index| (len >> (7 * (count - 1 - index))) as u8 & 0x7f | u8::from(index > 0) << 7)
    }
}

/// An item's first bytes, and how many they are. For an integer they are all of it.
fn lead(atom: Atom) -> ([u8; 9], usize) {
    let (first, rest, len) = match atom {
        Atom::Integer(number @ 0..128) => (number as u8, 0, 1),
        Atom::Integer(number @ -4096..4096) => (0xc0 | (number >> 8) as u8 & 0x1f, number, 2),
        Atom::Integer(number @ -0x8000..0x8000) => (0xf1, number, 3),
        Atom::Integer(number @ -0x80_0000..0x80_0000) => (0xf2, number, 4),
        Atom::Integer(number @ -0x8000_0000..0x8000_0000) => (0xf3, number, 5),
        Atom::Integer(number) => (0xf4, number, 9),
        Atom::Bytes(bytes) => match bytes.len() as i64 {
            len @ ..64 => (0x80 | len as u8, 0, 1),
            len @ ..4096 => (0xe0 | (len >> 8) as u8, len, 2),
            len => (0xf0, len, 5),
        },
    };
    let mut bytes = [first; 9];
    bytes[1..].copy_from_slice(&rest.to_le_bytes());
    (bytes, len)
}

pub fn atom(text: &[u8]) -> Atom<'_> {
    parse_integer(text).map_or(Atom::Bytes(text), Atom::Integer)
}

fn data(atom: Atom<'_>) -> &[u8] {
    if let Atom::Bytes(bytes) = atom { bytes } else { &[] }
}

pub fn size(text: &[u8]) -> u64 {
    let atom = atom(text);
    let len = lead(atom).1 + data(atom).len();
    (len + Form::Old.back_len(len).len()) as u64
}

/// Whether the item for this string differs between the forms.
pub fn has_two_forms(text: &[u8]) -> bool {
    let len = lead(Atom::Bytes(text)).1 + text.len();
    Form::Old.back_len(len).len() != Form::New.back_len(len).len()
}

pub fn integer_size(number: i64) -> u64 {
    lead(Atom::Integer(number)).1 as u64 + 1
}

pub fn append(out: &mut Vec<u8>, atom: Atom, form: Form) {
    let ((lead, lead_len), data) = (lead(atom), data(atom));
    out.extend_from_slice(&lead[..lead_len]);
    out.extend_from_slice(data);
    out.extend(form.back_len(lead_len + data.len()));
}

/// What comes before and after `items` items that take `len` bytes.
pub fn frame(items: u64, len: usize) -> (Vec<u8>, u8) {
    let total = (len as u64 + EMPTY_BYTES) as u32;
    ([&total.to_le_bytes()[..], &(items.min(MANY) as u16).to_le_bytes()].concat(), END)
}

pub struct Items<'a>(&'a [u8]);

impl<'a> Items<'a> {
    /// Checks the whole listpack.
    pub fn new(mut bytes: &'a [u8]) -> Result<Self> {
        let total = bytes.len() as u64;
        let (stated_total, stated_items) = (unsigned(&mut bytes, 4)?, unsigned(&mut bytes, 2)?);
        let body = bytes.strip_suffix(&[END]).filter(|_| stated_total == total).ok_or(MALFORMED)?;
        let items = Self(body).try_fold(0, |count, item| item.map(|_| count + 1))?;
        if stated_items == items || stated_items == MANY { Ok(Self(body)) } else { Err(MALFORMED) }
    }

    fn take(&mut self) -> Result<Atom<'a>> {
        let (before, bytes) = (self.0.len(), &mut self.0);
        let first = unsigned(bytes, 1)?;
        let string = |bytes: &mut &'a [u8], len: u64| take(bytes, len as usize).map(Atom::Bytes);
        let atom = match first {
            ..0x80 => Atom::Integer(first as i64),
            0x80..0xc0 => string(bytes, first & 0x3f)?,
            0xc0..0xe0 => Atom::Integer(((first << 8 | unsigned(bytes, 1)?) << 51) as i64 >> 51),
            0xe0..0xf0 => unsigned(bytes, 1).and_then(|low| string(bytes, (first & 0xf) << 8 | low))?,
            0xf0 => unsigned(bytes, 4).and_then(|len| string(bytes, len))?,
            0xf1..=0xf4 => Atom::Integer(signed(bytes, [2, 3, 4, 8][first as usize - 0xf1])?),
            _ => return Err(MALFORMED),
        };
        let form = if bytes.first() == Some(&0) { Form::Old } else { Form::New };
        let back_len = form.back_len(before - bytes.len());
        take(bytes, back_len.len())?.iter().copied().eq(back_len).then_some(atom).ok_or(MALFORMED)
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Atom<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.take())
    }
}
