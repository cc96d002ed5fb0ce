//! Runs users' SQL, in a process that exists for nothing else.
//!
//! Such code can swallow a cancel, drop locks and change session state. So the only time limit is the end of
//! the process, and a delivery worker must never call this.

use std::cell::OnceCell;
use std::ffi::{CString, c_int};
use std::time::Duration;

use pgrx::pg_sys::{self, GucAction, GucContext, GucSource, Oid};

use super::encoding::to_server;
use crate::policy::versions::UserFunction;

/// pgrx has no bindings for timeouts, and its wrapper of `die` is not fit for a signal handler.
mod raw {
    use std::ffi::c_int;

    unsafe extern "C-unwind" {
        pub fn die(signal: c_int);
        pub fn RegisterTimeout(id: c_int, handler: extern "C-unwind" fn()) -> c_int;
        pub fn enable_timeout_after(id: c_int, milliseconds: c_int);
        pub fn disable_timeout(id: c_int, keep_indicator: bool);
    }
}

extern "C-unwind" fn end_process() {
    // SAFETY: this is a backend's own handler for SIGTERM, and only sets flags.
    unsafe { raw::die(libc::SIGTERM) };
}

/// Like `process::connect`, but SIGTERM ends the process even in the middle of a query.
pub fn connect(database: Oid) {
    super::process::connect_with(database, raw::die);
}

/// Ends the process, at its next check for interrupts, if `work` has not returned by then.
pub fn within<T>(limit: Duration, work: impl FnOnce() -> T) -> T {
    /// Any number above the built-in ones asks for a free one.
    const ANY_USER_TIMEOUT: c_int = 1000;
    thread_local! {
        static TIMEOUT: OnceCell<c_int> = const { OnceCell::new() };
    }
    // SAFETY: the process is connected, so timeouts are set up, and the id is the one that was registered.
    unsafe {
        let id = TIMEOUT.with(|id| *id.get_or_init(|| raw::RegisterTimeout(ANY_USER_TIMEOUT, end_process)));
        raw::enable_timeout_after(id, limit.as_millis().clamp(1, c_int::MAX as u128) as c_int);
        let result = work();
        raw::disable_timeout(id, false);
        result
    }
}

fn server_text(text: &str) -> CString {
    CString::new(to_server(text)).expect("text from the database has no NUL")
}

/// Takes on the function's role and `search_path`, and bars `SET ROLE`, until the transaction is rolled back.
/// The transaction also becomes read-only, and may leave nothing behind in the session.
pub fn become_reader(function: &UserFunction) {
    let (role, path) = (server_text(&function.run_as), server_text(&function.search_path));
    // SAFETY: callers are in a transaction that they will abort, which restores the role and the settings.
    unsafe {
        let context = pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION;
        pg_sys::SetUserIdAndSecContext(pg_sys::get_role_oid(role.as_ptr(), false), context as c_int);
        for (name, value) in [(c"search_path", path.as_c_str()), (c"transaction_read_only", c"on")] {
            let (context, source) = (GucContext::PGC_USERSET, GucSource::PGC_S_SESSION);
            pg_sys::set_config_option(
                name.as_ptr(),
                value.as_ptr(),
                context,
                source,
                GucAction::GUC_ACTION_LOCAL,
                true,
                0,
                false,
            );
        }
    }
}

/// Advisory locks outlive a rollback.
pub fn release_session_locks() {
    // SAFETY: this process holds no such lock of its own.
    unsafe { pg_sys::LockReleaseSession(pg_sys::USER_LOCKMETHOD as u16) };
}
