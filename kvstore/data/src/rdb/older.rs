//! The intset, and the containers that came before the listpack.

use crate::codec::atom::{Atom, MALFORMED, signed, take, unsigned};
use crate::prelude::*;

const END: u8 = 0xff;

/// `width (4) | count (4) | integers, rising`
pub fn intset(mut bytes: &[u8]) -> Result<impl Iterator<Item = Result<Atom<'_>>>> {
    let (width, count) = (unsigned(&mut bytes, 4)?, unsigned(&mut bytes, 4)?);
    if !matches!(width, 2 | 4 | 8) || width * count != bytes.len() as u64 {
        return Err(MALFORMED);
    }
    Ok(bytes.chunks(width as usize).map(move |mut chunk| signed(&mut chunk, width as usize).map(Atom::Integer)))
}

/// `total bytes (4) | offset of the last (4) | count (2) | (length of the one before | type | data)* | 0xff`
pub fn ziplist(mut bytes: &[u8]) -> Result<impl Iterator<Item = Result<Atom<'_>>>> {
    let is_whole = bytes.len() as u64 == unsigned(&mut bytes, 4)?;
    take(&mut bytes, 6)?;
    let mut body = bytes.strip_suffix(&[END]).filter(|_| is_whole).ok_or(MALFORMED)?;
    Ok(core::iter::from_fn(move || (!body.is_empty()).then(|| ziplist_item(&mut body))))
}

fn ziplist_item<'a>(bytes: &mut &'a [u8]) -> Result<Atom<'a>> {
    short_or_long(bytes)?;
    let len = match unsigned(bytes, 1)? {
        first @ ..0x40 => first,
        first @ ..0x80 => (first & 0x3f) << 8 | unsigned(bytes, 1)?,
        ..0xc0 => (unsigned(bytes, 4)? as u32).swap_bytes().into(),
        0xc0 => return signed(bytes, 2).map(Atom::Integer),
        0xd0 => return signed(bytes, 4).map(Atom::Integer),
        0xe0 => return signed(bytes, 8).map(Atom::Integer),
        0xf0 => return signed(bytes, 3).map(Atom::Integer),
        0xfe => return signed(bytes, 1).map(Atom::Integer),
        first @ 0xf1..=0xfd => return Ok(Atom::Integer(first as i64 - 0xf1)),
        _ => return Err(MALFORMED),
    };
    take(bytes, len as usize).map(Atom::Bytes)
}

/// One byte, or 254 and four more.
fn short_or_long(bytes: &mut &[u8]) -> Result<usize> {
    Ok(match unsigned(bytes, 1)? {
        255 => return Err(MALFORMED),
        254 => unsigned(bytes, 4)?,
        short => short,
    } as usize)
}

/// `count (1) | (length | field | length | spare (1) | value | spare bytes)* | 0xff`
pub fn zipmap(bytes: &[u8]) -> Result<impl Iterator<Item = Result<Atom<'_>>>> {
    let [_, body @ .., END] = bytes else { return Err(MALFORMED) };
    let (mut body, mut is_value) = (body, true);
    Ok(core::iter::from_fn(move || {
        is_value = !is_value;
        (!body.is_empty()).then(|| {
            let len = short_or_long(&mut body)?;
            let spare = if is_value { unsigned(&mut body, 1)? as usize } else { 0 };
            Ok(Atom::Bytes(&take(&mut body, len + spare)?[..len]))
        })
    }))
}
