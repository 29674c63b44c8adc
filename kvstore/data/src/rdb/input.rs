//! Bytes from a file or a socket, with their running checksum, and a short way back.

use super::read::Source;
use super::{CHECKSUM, Obstacle};
use crate::prelude::*;
use alloc::borrow::Cow;

const READ_BYTES: usize = 64 << 10;
pub const CUT_SHORT: Error = Error::text("ERR it ends too soon, so it has been cut short");

pub trait Pull {
    /// Waits for some bytes. `Ok(0)` is the end.
    fn pull(&mut self, buffer: &mut [u8]) -> Result<usize>;

    /// Called while a reader that stores what it reads has no batch open, so that space can be won back.
    fn between_batches(&mut self) -> Result {
        Ok(())
    }

    /// A dump has announced how many keys this database has.
    fn expect_keys(&mut self, _db: usize, _keys: u64) {}

    /// If this succeeds, the dump is read on without what the obstacle names.
    fn meet(&mut self, obstacle: Obstacle) -> Result {
        Err(format!("ERR {obstacle}").into())
    }
}

pub struct Input<P: ?Sized> {
    /// Filled up to `end`, and read up to `at`.
    buffer: Vec<u8>,
    at: usize,
    end: usize,
    /// Bytes before the buffer's first.
    dropped: u64,
    /// The checksum of what has been read, up to this place in the buffer.
    digest: Option<(crc::Digest<'static, u64, crc::Table<16>>, usize)>,
    /// Where a trial began, and how far it may go.
    trial: Option<(usize, usize)>,
    /// The longest string that is held in memory.
    pub piece_max_bytes: usize,
    pub source: P,
}

impl<P: Pull> Input<P> {
    pub fn new(source: P) -> Self {
        let piece_max_bytes = (pavo_api::runtime().stats().memory_bytes / 8) as usize;
        Self { buffer: Vec::new(), at: 0, end: 0, dropped: 0, digest: None, trial: None, piece_max_bytes, source }
    }
}

impl<P: Pull + ?Sized> Input<P> {
    pub fn position(&self) -> u64 {
        self.dropped + self.at as u64
    }

    /// How many bytes the source has given.
    pub fn pulled(&self) -> u64 {
        self.dropped + self.end as u64
    }

    pub fn has_buffered(&self) -> bool {
        self.at < self.end
    }

    pub fn start_checksum(&mut self) {
        self.digest = Some((CHECKSUM.digest(), self.at));
    }

    fn sum_up_to(&mut self, place: usize) {
        if let Some((digest, summed)) = &mut self.digest {
            digest.update(&self.buffer[core::mem::replace(summed, place)..place]);
        }
    }

    pub fn finish_checksum(&mut self) -> u64 {
        self.sum_up_to(self.at);
        self.digest.take().map_or(0, |(digest, _)| digest.finalize())
    }

    #[cold]
    fn fill(&mut self, len: usize) -> Result {
        let unneeded = self.trial.map_or(self.at, |(start, _)| start);
        self.sum_up_to(unneeded);
        self.buffer.copy_within(unneeded..self.end, 0);
        (self.at, self.end, self.dropped) = (self.at - unneeded, self.end - unneeded, self.dropped + unneeded as u64);
        self.digest.iter_mut().for_each(|(_, summed)| *summed = 0);
        self.trial.iter_mut().for_each(|(start, _)| *start = 0);
        if len < READ_BYTES && self.buffer.len() > 16 * READ_BYTES {
            self.buffer.truncate(self.end);
            self.buffer.shrink_to_fit();
        }
        while self.end - self.at < len {
            // Memory is taken as the bytes come, not on the word of a length.
            let wanted = self.end + READ_BYTES.max(self.end / 4);
            if self.buffer.len() < self.end + READ_BYTES {
                self.buffer.try_reserve_exact(wanted - self.buffer.len()).map_err(|_| Error::Memory)?;
                self.buffer.resize(wanted, 0);
            }
            match self.source.pull(&mut self.buffer[self.end..])? {
                0 => return Err(CUT_SHORT),
                pulled => self.end += pulled,
            }
        }
        Ok(())
    }

    #[inline]
    pub fn bytes(&mut self, len: usize) -> Result<&[u8]> {
        if self.trial.map_or(len > self.piece_max_bytes, |(start, most)| len > most - (self.at - start)) {
            return Err(Error::Memory);
        }
        if self.end - self.at < len {
            self.fill(len)?;
        }
        self.at += len;
        Ok(&self.buffer[self.at - len..self.at])
    }

    /// Gives the bytes that `read` takes. If they would be more than `most`, gives `None` and takes none.
    pub fn try_within(&mut self, most: usize, read: impl FnOnce(&mut Self) -> Result) -> Result<Option<&[u8]>> {
        self.trial = Some((self.at, most));
        let result = read(self);
        let (start, _) = self.trial.take().expect("it was just set");
        match result {
            Err(Error::Memory) => self.at = start,
            other => return other.map(|()| Some(&self.buffer[start..self.at])),
        }
        Ok(None)
    }

    pub fn is_at_end(&mut self) -> Result<bool> {
        Ok(self.peek(1)?.is_empty())
    }

    /// The next `len` bytes, or as many as there are. They stay to be read.
    pub fn peek(&mut self, len: usize) -> Result<&[u8]> {
        if self.end - self.at < len
            && let Err(error) = self.fill(len)
            && error.message() != CUT_SHORT.message()
        {
            return Err(error);
        }
        Ok(&self.buffer[self.at..self.end.min(self.at + len)])
    }
}

impl<P: Pull + ?Sized> Source<'static> for &mut Input<P> {
    fn take(&mut self, len: usize) -> Result<Cow<'static, [u8]>> {
        let (bytes, mut copy) = (self.bytes(len)?, Vec::new());
        copy.try_reserve_exact(len).map_err(|_| Error::Memory)?;
        copy.extend_from_slice(bytes);
        Ok(copy.into())
    }
}
