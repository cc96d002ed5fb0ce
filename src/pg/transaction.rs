//! Transactions, snapshots, rights and durability.

use std::ffi::CStr;
use std::panic::AssertUnwindSafe;

use pgrx::pg_sys::panic::CaughtError;
use pgrx::pg_sys::{self, GucAction, GucContext, GucSource, Oid, TransactionId};
use pgrx::{PgSqlErrorCode, PgTryBuilder};

use super::shmem::flushed;
pub use crate::clock::now;
use crate::policy::delivery::horizon::Ids;

pub const SAFE_SEARCH_PATH: (&CStr, &CStr) = (c"search_path", c"pg_catalog, pg_temp");

/// Runs a background worker's transaction. An error or a panic rolls it back, and its message is returned.
pub fn run<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    run_with_cause(work).map_err(|failed| failed.message)
}

pub struct Failed {
    pub message: String,
    /// The cause is the state of the server, such as a lock or a full disk, and not what was to be written.
    pub is_general: bool,
}

pub fn run_with_cause<T>(work: impl FnOnce() -> T) -> Result<T, Failed> {
    run_and(pg_sys::CommitTransactionCommand, work)
}

/// By the class of the SQLSTATE, whose characters take six bits each.
fn is_general(code: PgSqlErrorCode) -> bool {
    let class = [0, 6].map(|shift| b'0' + (code as isize >> shift & 0x3f) as u8);
    matches!(&class, b"08" | b"25" | b"40" | b"53" | b"55" | b"57" | b"58")
}

pub fn run_and_roll_back<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    run_and(pg_sys::AbortCurrentTransaction, work).map_err(|failed| failed.message)
}

fn run_and<T>(end: unsafe fn(), work: impl FnOnce() -> T) -> Result<T, Failed> {
    // SAFETY: this reads the state of the current transaction.
    let is_nested = unsafe { pg_sys::IsTransactionState() };
    // The abort below would free the outer transaction's rows and arguments while they are still borrowed.
    assert!(!is_nested, "a transaction is open already");
    let attempt = AssertUnwindSafe(|| {
        // SAFETY: workers call this between transactions, and `work` leaves the snapshot stack as it was.
        unsafe {
            pg_sys::SetCurrentStatementStartTimestamp();
            pg_sys::StartTransactionCommand();
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let result = work();
            pg_sys::PopActiveSnapshot();
            end();
            Ok(result)
        }
    });
    let message = |caught| {
        let (CaughtError::PostgresError(report)
        | CaughtError::ErrorReport(report)
        | CaughtError::RustPanic { ereport: report, .. }) = caught;
        Err(Failed { message: report.message().to_owned(), is_general: is_general(report.sql_error_code()) })
    };
    let result = PgTryBuilder::new(attempt).catch_others(message).execute();
    if result.is_err() {
        // SAFETY: the error state has been flushed, and this is valid whether or not a transaction is left.
        unsafe { pg_sys::AbortOutOfAnyTransaction() };
    }
    result
}

/// Without this, autovacuum never hears of a worker's dead rows. It limits its own rate.
pub fn report_statistics() {
    // SAFETY: workers call this between transactions.
    unsafe { pg_sys::pgstat_report_stat(false) };
}

/// Replaces the active snapshot. Returns the transactions that had an id before this and that it cannot see, in order.
pub fn renew_snapshot() -> Vec<Ids> {
    // SAFETY: `run` has pushed a snapshot. The new one has `xcnt` entries, copied before it can change.
    unsafe {
        let next = pg_sys::ReadNextFullTransactionId().value;
        pg_sys::PopActiveSnapshot();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let snapshot = &*pg_sys::GetActiveSnapshot();
        let listed = (0..snapshot.xcnt as usize).map(|index| with_epoch(*snapshot.xip.add(index), next));
        let mut unseen: Vec<_> = listed.map(|xid| xid..xid + 1).collect();
        unseen.sort_unstable_by_key(|ids| ids.start);
        unseen.push(with_epoch(snapshot.xmax, next)..next);
        unseen
    }
}

/// Every id in use is within 2^31 of the `next` one.
fn with_epoch(xid: TransactionId, next: u64) -> u64 {
    next.wrapping_add_signed(i64::from(xid.into_inner().wrapping_sub(next as u32) as i32))
}

/// Reads inside `work` see what a new statement would. If it raises an error, the abort drops the snapshot.
pub fn with_new_snapshot<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: callers are in a transaction, and `work` leaves the snapshot stack as it was.
    unsafe {
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        result
    }
}

/// Waits until the commits of these transactions are on disk, which they already are unless they were asynchronous.
pub fn make_durable(committed: impl Iterator<Item = TransactionId>) {
    // SAFETY: the pointer is set for the life of the server. An id is looked up only if it is in the range that
    // the commit log still covers; anything older was flushed long ago.
    unsafe {
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        let oldest = (&raw const (*pg_sys::TransamVariables).oldestClogXid).read_volatile().into_inner();
        #[cfg(not(any(feature = "pg17", feature = "pg18")))]
        let oldest = (&raw const (*pg_sys::ShmemVariableCache).oldestClogXid).read_volatile().into_inner();
        let next = pg_sys::ReadNextFullTransactionId().value;
        let covered = (next as u32).wrapping_sub(oldest);
        let mut recent: Vec<_> = committed.filter(|xid| xid.into_inner().wrapping_sub(oldest) < covered).collect();
        recent.dedup();
        recent.retain(|xid| !flushed::is_known(with_epoch(*xid, next)));
        pg_sys::XLogFlush(recent.into_iter().map(|xid| pg_sys::TransactionIdGetCommitLSN(xid)).max().unwrap_or(0));
    }
}

/// Whether every snapshot sees this committed transaction: those of this database, and those that standbys report.
pub fn is_seen_by_all(committed: TransactionId) -> bool {
    // SAFETY: callers are in a transaction. The table only tells whose snapshots count, and is closed again.
    unsafe {
        let relation =
            pg_sys::table_open(super::catalog::internal_relation(c"settings"), pg_sys::AccessShareLock as i32);
        #[cfg(feature = "pg13")]
        let oldest = pg_sys::GetOldestXmin(relation, pg_sys::PROCARRAY_FLAGS_VACUUM as i32).into_inner();
        #[cfg(not(feature = "pg13"))]
        let oldest = pg_sys::GetOldestNonRemovableTransactionId(relation).into_inner();
        pg_sys::table_close(relation, pg_sys::NoLock as i32);
        let recent = (pg_sys::ReadNextFullTransactionId().value as u32).wrapping_sub(oldest);
        committed.into_inner().wrapping_sub(oldest) >= recent
    }
}

/// Waits until this process's last commit is on disk. Unlike a synchronous commit, it waits for no standby.
pub fn flush_last_commit() {
    Commit::last().flush();
}

/// One of this process's commits, which may not be on disk yet.
#[derive(Clone, Copy)]
pub struct Commit(pg_sys::XLogRecPtr);

impl Commit {
    pub fn last() -> Self {
        // SAFETY: this reads a global that only the main thread writes.
        Self(unsafe { pg_sys::XactLastCommitEnd })
    }

    /// As `flush_last_commit`.
    pub fn flush(self) {
        // SAFETY: the position is the end of a record that this process wrote, or zero.
        unsafe { pg_sys::XLogFlush(self.0) };
    }
}

/// Makes this transaction's commit wait for the disk, and for any synchronous standby, even if the session's do not.
pub fn commit_synchronously() {
    let name = c"synchronous_commit";
    // SAFETY: the GUC exists, and its text is read before any other is asked for.
    if unsafe { CStr::from_ptr(pg_sys::GetConfigOption(name.as_ptr(), false, false)) } == c"off" {
        set_local(name, c"on");
    }
}

/// For the rest of this transaction, a lock that is not free almost at once is an error.
pub fn refuse_to_wait_for_locks() {
    set_local(c"lock_timeout", c"2ms");
}

/// The same with time for another transaction's commit.
pub fn wait_briefly_for_locks() {
    set_local(c"lock_timeout", c"20ms");
}

/// Like SET LOCAL.
pub(super) fn set_local(name: &CStr, value: &CStr) {
    let (context, source, action) = (GucContext::PGC_USERSET, GucSource::PGC_S_SESSION, GucAction::GUC_ACTION_LOCAL);
    // SAFETY: callers are in a transaction, and both strings are copied.
    unsafe { pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false) };
}

pub fn refuse_if_read_only(function: &CStr) {
    // SAFETY: callers are in a transaction.
    unsafe { pg_sys::PreventCommandIfReadOnly(function.as_ptr()) };
}

/// Gives the transaction its id now.
pub fn begin_writing(function: &CStr) {
    refuse_if_read_only(function);
    // SAFETY: callers are in a transaction, and it may write.
    unsafe { pg_sys::GetTopTransactionId() };
}

pub fn has_written() -> bool {
    // SAFETY: this reads the state of the current transaction.
    unsafe { pg_sys::GetTopTransactionIdIfAny() != TransactionId::INVALID }
}

/// Whether the isolation level is above READ COMMITTED.
pub fn keeps_its_snapshot() -> bool {
    // SAFETY: this reads a global that only the main thread writes.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

/// Differs from one transaction of a backend to the next.
pub fn started_at() -> i64 {
    // SAFETY: this reads the state of the current transaction.
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}

pub fn is_standby() -> bool {
    // SAFETY: this reads shared memory that every backend has.
    unsafe { pg_sys::RecoveryInProgress() }
}

pub fn current_role() -> Oid {
    // SAFETY: callers are connected, so there is one.
    unsafe { pg_sys::GetUserId() }
}

/// A customer in the portal never is one, whichever role serves the request.
pub fn is_superuser() -> bool {
    // SAFETY: callers are in a transaction.
    let is_now = || unsafe { pg_sys::superuser() };
    super::customer::current().is_none() && super::origin::current().map_or_else(is_now, |origin| origin.is_superuser)
}

pub fn is_read_only() -> bool {
    // SAFETY: this reads a global that only the main thread writes.
    unsafe { pg_sys::XactReadOnly }
}

/// For work that looks no name up in `search_path`. If it raises an error, the abort restores the role.
pub(super) fn with_rights_of<T>(role: Oid, work: impl FnOnce() -> T) -> T {
    let (mut caller, mut context) = (Oid::INVALID, 0);
    // SAFETY: callers are in a transaction, and these are the steps of fmgr_security_definer.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut caller, &mut context);
        pg_sys::SetUserIdAndSecContext(role, context | pg_sys::SECURITY_LOCAL_USERID_CHANGE as i32);
        let result = work();
        pg_sys::SetUserIdAndSecContext(caller, context);
        result
    }
}

/// Runs `work` as a SECURITY DEFINER function of that role would run, with a pinned `search_path`.
/// If it raises an error, the abort restores both.
pub fn as_role<T>(role: Oid, work: impl FnOnce() -> T) -> T {
    // SAFETY: callers are in a transaction, and these are the steps of fmgr_security_definer for a SET clause.
    with_rights_of(role, || unsafe {
        let level = pg_sys::NewGUCNestLevel();
        let (name, value) = (SAFE_SEARCH_PATH.0.as_ptr(), SAFE_SEARCH_PATH.1.as_ptr());
        pg_sys::set_config_option(
            name,
            value,
            GucContext::PGC_USERSET,
            GucSource::PGC_S_SESSION,
            GucAction::GUC_ACTION_SAVE,
            true,
            0,
            false,
        );
        let result = work();
        pg_sys::AtEOXact_GUC(true, level);
        result
    })
}
