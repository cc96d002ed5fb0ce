//! The library's shared memory: one `LauncherSlot` and a `WorkerSlot` for each worker process, under one lock.
//! The reserves of order numbers have another, as every send takes it. The ids of flushed transactions need none.

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use pgrx::{pg_guard, pg_sys};

use super::slots::{LauncherSlot, Reserve, WorkerSlot};
use crate::pg::recovery;

const NAME: &CStr = c"hookline";
const FLUSHED_PLACES: usize = 1024;

#[repr(C)]
struct Header {
    lock: *mut pg_sys::LWLock,
    reserves_lock: *mut pg_sys::LWLock,
    reserves: [Reserve; 128],
    flushed: [AtomicU64; FLUSHED_PLACES],
    worker_count: usize,
    launcher: LauncherSlot,
    workers: [WorkerSlot; 0],
}

thread_local! {
    // A forked process inherits these from the postmaster's only thread.
    static HEADER: Cell<*mut Header> = const { Cell::new(null_mut()) };
    static NEXT_STARTUP_HOOK: Cell<pg_sys::shmem_startup_hook_type> = const { Cell::new(None) };
    #[cfg(not(any(feature = "pg13", feature = "pg14")))]
    static NEXT_REQUEST_HOOK: Cell<pg_sys::shmem_request_hook_type> = const { Cell::new(None) };
}

fn worker_count() -> usize {
    // SAFETY: this reads a GUC that is fixed at server start.
    unsafe { pg_sys::max_worker_processes as usize }
}

fn size() -> usize {
    size_of::<Header>() + worker_count() * size_of::<WorkerSlot>()
}

#[pg_guard]
extern "C-unwind" fn request() {
    // SAFETY: this runs when the postmaster takes requests, and the other hook is called as Postgres would call it.
    unsafe {
        #[cfg(not(any(feature = "pg13", feature = "pg14")))]
        if let Some(next) = NEXT_REQUEST_HOOK.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next());
        }
        pg_sys::RequestAddinShmemSpace(size());
        pg_sys::RequestNamedLWLockTranche(NAME.as_ptr(), 2);
    }
}

#[pg_guard]
extern "C-unwind" fn start_up() {
    // SAFETY: the postmaster runs this alone, at start and after a crash. The memory has the size that was
    // requested, is aligned to a cache line, and all zeroes is a valid value of all that it holds.
    unsafe {
        if let Some(next) = NEXT_STARTUP_HOOK.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next());
        }
        let header = pg_sys::ShmemInitStruct(NAME.as_ptr(), size(), &mut false).cast::<Header>();
        header.cast::<u8>().write_bytes(0, size());
        let locks = pg_sys::GetNamedLWLockTranche(NAME.as_ptr());
        ((*header).lock, (*header).reserves_lock) = (&raw mut (*locks).lock, &raw mut (*locks.add(1)).lock);
        (*header).worker_count = worker_count();
        HEADER.set(header);
    }
    recovery::note_start();
}

/// Only while the library is being preloaded.
pub fn reserve() {
    // SAFETY: the postmaster has one thread, and the hooks that were there are called by ours.
    unsafe {
        NEXT_STARTUP_HOOK.set((&raw mut pg_sys::shmem_startup_hook).replace(Some(start_up)));
        #[cfg(not(any(feature = "pg13", feature = "pg14")))]
        NEXT_REQUEST_HOOK.set((&raw mut pg_sys::shmem_request_hook).replace(Some(request)));
        #[cfg(any(feature = "pg13", feature = "pg14"))]
        request();
    }
}

/// None if the library is not preloaded. `work` must be brief, and must call neither Postgres nor this.
pub fn locked<T>(work: impl FnOnce(&mut LauncherSlot, &mut [WorkerSlot]) -> T) -> Option<T> {
    let header = HEADER.get();
    // SAFETY: the lock makes these the only references in any process. After a panic, the abort releases it.
    (!header.is_null()).then(|| unsafe {
        pg_sys::LWLockAcquire((*header).lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        let workers = std::slice::from_raw_parts_mut((&raw mut (*header).workers).cast(), (*header).worker_count);
        let result = work(&mut (*header).launcher, workers);
        pg_sys::LWLockRelease((*header).lock);
        result
    })
}

/// Like `locked`, for what only reads. Such callers do not wait for each other.
pub fn shared<T>(work: impl FnOnce(&[WorkerSlot]) -> T) -> Option<T> {
    let header = HEADER.get();
    // SAFETY: the lock keeps all writers out. After a panic, the abort releases it.
    (!header.is_null()).then(|| unsafe {
        pg_sys::LWLockAcquire((*header).lock, pg_sys::LWLockMode::LW_SHARED);
        let result = work(std::slice::from_raw_parts((&raw const (*header).workers).cast(), (*header).worker_count));
        pg_sys::LWLockRelease((*header).lock);
        result
    })
}

/// Like `locked`.
pub fn with_reserves<T>(work: impl FnOnce(&mut [Reserve]) -> T) -> Option<T> {
    let header = HEADER.get();
    // SAFETY: the lock makes this the only reference in any process. After a panic, the abort releases it.
    (!header.is_null()).then(|| unsafe {
        pg_sys::LWLockAcquire((*header).reserves_lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        let result = work(&mut (*header).reserves);
        pg_sys::LWLockRelease((*header).reserves_lock);
        result
    })
}

/// Where a transaction's id goes, until a later one takes the place. None if the library is not preloaded.
pub fn flushed_place(id: u64) -> Option<&'static AtomicU64> {
    let header = HEADER.get();
    // SAFETY: the memory lasts as long as this process, and nothing takes a mutable reference to this field.
    (!header.is_null()).then(|| unsafe { &(*header).flushed[id as usize % FLUSHED_PLACES] })
}
