//! RocksDB. A group's writes gather in its log's buffer, and are written and flushed once.

use super::Engine;
use super::library::c_library;
use crate::Result;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::slice;
use std::time::Duration;

/// RocksDB's default.
const WRITE_BUFFER_MAX_BYTES: u64 = 64 << 20;
const QUIESCE_POLL: Duration = Duration::from_millis(50);
const BACKGROUND_WORK: [&CStr; 4] = [
    c"rocksdb.mem-table-flush-pending",
    c"rocksdb.num-running-flushes",
    c"rocksdb.compaction-pending",
    c"rocksdb.num-running-compactions",
];

type Handle = *mut c_void;
type ErrorOut = *mut *mut c_char;

c_library! { Api in "librocksdb.so":
    fn rocksdb_options_create() -> Handle;
    fn rocksdb_options_destroy(Handle);
    fn rocksdb_get_options_from_string(Handle, *const c_char, Handle, ErrorOut);
    fn rocksdb_readoptions_create() -> Handle;
    fn rocksdb_readoptions_destroy(Handle);
    fn rocksdb_writeoptions_create() -> Handle;
    fn rocksdb_writeoptions_destroy(Handle);
    fn rocksdb_open(Handle, *const c_char, ErrorOut) -> Handle;
    fn rocksdb_close(Handle);
    fn rocksdb_put(Handle, Handle, *const u8, usize, *const u8, usize, ErrorOut);
    fn rocksdb_flush_wal(Handle, u8, ErrorOut);
    fn rocksdb_get_pinned(Handle, Handle, *const u8, usize, ErrorOut) -> Handle;
    fn rocksdb_pinnableslice_value(Handle, *mut usize) -> *const u8;
    fn rocksdb_pinnableslice_destroy(Handle);
    fn rocksdb_create_iterator(Handle, Handle) -> Handle;
    fn rocksdb_iter_seek(Handle, *const u8, usize);
    fn rocksdb_iter_valid(Handle) -> u8;
    fn rocksdb_iter_next(Handle);
    fn rocksdb_iter_key(Handle, *mut usize) -> *const u8;
    fn rocksdb_iter_value(Handle, *mut usize) -> *const u8;
    fn rocksdb_iter_get_error(Handle, ErrorOut);
    fn rocksdb_iter_destroy(Handle);
    fn rocksdb_property_int(Handle, *const c_char, *mut u64) -> c_int;
}

/// `docs/ycsb.md` gives the reason for each.
fn settings(memory_bytes: u64, has_blobs: bool) -> String {
    let write_buffer_bytes = (memory_bytes / 4).min(WRITE_BUFFER_MAX_BYTES);
    let write_buffers = (memory_bytes / 2 / write_buffer_bytes).min(4);
    let cache_bytes = memory_bytes - write_buffers * write_buffer_bytes;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!(
        "create_if_missing=true; compression=kNoCompression; manual_wal_flush=true;
         write_buffer_size={write_buffer_bytes}; max_write_buffer_number={write_buffers};
         memtable_whole_key_filtering=true; memtable_prefix_bloom_size_ratio=0.02;
         allow_concurrent_memtable_write=false;
         level_compaction_dynamic_level_bytes=true; max_background_jobs={};
         enable_blob_files={has_blobs};
         block_based_table_factory={{
             block_cache={cache_bytes}; filter_policy=bloomfilter:10:false; checksum=kXXH3;
             data_block_index_type=kDataBlockBinaryAndHash
         }}",
        cores.max(2),
    )
}

/// Makes a call that reports an error through its last argument.
fn checked<T>(call: impl FnOnce(ErrorOut) -> T) -> Result<T> {
    let mut error = null_mut();
    let result = call(&raw mut error);
    // SAFETY: RocksDB leaves null there, or a string.
    if error.is_null() { Ok(result) } else { Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into()) }
}

/// # Safety
/// `part` must be an accessor of `handle`, which must not change while the bytes are in use.
unsafe fn bytes<'a>(part: unsafe extern "C" fn(Handle, *mut usize) -> *const u8, handle: Handle) -> &'a [u8] {
    let mut len = 0;
    // SAFETY: an accessor gives the start of the bytes, and stores their length.
    unsafe { slice::from_raw_parts(part(handle, &raw mut len), len) }
}

pub struct RocksDb {
    api: Api,
    db: Handle,
    reading: Handle,
    writing: Handle,
    has_written: bool,
}

impl RocksDb {
    pub fn create(directory: &Path, memory_bytes: u64, has_blobs: bool) -> Result<Self> {
        let (api, path) = (Api::load()?, CString::new(directory.as_os_str().as_bytes())?);
        let settings = CString::new(settings(memory_bytes, has_blobs))?;
        // SAFETY: each handle comes from the call that makes its kind, and the database copies the options.
        unsafe {
            let (defaults, options) = ((api.rocksdb_options_create)(), (api.rocksdb_options_create)());
            checked(|error| (api.rocksdb_get_options_from_string)(defaults, settings.as_ptr(), options, error))?;
            let db = checked(|error| (api.rocksdb_open)(options, path.as_ptr(), error))?;
            (api.rocksdb_options_destroy)(defaults);
            (api.rocksdb_options_destroy)(options);
            let (reading, writing) = ((api.rocksdb_readoptions_create)(), (api.rocksdb_writeoptions_create)());
            Ok(Self { api, db, reading, writing, has_written: false })
        }
    }

    fn property(&self, name: &CStr) -> Result<u64> {
        let mut value = 0;
        // SAFETY: the database is open.
        match unsafe { (self.api.rocksdb_property_int)(self.db, name.as_ptr(), &raw mut value) } {
            0 => Ok(value),
            _ => Err(format!("RocksDB has no property {name:?}").into()),
        }
    }
}

impl Engine for RocksDb {
    fn begin_group(&mut self, will_write: bool) -> Result<()> {
        self.has_written = will_write;
        Ok(())
    }

    fn end_group(&mut self) -> Result<()> {
        if self.has_written {
            // SAFETY: the database is open.
            checked(|error| unsafe { (self.api.rocksdb_flush_wal)(self.db, 1, error) })?;
        }
        Ok(())
    }

    fn get(&mut self, key: &[u8], visit: impl FnOnce(&[u8])) -> Result<()> {
        let Self { api, db, reading, .. } = self;
        // SAFETY: the database is open, and the value is read before it is unpinned.
        unsafe {
            let value = checked(|error| (api.rocksdb_get_pinned)(*db, *reading, key.as_ptr(), key.len(), error))?;
            if !value.is_null() {
                visit(bytes(api.rocksdb_pinnableslice_value, value));
                (api.rocksdb_pinnableslice_destroy)(value);
            }
        }
        Ok(())
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        // SAFETY: the database is open, and copies both.
        checked(|error| unsafe {
            (self.api.rocksdb_put)(self.db, self.writing, key.as_ptr(), key.len(), value.as_ptr(), value.len(), error);
        })
    }

    fn scan(&mut self, start: &[u8], count: usize, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let api = &self.api;
        // SAFETY: the iterator is read and moved only while it is valid, and each entry is read before it moves.
        unsafe {
            let iterator = (api.rocksdb_create_iterator)(self.db, self.reading);
            (api.rocksdb_iter_seek)(iterator, start.as_ptr(), start.len());
            for index in 0..count {
                if index > 0 {
                    (api.rocksdb_iter_next)(iterator);
                }
                if (api.rocksdb_iter_valid)(iterator) == 0 {
                    break;
                }
                visit(bytes(api.rocksdb_iter_key, iterator), bytes(api.rocksdb_iter_value, iterator));
            }
            let result = checked(|error| (api.rocksdb_iter_get_error)(iterator, error));
            (api.rocksdb_iter_destroy)(iterator);
            result
        }
    }

    fn quiesce(&mut self) -> Result<()> {
        // The properties are read one by one, so work can pass between them unseen. It cannot twice running.
        let mut quiet_polls = 0;
        while quiet_polls < 2 {
            std::thread::sleep(QUIESCE_POLL);
            let work = BACKGROUND_WORK.iter().map(|name| self.property(name)).sum::<Result<u64>>()?;
            quiet_polls = if work == 0 { quiet_polls + 1 } else { 0 };
            if self.property(c"rocksdb.background-errors")? > 0 {
                return Err("RocksDB's background work failed".into());
            }
        }
        Ok(())
    }
}

impl Drop for RocksDb {
    fn drop(&mut self) {
        // SAFETY: none of the handles is used again.
        unsafe {
            (self.api.rocksdb_close)(self.db);
            (self.api.rocksdb_readoptions_destroy)(self.reading);
            (self.api.rocksdb_writeoptions_destroy)(self.writing);
        }
    }
}
