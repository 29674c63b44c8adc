//! Reads the commands of a group back: whole, or cut into ones that each need little memory.

use super::group::{ARGUMENT_WEIGHT_BYTES, is_uploaded};
use crate::clients::Uploaded;
use crate::execute::{Batch, Shared};
use crate::history::Part;
use crate::prelude::*;
use crate::table::{Cut, table};
use alloc::borrow::Cow;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use pavo_api::turn;
use pavo_data::db::Upload;
use pavo_data::limits::{CHUNK_BYTES, STEP_BYTES};
use pavo_data::rdb::input::{Input, Pull};
use pavo_data::rdb::load::load_payload;

/// A piece of a command has at most about this weight, which is some thousand small elements.
const PIECE_WEIGHT_BYTES: usize = STEP_BYTES / 4;
/// A compressed payload that is longer may expand to more than memory should hold.
const PAYLOAD_MAX_BYTES: usize = 32 << 10;
const CUT_SHORT: Error = Error::damaged("a part of the replication stream");

/// The bytes of a group, whose framing has been checked.
struct Reader<'g> {
    parts: &'g [Part],
    current: Cow<'g, [u8]>,
    at: usize,
}

impl Reader<'_> {
    fn is_at_end(&self) -> bool {
        self.at == self.current.len() && self.parts.is_empty()
    }

    /// Takes from 1 to `most` bytes.
    fn take(&mut self, most: usize) -> Result<&[u8]> {
        if self.at == self.current.len() {
            let part = self.parts.split_off_first().ok_or(CUT_SHORT)?;
            turn::spend(part.len());
            self.current =
                part.in_memory().map_or_else(|| part.clone().into_bytes().map(Cow::Owned), |it| Ok(it.into()))?;
            self.at = 0;
        }
        let start = self.at;
        self.at = self.current.len().min(start + most);
        Ok(&self.current[start..self.at])
    }

    fn read(&mut self, len: usize, out: &mut Vec<u8>) -> Result {
        let end = out.len() + len;
        while out.len() < end {
            out.extend_from_slice(self.take(end - out.len())?);
        }
        Ok(())
    }

    /// Whole parts are passed over unread.
    fn skip(&mut self, mut len: usize) -> Result {
        while len > 0 {
            match self.parts.split_first() {
                Some((next, rest)) if self.at == self.current.len() && next.len() <= len => {
                    (len, self.parts) = (len - next.len(), rest);
                }
                _ => len -= self.take(len)?.len(),
            }
        }
        Ok(())
    }

    /// The number in a line such as `*3` or `$14`.
    fn count(&mut self) -> Result<usize> {
        let mut count = 0;
        loop {
            match self.take(1)?[0] {
                b'\n' => return Ok(count),
                digit @ b'0'..=b'9' => count = 10 * count + usize::from(digit - b'0'),
                _ => {}
            }
        }
    }

    /// Adds the next `len` bytes to `args` as one word.
    fn word(&mut self, len: usize, args: &mut OwnedArgs) -> Result {
        turn::spend(turn::STEP_WORK / 8 + len.min(STEP_BYTES));
        args.push_with(len, |bytes| self.read(len, bytes))
    }
}

/// The next so many bytes of a reader.
struct Limited<'r, 'g>(&'r mut Reader<'g>, usize);

impl Pull for Limited<'_, '_> {
    fn pull(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let bytes = if self.1 == 0 { &[] } else { self.0.take(self.1.min(buffer.len()))? };
        buffer[..bytes.len()].copy_from_slice(bytes);
        self.1 -= bytes.len();
        Ok(bytes.len())
    }
}

/// `args` may be just the start of the command.
fn cut_of(args: Args) -> Option<Cut> {
    (table().named(args.get(0)?)?.cut)(args)
}

/// The words before a [`Cut::Bytes`], for the piece that comes after `done` bytes. A third is where the bytes go.
fn moved_on(head: Args, done: usize) -> Result<OwnedArgs> {
    let mut args = OwnedArgs::new(head.from(0).take(2));
    if head.len() > 2 {
        args.push(&Digits::new(head.int(2)?.saturating_add(done as i64)));
    }
    Ok(args)
}

pub struct Order {
    pub args: OwnedArgs,
    pub uploads: Vec<Uploaded>,
    /// For a `RESTORE` whose payload is still to be read by [`Orders::restore`]: its length, and the number of options.
    pub payload: Option<(usize, usize)>,
}

/// What is left of a command that has been cut.
enum Rest {
    /// So many arguments.
    Items(usize),
    /// So many bytes of its last argument, after so many that are done.
    Bytes { left: usize, done: usize },
}

pub struct Orders<'g> {
    server: &'g Arc<Shared>,
    reader: Reader<'g>,
    /// If there are too few, as when a first attempt has used them up, they are made again.
    uploads: VecDeque<Upload>,
    may_cut: bool,
    /// With the words that each piece starts with.
    rest: Option<(OwnedArgs, Rest)>,
}

impl<'g> Orders<'g> {
    pub fn new(server: &'g Arc<Shared>, parts: &'g [Part], uploads: VecDeque<Upload>, may_cut: bool) -> Self {
        Self { server, reader: Reader { parts, current: Cow::default(), at: 0 }, uploads, may_cut, rest: None }
    }

    pub fn next(&mut self) -> Result<Option<Order>> {
        let mut order = match self.rest.take() {
            None if self.reader.is_at_end() => return Ok(None),
            None => self.reader.count().and_then(|count| self.items(OwnedArgs::default(), count))?,
            Some((head, Rest::Items(left))) => self.items(head, left)?,
            Some((head, Rest::Bytes { left, done })) => self.bytes(head, left, done)?,
        };
        let args = order.args.args();
        if let Some(own) = table().find(args).filter(|_| self.may_cut).and_then(|row| (row.unanswered)(args)) {
            order.args = own;
        }
        Ok(Some(order))
    }

    fn items(&mut self, mut args: OwnedArgs, mut left: usize) -> Result<Order> {
        let (mut uploads, mut weight_bytes) = (Vec::new(), 0);
        while left > 0 {
            let (so_far, index) = (args.args(), args.args().len());
            if self.may_cut
                && weight_bytes >= PIECE_WEIGHT_BYTES
                && let Some(Cut::Items { first, width }) = cut_of(so_far)
                && index > first
                && (index - first).is_multiple_of(width)
            {
                self.rest = Some((OwnedArgs::new(so_far.from(0).take(first)), Rest::Items(left)));
                break;
            }
            let len = self.reader.count()?;
            left -= 1;
            match (self.may_cut && len > PAYLOAD_MAX_BYTES).then(|| cut_of(so_far)).flatten() {
                Some(Cut::Bytes { at }) if at == index && left == 0 => return self.bytes(args, len, 0),
                Some(Cut::Payload { at }) if at == index => {
                    return Ok(Order { args, uploads, payload: Some((len, left)) });
                }
                _ if is_uploaded(|| table().named(so_far.get(0)?), index, len) => {
                    uploads.push(Uploaded { index, upload: self.upload(len)? });
                    args.push(&[]);
                }
                _ => self.reader.word(len, &mut args)?,
            }
            self.reader.skip(2)?;
            weight_bytes += ARGUMENT_WEIGHT_BYTES + len;
        }
        Ok(Order { args, uploads, payload: None })
    }

    fn bytes(&mut self, head: OwnedArgs, left: usize, done: usize) -> Result<Order> {
        let (mut args, len) = (moved_on(head.args(), done)?, left.min(STEP_BYTES));
        self.reader.word(len, &mut args)?;
        match left - len {
            0 => self.reader.skip(2)?,
            left => self.rest = Some((head, Rest::Bytes { left, done: done + len })),
        }
        Ok(Order { args, uploads: Vec::new(), payload: None })
    }

    fn upload(&mut self, len: usize) -> Result<Upload> {
        if let Some(upload) = self.uploads.pop_front() {
            return self.reader.skip(len).map(|()| upload);
        }
        let (mut upload, mut chunk) = (Upload::new(&self.server.data, Ok(())), Vec::new());
        for start in (0..len).step_by(CHUNK_BYTES) {
            chunk.clear();
            self.reader.read(CHUNK_BYTES.min(len - start), &mut chunk)?;
            self.server.write_upload(&mut upload, &chunk);
        }
        Ok(upload)
    }

    /// Stores the value of a `RESTORE` that has a [`Order::payload`]. Gives the command that sets its deadline, if it has one.
    pub fn restore(&mut self, c: &mut Batch, head: Args, (len, options): (usize, usize)) -> Result<Option<OwnedArgs>> {
        c.db.growth = Some(pavo_store::Growth::Adds);
        c.call().watch_for(false);
        c.nested(|c| load_payload(&mut c.db, &head[1], &mut Input::new(Limited(&mut self.reader, len))))?;
        c.call().changed(event::GENERIC, "restore", &head[1]);
        self.reader.skip(2)?;
        let options = self.items(OwnedArgs::default(), options)?.args;
        let is_absolute = options.args().from(0).any(|word| word.eq_ignore_ascii_case(b"absttl"));
        let name: &[u8] = if is_absolute { b"PEXPIREAT" } else { b"PEXPIRE" };
        Ok((head.int(2)? != 0).then(|| OwnedArgs::new([name, &head[1], &head[2]])))
    }
}
