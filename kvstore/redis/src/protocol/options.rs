//! The one cursor over a command's arguments. Going through them counts towards the fiber's turn.

use super::{Args, SYNTAX, Word};
use pavo_api::turn;
use pavo_data::number::parse_double;
use pavo_data::{Error, NOT_FLOAT, NOT_INTEGER, Result};
use pavo_decimal::parse_integer;

#[derive(Clone)]
pub struct Options<'a> {
    args: Args<'a>,
    at: usize,
}

impl<'a> Args<'a> {
    /// A cursor at argument `first`.
    #[inline]
    pub fn options(self, first: usize) -> Options<'a> {
        Options { args: self, at: first }
    }
}

impl<'a> Options<'a> {
    /// The index of the next argument.
    pub fn index(&self) -> usize {
        self.at
    }

    pub fn left(&self) -> usize {
        self.args.len().saturating_sub(self.at)
    }

    pub fn peek(&self) -> Option<&'a [u8]> {
        self.args.get(self.at)
    }

    /// The argument that was taken last, as it was given.
    pub fn last(&self) -> &'a [u8] {
        self.args.at(self.at - 1)
    }

    /// The next option's name.
    pub fn next(&mut self) -> Option<Word> {
        turn::spend(turn::STEP_WORK / 8);
        self.value().ok().map(Word::new)
    }

    /// Takes the next argument if it is this word, in any case.
    pub fn take(&mut self, word: &str) -> bool {
        let is_next = self.args.is(self.at, word);
        self.at += usize::from(is_next);
        is_next
    }

    /// Takes the next argument if `parse` makes something of it.
    pub fn take_if<T>(&mut self, parse: impl FnOnce(&'a [u8]) -> Option<T>) -> Option<T> {
        turn::spend(turn::STEP_WORK / 8);
        parse(self.peek()?).inspect(|_| self.at += 1)
    }

    pub fn value(&mut self) -> Result<&'a [u8]> {
        self.args.required(self.at).inspect(|_| self.at += 1)
    }

    /// Takes a word that must be one of these, and gives what it stands for.
    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(word, _)| self.take(word)).map(|&(_, meaning)| meaning)
    }

    pub fn int(&mut self) -> Result<i64> {
        parse_integer(self.value()?).ok_or(NOT_INTEGER)
    }

    pub fn int_or(&mut self, error: &'static str) -> Result<i64> {
        parse_integer(self.value()?).ok_or(Error::text(error))
    }

    /// An integer of `least` or more.
    pub fn at_least(&mut self, least: u64, error: &'static str) -> Result<u64> {
        u64::try_from(self.int_or(error)?).ok().filter(|&number| number >= least).ok_or(Error::text(error))
    }

    pub fn double(&mut self) -> Result<f64> {
        parse_double(self.value()?).ok_or(NOT_FLOAT)
    }

    /// Takes so many arguments.
    pub fn several(&mut self, count: usize) -> Result<impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a>> {
        let taken = (count <= self.left()).then(|| self.rest().take(count)).ok_or(SYNTAX)?;
        self.at += count;
        Ok(taken)
    }

    pub fn rest(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        self.args.from(self.at)
    }

    /// Fails if there is more.
    pub fn end(&self) -> Result {
        if self.left() == 0 { Ok(()) } else { Err(SYNTAX) }
    }
}
