//! Which of the latest sending transactions are known to be on disk.
//!
//! Postgres keeps one position in the WAL for 32 transactions, and a worker's own asynchronous commits move it on. Going by
//! that alone, a busy worker would wait for the disk at nearly every read.

use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_sys;

use super::segment::flushed_place;

/// For the transaction that has just committed.
pub fn note_if_flushed() {
    // SAFETY: these read the process's own state, and how far the WAL is flushed. With an id, it wrote a commit record.
    let (id, is_flushed) = unsafe {
        let id = pg_sys::GetTopFullTransactionIdIfAny().value;
        (id, id != 0 && !pg_sys::XLogNeedsFlush(pg_sys::XactLastCommitEnd))
    };
    flushed_place(id).filter(|_| is_flushed).into_iter().for_each(|place| place.store(id, Relaxed));
}

/// The id includes its epoch.
pub fn is_known(id: u64) -> bool {
    flushed_place(id).is_some_and(|place| place.load(Relaxed) == id)
}
