//! LMDB. A group is one transaction, which is its only way to share a flush.

use super::Engine;
use super::library::c_library;
use crate::Result;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

const RDONLY: c_uint = 0x2_0000;
const NORDAHEAD: c_uint = 0x80_0000;
const NOMEMINIT: c_uint = 0x100_0000;
const NEXT: c_uint = 8;
const SET_RANGE: c_uint = 17;
const NOTFOUND: c_int = -30798;

type Handle = *mut c_void;

#[repr(C)]
struct Val {
    len: usize,
    data: *const u8,
}

impl Val {
    fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len(), data: bytes.as_ptr() }
    }

    /// # Safety
    /// LMDB filled it in, and the transaction has neither written nor ended since.
    unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: until then it points into the map or a dirty page.
        unsafe { std::slice::from_raw_parts(self.data, self.len) }
    }
}

c_library! { Api in "liblmdb.so":
    fn mdb_strerror(c_int) -> *const c_char;
    fn mdb_env_create(*mut Handle) -> c_int;
    fn mdb_env_set_mapsize(Handle, usize) -> c_int;
    fn mdb_env_open(Handle, *const c_char, c_uint, libc::mode_t) -> c_int;
    fn mdb_env_close(Handle);
    fn mdb_txn_begin(Handle, Handle, c_uint, *mut Handle) -> c_int;
    fn mdb_txn_commit(Handle) -> c_int;
    fn mdb_txn_abort(Handle);
    fn mdb_dbi_open(Handle, *const c_char, c_uint, *mut c_uint) -> c_int;
    fn mdb_get(Handle, c_uint, *mut Val, *mut Val) -> c_int;
    fn mdb_put(Handle, c_uint, *mut Val, *mut Val, c_uint) -> c_int;
    fn mdb_cursor_open(Handle, c_uint, *mut Handle) -> c_int;
    fn mdb_cursor_get(Handle, *mut Val, *mut Val, c_uint) -> c_int;
    fn mdb_cursor_close(Handle);
}

pub struct Lmdb {
    api: Api,
    env: Handle,
    database: c_uint,
    /// Null between groups, which LMDB refuses with an error.
    txn: Handle,
}

impl Lmdb {
    pub fn create(directory: &Path, map_bytes: u64) -> Result<Self> {
        let path = CString::new(directory.as_os_str().as_bytes())?;
        let mut lmdb = Self { api: Api::load()?, env: null_mut(), database: 0, txn: null_mut() };
        // SAFETY: the calls are in the order that lmdb.h asks for, and each follows only if the last succeeded.
        unsafe {
            let code = (lmdb.api.mdb_env_create)(&raw mut lmdb.env);
            lmdb.check(code)?;
            lmdb.check((lmdb.api.mdb_env_set_mapsize)(lmdb.env, map_bytes as usize))?;
            lmdb.check((lmdb.api.mdb_env_open)(lmdb.env, path.as_ptr(), NORDAHEAD | NOMEMINIT, 0o600))?;
            lmdb.begin_group(true)?;
            let code = (lmdb.api.mdb_dbi_open)(lmdb.txn, null(), 0, &raw mut lmdb.database);
            lmdb.check(code)?;
        }
        lmdb.end_group()?;
        Ok(lmdb)
    }

    /// Says whether the call found its key.
    fn check(&self, code: c_int) -> Result<bool> {
        match code {
            0 | NOTFOUND => Ok(code == 0),
            // SAFETY: there is a string for every code.
            _ => Err(unsafe { CStr::from_ptr((self.api.mdb_strerror)(code)) }.to_string_lossy().into()),
        }
    }
}

impl Engine for Lmdb {
    fn begin_group(&mut self, will_write: bool) -> Result<()> {
        let flags = if will_write { 0 } else { RDONLY };
        // SAFETY: the environment is open.
        let code = unsafe { (self.api.mdb_txn_begin)(self.env, null_mut(), flags, &raw mut self.txn) };
        self.check(code).map(drop)
    }

    fn end_group(&mut self) -> Result<()> {
        let txn = std::mem::replace(&mut self.txn, null_mut());
        // SAFETY: the transaction is not used again.
        self.check(unsafe { (self.api.mdb_txn_commit)(txn) }).map(drop)
    }

    fn get(&mut self, key: &[u8], visit: impl FnOnce(&[u8])) -> Result<()> {
        let mut value = Val::of(&[]);
        // SAFETY: the key outlives the call, and the value is read straight after it.
        unsafe {
            if self.check((self.api.mdb_get)(self.txn, self.database, &mut Val::of(key), &mut value))? {
                visit(value.bytes());
            }
        }
        Ok(())
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        // SAFETY: both outlive the call, which only reads them.
        let code = unsafe { (self.api.mdb_put)(self.txn, self.database, &mut Val::of(key), &mut Val::of(value), 0) };
        self.check(code).map(drop)
    }

    fn scan(&mut self, start: &[u8], count: usize, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let (mut cursor, mut key, mut value, mut code) = (null_mut(), Val::of(start), Val::of(&[]), 0);
        // SAFETY: the cursor is closed within its transaction, and each entry is read before the cursor moves.
        unsafe {
            self.check((self.api.mdb_cursor_open)(self.txn, self.database, &raw mut cursor))?;
            for index in 0..count {
                code =
                    (self.api.mdb_cursor_get)(cursor, &mut key, &mut value, if index == 0 { SET_RANGE } else { NEXT });
                if code != 0 {
                    break;
                }
                visit(key.bytes(), value.bytes());
            }
            (self.api.mdb_cursor_close)(cursor);
        }
        self.check(code).map(drop)
    }

    /// LMDB does nothing in the background.
    fn quiesce(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Drop for Lmdb {
    fn drop(&mut self) {
        // SAFETY: neither handle is used again, and both calls take null.
        unsafe {
            (self.api.mdb_txn_abort)(self.txn);
            (self.api.mdb_env_close)(self.env);
        }
    }
}
