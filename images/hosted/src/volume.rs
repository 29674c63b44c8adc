//! A volume in a file or a block device, read through `mmap` and written with `pwrite`.
//!
//! Linux owns the cache, so priorities and advice do nothing here. A block is verified on its first access.
//!
//! A block that is put waits for its neighbours, until it is read or anything else is asked of the file.

use crate::page_set::PageSet;
use crate::runs::{Run, Runs};
use memmap2::{Advice, MmapOptions, MmapRaw};
use pavo_api::block::{self, BLOCK_BYTES, Payload};
use pavo_api::no_yield::assert_may_yield;
use pavo_api::partition::Table;
use pavo_api::volume::{CacheAdvice, Holding, Priority, VolumeStats};
use pavo_api::{Class, DeviceError, PageNo, ReadError, Volume, Window};
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

/// How many times its size at the start a volume can grow to.
const GROWTH_MAX_TIMES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The file is opened without write access, and whatever would write gives [`DeviceError::ReadOnly`].
    ReadOnly,
    ReadWrite,
}

#[derive(Default)]
struct State {
    runs: Runs,
    failure: Option<DeviceError>,
    stats: VolumeStats,
}

pub struct FileVolume {
    file: File,
    /// Where the volume is, if the file is a disk that also holds the image.
    partition: Option<Range<u64>>,
    map: MmapRaw,
    pages: AtomicU64,
    /// The pages whose bytes in the map are known to be good.
    verified: PageSet,
    state: Mutex<State>,
}

fn device_error(error: io::Error) -> DeviceError {
    DeviceError::Status(error.raw_os_error().unwrap_or(libc::EIO) as u16)
}

/// Takes both kinds of lock, because QEMU uses byte-range locks and those do not see `flock`.
fn lock(file: &File, access: Access) -> io::Result<()> {
    let in_use = || io::Error::new(ErrorKind::ResourceBusy, "another process is using it");
    match if access == Access::ReadOnly { file.try_lock_shared() } else { file.try_lock() } {
        Err(TryLockError::WouldBlock) => return Err(in_use()),
        result => result?,
    }
    let mut whole = libc::flock { l_type: libc::F_WRLCK as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    let command = if access == Access::ReadOnly { libc::F_OFD_GETLK } else { libc::F_OFD_SETLK };
    // SAFETY: the descriptor is open, and both commands take a `flock`.
    let refused = unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut whole) } != 0;
    let held = access == Access::ReadOnly && whole.l_type != libc::F_UNLCK as i16;
    if refused || held { Err(in_use()) } else { Ok(()) }
}

/// The bytes of the volume's partition, if the file has one.
pub fn partition_in(mut file: &File) -> io::Result<Option<Range<u64>>> {
    let (mut sector, pages) = ([0; _], file.seek(SeekFrom::End(0))? / BLOCK_BYTES as u64);
    // A volume may have lost its first block, and still be opened.
    let volume = file.read_exact_at(&mut sector, 0).ok().and_then(|()| Table::of(&mut sector)?.volume(pages));
    Ok(volume.map(|pages| PageNo(pages.start).byte_offset()..PageNo(pages.end).byte_offset()))
}

impl FileVolume {
    /// Fails with [`ErrorKind::ResourceBusy`] if QEMU or another of Pavo's programs has the file.
    pub fn open(path: &Path, access: Access) -> io::Result<Self> {
        let file = File::options().read(true).write(access == Access::ReadWrite).open(path)?;
        if file.metadata()?.is_dir() {
            return Err(ErrorKind::IsADirectory.into());
        }
        lock(&file, access)?;
        let size_bytes = (&file).seek(SeekFrom::End(0))?.max(BLOCK_BYTES as u64);
        let window_bytes = if access == Access::ReadOnly { size_bytes } else { size_bytes * GROWTH_MAX_TIMES };
        let partition = partition_in(&file)?;
        let map = MmapOptions::new()
            .offset(partition.as_ref().map_or(0, |it| it.start))
            .len(window_bytes as usize)
            .map_raw_read_only(&file)?;
        map.advise(Advice::Random)?;
        let failure = (access == Access::ReadOnly).then_some(DeviceError::ReadOnly);
        let (verified, state) =
            (PageSet::new(window_bytes / BLOCK_BYTES as u64), State { failure, ..State::default() });
        let volume = Self { file, partition, map, pages: AtomicU64::new(0), verified, state: Mutex::new(state) };
        volume.refresh_size();
        Ok(volume)
    }

    /// Opens a volume for writing. One that is missing is first made, as a sparse file of `size_bytes`.
    pub fn open_or_create(path: &Path, size_bytes: u64) -> io::Result<Self> {
        match File::create_new(path) {
            Ok(file) => file.set_len(size_bytes).inspect_err(|_| drop(std::fs::remove_file(path)))?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        Self::open(path, Access::ReadWrite)
    }

    fn offset_of(&self, page: PageNo) -> u64 {
        self.partition.as_ref().map_or(0, |partition| partition.start) + page.byte_offset()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    fn assert_in_range(&self, first: PageNo, count: u64) {
        assert!(first.0 + count <= self.pages(), "{count} blocks at {first} pass the end of the volume");
    }

    /// Runs a write or a flush, after the blocks that wait.
    fn change(&self, call: impl FnOnce(&mut State) -> io::Result<()>) -> Result<(), DeviceError> {
        assert_may_yield("a change to the volume");
        let mut state = self.state();
        self.write_waiting(&mut state);
        state.attempt(call)
    }

    fn write(&self, state: &mut State, first: PageNo, blocks: &[u8]) -> io::Result<()> {
        state.stats.writes += 1;
        state.stats.written_bytes += blocks.len() as u64;
        self.file.write_all_at(blocks, self.offset_of(first))
    }

    fn write_waiting(&self, state: &mut State) {
        while let Some(run) = state.runs.take_oldest() {
            self.write_run(state, run);
        }
    }

    /// A failure is left in the state. The run was promised to be readable, so it then goes into the map alone.
    fn write_run(&self, state: &mut State, run: Run) {
        if state.attempt(|state| self.write(state, run.first, &run.blocks)).is_ok() || self.overlay(&run) {
            run.pages().for_each(|page| self.verified.insert(page));
        }
        state.runs.recycle(run);
    }

    /// Puts memory that holds the run in place of its part of the file, and says whether it could.
    fn overlay(&self, Run { first, blocks }: &Run) -> bool {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: `put` checked that the pages are inside the map, and nobody reads them until they are verified.
        unsafe {
            let place = self.map.as_mut_ptr().add(first.byte_offset() as usize);
            let is_mapped =
                libc::mmap(place.cast(), blocks.len(), access, kind | libc::MAP_FIXED, -1, 0) == place.cast();
            if is_mapped {
                place.copy_from_nonoverlapping(blocks.as_ptr(), blocks.len());
            }
            is_mapped
        }
    }

    #[cold]
    fn first_touch(&self, page: PageNo) -> Result<(), ReadError> {
        if page.0 >= self.pages() {
            return Err(ReadError::OutOfRange(page));
        }
        let mut state = self.state();
        if let Some(run) = state.runs.take_holding(page) {
            self.write_run(&mut state, run);
        }
        drop(state);
        if self.verified.contains(page) {
            return Ok(());
        }
        // Through the map, a bad sector would be a SIGBUS.
        let mut block = [0; BLOCK_BYTES];
        self.read_raw(page, &mut block).map_err(|error| ReadError::Device(page, error))?;
        let (mut state, is_good) = (self.state(), block::verify(&block, page).is_some());
        state.stats.faults_major += 1;
        state.stats.checksum_errors += u64::from(!is_good);
        is_good.then(|| self.verified.insert(page)).ok_or(ReadError::Checksum(page))
    }
}

impl State {
    /// Runs a write or a flush. The first that fails is the last.
    fn attempt(&mut self, call: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<(), DeviceError> {
        self.failure.map_or(Ok(()), Err)?;
        call(self).map_err(|error| {
            self.stats.write_errors += 1;
            *self.failure.insert(device_error(error))
        })
    }
}

impl Drop for FileVolume {
    fn drop(&mut self) {
        self.write_waiting(&mut self.state());
    }
}

impl Volume for FileVolume {
    fn pages(&self) -> u64 {
        self.pages.load(Ordering::Acquire)
    }

    fn refresh_size(&self) {
        let whole = || (&self.file).seek(SeekFrom::End(0)).unwrap_or(0).min(self.map.len() as u64);
        let size_bytes = self.partition.as_ref().map_or_else(whole, |partition| partition.end - partition.start);
        self.pages.fetch_max(size_bytes / BLOCK_BYTES as u64, Ordering::Release);
    }

    fn window(&self) -> Window {
        // SAFETY: the map lives as long as the volume. `touch` accepts only pages inside the file, which is locked
        // against other writers, and this one changes a page only after it has been discarded.
        unsafe { Window::touched(self.map.as_ptr(), (self.map.len() / BLOCK_BYTES) as u64) }
    }

    fn touch(&self, page: PageNo) -> Result<(), ReadError> {
        assert_may_yield("an access to the volume");
        if self.verified.contains(page) { Ok(()) } else { self.first_touch(page) }
    }

    fn is_resident(&self, page: PageNo) -> bool {
        self.verified.contains(page) || self.state().runs.holds(page)
    }

    fn prefetch(&self, first: PageNo, count: u64) {
        let count = count.min(self.pages().saturating_sub(first.0));
        if (0..count).any(|index| !self.is_resident(first.plus(index))) {
            let _ = self.map.advise_range(Advice::WillNeed, first.byte_offset() as usize, count as usize * BLOCK_BYTES);
        }
    }

    fn put(&self, page: PageNo, class: Class, payload: &Payload) -> Result<(), DeviceError> {
        assert_may_yield("a change to the volume");
        self.assert_in_range(page, 1);
        let mut state = self.state();
        state.failure.map_or(Ok(()), Err)?;
        self.verified.remove(page);
        if let Some(run) = state.runs.add(page, class, payload) {
            self.write_run(&mut state, run);
        }
        state.failure.map_or(Ok(()), Err)
    }

    fn sync(&self) -> Result<(), DeviceError> {
        self.change(|state| self.file.sync_data().inspect(|()| state.stats.flushes += 1))?;
        // A real flush takes time, in which other fibers gather their writes for the next.
        pavo_fibers::yield_now();
        Ok(())
    }

    fn release(&self, _: PageNo) {}

    fn discard(&self, first: PageNo, count: u64) -> Result<(), DeviceError> {
        self.assert_in_range(first, count);
        self.change(|state| {
            (0..count).for_each(|index| self.verified.remove(first.plus(index)));
            let (mode, len) = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, count * BLOCK_BYTES as u64);
            // SAFETY: the descriptor is open. A file system that cannot punch holes keeps the old bytes.
            if unsafe { libc::fallocate(self.file.as_raw_fd(), mode, self.offset_of(first) as i64, len as i64) } == 0 {
                state.stats.deallocated_bytes += len;
            }
            Ok(())
        })
    }

    fn read_raw(&self, first: PageNo, blocks: &mut [u8]) -> Result<(), DeviceError> {
        let mut state = self.state();
        self.write_waiting(&mut state);
        let result = self.file.read_exact_at(blocks, self.offset_of(first)).map_err(device_error);
        let stats = &mut state.stats;
        stats.reads += 1;
        stats.read_bytes += blocks.len() as u64;
        stats.read_errors += u64::from(result.is_err());
        result
    }

    fn write_raw(&self, first: PageNo, blocks: &[u8]) -> Result<(), DeviceError> {
        self.assert_in_range(first, (blocks.len() / BLOCK_BYTES) as u64);
        self.change(|state| self.write(state, first, blocks))
    }

    fn set_priority(&self, _: Class, _: Priority) {}

    fn advise(&self, _: PageNo, _: CacheAdvice) {}

    fn revise_advice(&self, _: &dyn Fn(CacheAdvice) -> Option<CacheAdvice>) {}

    fn set_cache_size(&self, _: u64) -> u64 {
        0
    }

    fn holdings(&self) -> Vec<Holding> {
        Vec::new()
    }

    fn stats(&self) -> VolumeStats {
        VolumeStats { driver: "mmap", serial: "file".into(), ..self.state().stats }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pavo_api::Mapping;
    use std::sync::Arc;

    #[test]
    fn blocks_that_the_file_refuses_stay_readable() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("volume");
        let mut volume = FileVolume::open_or_create(&path, 32 << 12).unwrap();
        volume.file = File::open(&path).unwrap();
        let (mapping, pages) = (Mapping::new(Arc::new(volume)), [1, 2, 9]);
        pages.into_iter().for_each(|page| mapping.put(PageNo(page), Class(0), &[page as u8; _]).unwrap());
        let failure = Err(DeviceError::Status(libc::EBADF as u16));
        assert_eq!([mapping.sync(), mapping.put(PageNo(3), Class(0), &[3; _])], [failure; 2]);
        assert_eq!(pages.map(|page| mapping.read(PageNo(page), |bytes| bytes[0].into())), pages.map(Ok));
    }
}
