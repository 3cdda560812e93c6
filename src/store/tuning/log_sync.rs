//! SQLite's own file layer (VFS), but with `fdatasync` for the write-ahead log.
//!
//! SQLite calls `fsync` unless it is compiled otherwise. That also writes the file's timestamps,
//! which on most file systems is a second trip to the disk for each commit.
//!
//! SQLite keeps its descriptor to itself, so the log is opened once more: a sync through any
//! descriptor covers the whole file. Closing one drops the process's locks on the file, which is why
//! this is done only for the log, on which SQLite takes none.

use std::{
    cell::Cell,
    ffi::{CStr, OsStr, c_char, c_int},
    fs::File,
    os::unix::ffi::OsStrExt,
    ptr,
};

use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

pub const VFS: &CStr = c"taskyard";

/// An open log. SQLite's pointer to `methods` is also a pointer to this.
#[repr(C)]
struct Log {
    methods: sqlite3_io_methods,
    original: sqlite3_io_methods,
    file: File,
    has_synced: Cell<bool>,
}

fn unix() -> *mut sqlite3_vfs {
    // SAFETY: the name is a C string.
    let unix = unsafe { ffi::sqlite3_vfs_find(c"unix".as_ptr()) };
    assert!(!unix.is_null(), "SQLite did not start");
    unix
}

/// Call it once. Only a connection that asks for [`VFS`] is affected.
pub fn register() {
    // SAFETY: SQLite's VFS is static, and the copy is never freed.
    unsafe {
        let vfs = sqlite3_vfs { zName: VFS.as_ptr(), xOpen: Some(open), ..*unix() };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0);
    }
}

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    handle: *mut sqlite3_file,
    flags: c_int,
    flags_used: *mut c_int,
) -> c_int {
    // SAFETY: the arguments are SQLite's own. A log has a name, and an open file has methods.
    unsafe {
        let unix = unix();
        let code = (*unix).xOpen.expect("a VFS opens files")(unix, name, handle, flags, flags_used);
        if code != ffi::SQLITE_OK || flags & ffi::SQLITE_OPEN_WAL == 0 {
            return code;
        }
        let original = *(*handle).pMethods;
        let Ok(file) = File::open(OsStr::from_bytes(CStr::from_ptr(name).to_bytes())) else {
            original.xClose.expect("a file can be closed")(handle);
            (*handle).pMethods = ptr::null();
            return ffi::SQLITE_CANTOPEN;
        };
        let methods = sqlite3_io_methods { xSync: Some(sync), xClose: Some(close), ..original };
        let log = Log { methods, original, file, has_synced: Cell::new(false) };
        (*handle).pMethods = Box::into_raw(Box::new(log)).cast();
        ffi::SQLITE_OK
    }
}

unsafe extern "C" fn sync(handle: *mut sqlite3_file, flags: c_int) -> c_int {
    // SAFETY: only `open` hands out this method, and one thread at a time uses a connection's file.
    unsafe {
        let log = &*(*handle).pMethods.cast::<Log>();
        if log.has_synced.get() {
            return log.file.sync_data().map_or(ffi::SQLITE_IOERR_FSYNC, |()| ffi::SQLITE_OK);
        }
        // SQLite's first sync also syncs the folder, in which the log may be new.
        let code = log.original.xSync.expect("a file can be synced")(handle, flags);
        log.has_synced.set(code == ffi::SQLITE_OK);
        code
    }
}

unsafe extern "C" fn close(handle: *mut sqlite3_file) -> c_int {
    // SAFETY: as in `sync`, and SQLite closes a file once.
    unsafe {
        let log = Box::from_raw((*handle).pMethods.cast::<Log>().cast_mut());
        log.original.xClose.expect("a file can be closed")(handle)
    }
}
