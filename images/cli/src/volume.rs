//! The volume's file: creating, locking and growing it.
//!
//! A file is never shrunk, a foreign one is never grown, and only one that this process created is ever removed.

use crate::limits::{LOCK_WAIT, VOLUME_DEFAULT};
use crate::size::Size;
use anyhow::{Context, Result, bail, ensure};
use pavo_api::block::BLOCK_BYTES;
use pavo_api::{DeviceError, PageNo};
use pavo_store::Contents;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

/// A volume that no other process is using.
pub struct VolumeFile {
    file: File,
    path: PathBuf,
    size: Size,
    /// Set from creation until the guest serves from the file, so that a failed start leaves nothing behind.
    provisional: bool,
}

impl VolumeFile {
    /// Opens the volume for a guest, creating it or growing it to `size`. `erase` says that the guest has
    /// been told to format it.
    pub fn prepare(path: &Path, size: Option<Size>, erase: bool, say: fn(String)) -> Result<Self> {
        let failed = |what| format!("cannot {what} the volume {path:?}");
        let mut options = File::options();
        options.read(true).write(true).mode(0o600);
        let (file, created) = match options.clone().create_new(true).open(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                (options.open(path).with_context(|| failed("open"))?, false)
            }
            file => (file.with_context(|| failed("create"))?, true),
        };
        lock(&file, path, File::try_lock)?;
        let present = Size(file.metadata()?.len());
        let mut volume = Self { file, path: path::absolute(path)?, size: present, provisional: created };

        match size.or((present.0 == 0).then_some(VOLUME_DEFAULT)) {
            // The guest refuses it, and says what to do.
            Some(size) if size > present && !erase && volume.is_foreign() => {}
            Some(size) if size > present => {
                volume.grow(size).with_context(|| format!("cannot make {path:?} {size} long"))?
            }
            Some(size) if size < present => say(format!("pavo: {path:?} stays at {present}: a volume never shrinks")),
            _ => {}
        }
        Ok(volume)
    }

    fn is_foreign(&self) -> bool {
        if pavo_hosted::partition_in(&self.file).is_ok_and(|partition| partition.is_some()) {
            return false;
        }
        let mut read = |page: PageNo, blocks: &mut [u8]| {
            self.file.read_exact_at(blocks, page.byte_offset()).map_err(|_| DeviceError::Status(libc::EIO as u16))
        };
        match pavo_store::probe_device(self.size.0 / BLOCK_BYTES as u64, &mut read) {
            Ok(Contents::Pavo) => false,
            // The probe does not see a last, partial block.
            Ok(Contents::Blank) => !self.size.0.is_multiple_of(BLOCK_BYTES as u64),
            _ => true,
        }
    }

    /// The guest's flushes cover the file's data. Its length and its name must be durable before those count.
    fn grow(&mut self, size: Size) -> io::Result<()> {
        self.file.set_len(size.0)?;
        self.size = size;
        self.file.sync_all()?;
        self.path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
    }

    /// The absolute path, which QEMU cannot mistake for a URL.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// The descriptor that holds the lock. The lock lasts while any process has it open.
    pub fn lock(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn keep(&mut self) {
        self.provisional = false;
    }
}

impl Drop for VolumeFile {
    fn drop(&mut self) {
        if self.provisional {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn lock(file: &File, path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<()> {
    ensure!(file.metadata()?.is_file(), "the volume {path:?} is not a regular file");
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match try_lock(file) {
            Ok(()) if !is_open_in_qemu(file) => return Ok(()),
            Err(TryLockError::Error(error)) => bail!("cannot lock the volume {path:?}: {error}"),
            _ if Instant::now() >= deadline => {
                bail!("the volume {path:?} is in use by another process; stop that first")
            }
            _ => thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// QEMU marks its images with byte-range locks, which `flock` does not see.
fn is_open_in_qemu(file: &File) -> bool {
    let mut range =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the descriptor is open, and F_OFD_GETLK reads and writes one `flock`.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &raw mut range) };
    status == 0 && range.l_type != libc::F_UNLCK as _
}
