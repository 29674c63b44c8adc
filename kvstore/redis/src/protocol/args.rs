//! A command's arguments, and the ways to read them. Going through them counts towards the fiber's turn.

use super::{Options, SYNTAX};
use alloc::vec::Vec;
use core::ops::{Deref, Index};
use core::time::Duration;
use pavo_api::{memory, turn};
use pavo_data::db::unix_millis;
use pavo_data::number::parse_double;
use pavo_data::{Error, NOT_INTEGER, Result};
use pavo_decimal::parse_integer;
use pavo_resp::{Request, Span};

const ARGUMENT_WORK: usize = 32;

/// The command's name is at index 0.
#[derive(Clone, Copy)]
pub struct Args<'a>(pub Request<'a>);

impl<'a> Args<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.0.get(index)
    }

    /// An argument that the command's arity, or an earlier check, guarantees.
    #[inline]
    pub fn at(&self, index: usize) -> &'a [u8] {
        self.get(index).expect("the number of arguments was checked")
    }

    /// An argument that an option needs.
    pub fn required(&self, index: usize) -> Result<&'a [u8]> {
        self.get(index).inspect(|word| turn::spend(ARGUMENT_WORK + word.len())).ok_or(SYNTAX)
    }

    pub fn from(self, first: usize) -> impl ExactSizeIterator<Item = &'a [u8]> + DoubleEndedIterator + Clone {
        (first.min(self.len())..self.len()).map(move |index| {
            let word = self.at(index);
            turn::spend(ARGUMENT_WORK + word.len());
            word
        })
    }

    pub fn is(&self, index: usize, word: &str) -> bool {
        turn::spend(ARGUMENT_WORK);
        self.get(index).is_some_and(|found| found.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn word(&self, index: usize) -> Word {
        turn::spend(ARGUMENT_WORK);
        Word::new(self.get(index).unwrap_or_default())
    }

    pub fn int(&self, index: usize) -> Result<i64> {
        parse_integer(self.required(index)?).ok_or(NOT_INTEGER)
    }

    pub fn int_or(&self, index: usize, error: &'static str) -> Result<i64> {
        parse_integer(self.required(index)?).ok_or(Error::text(error))
    }

    /// A timeout in seconds, with a fraction. `None` is for ever.
    pub fn timeout(&self, index: usize) -> Result<Option<Duration>> {
        let seconds = parse_double(self.required(index)?).ok_or("ERR timeout is not a float or out of range")?;
        let millis = seconds * 1000.0;
        // A fraction of a millisecond must not turn into "for ever".
        timeout_of(if millis > 0.0 { (millis as i64).max(1) } else { millis as i64 })
    }
}

impl Options<'_> {
    pub fn timeout_ms(&mut self) -> Result<Option<Duration>> {
        timeout_of(self.int_or("ERR timeout is not an integer or out of range")?)
    }
}

fn timeout_of(millis: i64) -> Result<Option<Duration>> {
    match millis {
        ..0 => Err("ERR timeout is negative".into()),
        0 => Ok(None),
        _ if millis.checked_add(unix_millis()).is_none() => Err("ERR timeout is out of range".into()),
        _ => Ok(Some(Duration::from_millis(millis as u64))),
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.at(index)
    }
}

/// An option's name in lower case. What cannot be one is empty.
pub struct Word {
    bytes: [u8; 24],
    len: usize,
}

impl Word {
    pub fn new(text: &[u8]) -> Self {
        let mut word = Self { bytes: [0; 24], len: 0 };
        if let Some(room) = word.bytes.get_mut(..text.len()) {
            room.iter_mut().zip(text).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
            word.len = text.len();
        }
        word
    }
}

impl Deref for Word {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }
}

/// Arguments that outlive the input buffer.
#[derive(Clone, Default)]
pub struct OwnedArgs {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl OwnedArgs {
    pub fn new(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut owned = Self::default();
        words.into_iter().for_each(|word| owned.push(word.as_ref()));
        owned
    }

    /// A copy of exactly [`Self::size_of`] bytes, if the client may have them.
    pub fn copy_of(args: Args) -> Result<Self> {
        let mut owned = Self::default();
        memory::afford(Self::size_of(args))?;
        owned.bytes.try_reserve_exact(args.from(0).map(<[u8]>::len).sum()).map_err(|_| Error::Memory)?;
        owned.spans.try_reserve_exact(args.len()).map_err(|_| Error::Memory)?;
        args.from(0).for_each(|word| owned.push(word));
        Ok(owned)
    }

    /// A copy of `words`, if they have at most `most` bytes and the heap has those.
    pub fn within(words: &mut dyn Iterator<Item = &[u8]>, most: usize) -> Result<Self> {
        let mut owned = Self { bytes: Vec::with_capacity(128), spans: Vec::with_capacity(8) };
        for word in words {
            if owned.bytes.len() + word.len() > most || owned.bytes.try_reserve(word.len()).is_err() {
                return Err(Error::Memory);
            }
            owned.push(word);
        }
        Ok(owned)
    }

    pub fn size_of(args: Args) -> usize {
        args.from(0).map(|word| word.len() + size_of::<Span>()).sum()
    }

    /// Adds a word of `len` bytes, which `fill` appends to a buffer, if the client may have them.
    pub fn push_with(&mut self, len: usize, fill: impl FnOnce(&mut Vec<u8>) -> Result) -> Result {
        let start = self.bytes.len();
        if self.bytes.capacity() - start < len {
            let more = len + start / 4 + 64;
            memory::afford(more)?;
            self.bytes.try_reserve_exact(more).map_err(|_| Error::Memory)?;
        }
        fill(&mut self.bytes)?;
        self.spans.push(Span::new(start, self.bytes.len() - start));
        Ok(memory::check()?)
    }

    /// If the client may not have it, the word is left out, and the command fails at its next check.
    pub fn push_affordably(&mut self, word: &[u8]) {
        let append = |bytes: &mut Vec<u8>| {
            bytes.extend_from_slice(word);
            Ok(())
        };
        if self.push_with(word.len(), append).is_err() {
            memory::refuse();
        }
    }

    pub fn push(&mut self, word: &[u8]) {
        self.spans.push(Span::new(self.bytes.len(), word.len()));
        self.bytes.extend_from_slice(word);
    }

    pub fn make_lowercase(&mut self) {
        for part in self.bytes.chunks_mut(turn::TURN_WORK) {
            turn::spend(part.len());
            part.make_ascii_lowercase();
        }
    }

    pub fn args(&self) -> Args<'_> {
        Args(Request::new(&self.bytes, &self.spans))
    }
}
