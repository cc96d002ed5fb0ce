//! Wakes workers when a transaction commits. NOTIFY would do, but it takes a cluster-wide lock and forbids PREPARE.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, XactEvent};

use super::flushed;
use super::registry::{self, Wakeup};

const MAX_NAMED_TENANTS: usize = 64;

thread_local! {
    static WAKEUP: RefCell<Option<Wakeup>> = const { RefCell::new(None) };
    static IS_REGISTERED: Cell<bool> = const { Cell::new(false) };
}

/// By now the transaction is visible to others. A rolled-back savepoint leaves only a needless wake.
#[pg_guard]
extern "C-unwind" fn on_transaction_event(event: XactEvent::Type, _argument: *mut c_void) {
    match event {
        XactEvent::XACT_EVENT_COMMIT => WAKEUP.take().iter().for_each(|wakeup| {
            flushed::note_if_flushed();
            registry::wake(wakeup);
        }),
        // The wakeup waits for this backend's next commit, which is often the COMMIT PREPARED.
        XactEvent::XACT_EVENT_PREPARE if WAKEUP.with_borrow(Option::is_some) => registry::expect_commit_of_prepared(),
        XactEvent::XACT_EVENT_ABORT => WAKEUP.set(None),
        _ => {}
    }
}

fn with_wakeup(write: impl FnOnce(&mut Wakeup)) {
    if !IS_REGISTERED.replace(true) {
        // SAFETY: the library is never unloaded, so the callback stays valid.
        unsafe { pg_sys::RegisterXactCallback(Some(on_transaction_event), std::ptr::null_mut()) };
    }
    WAKEUP.with_borrow_mut(|wakeup| write(wakeup.get_or_insert_default()));
}

pub fn wake_owner_of(tenant: &str) {
    with_wakeup(|wakeup| {
        let is_named = || wakeup.tenants.iter().any(|named| named == tenant);
        if wakeup.tenants.len() >= MAX_NAMED_TENANTS {
            wakeup.sweep = wakeup.sweep || !is_named();
        } else if !is_named() {
            wakeup.tenants.push(tenant.into());
        }
    });
}

/// The tenants named so far are found by a sweep instead, and so wait behind those that other commits name.
pub fn leave_tenants_to_sweep() {
    with_wakeup(|wakeup| wakeup.sweep |= !std::mem::take(&mut wakeup.tenants).is_empty());
}

pub fn wake_all() {
    with_wakeup(|wakeup| wakeup.control = true);
}

pub fn mark_as_change() {
    with_wakeup(|wakeup| wakeup.is_change = true);
}

/// Also has them look for work that no tenant's outbox shows.
pub fn wake_all_to_sweep() {
    with_wakeup(|wakeup| (wakeup.control, wakeup.sweep) = (true, true));
}
