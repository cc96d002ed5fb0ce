//! Wakes workers when a transaction commits. NOTIFY would do, but it takes a cluster-wide lock and forbids PREPARE.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, XactEvent};

use super::registry::{self, Mail};

const MAX_NAMED_TENANTS: usize = 64;

thread_local! {
    static MAIL: RefCell<Option<Mail>> = const { RefCell::new(None) };
    static IS_REGISTERED: Cell<bool> = const { Cell::new(false) };
}

/// By now the transaction is visible to others. A rolled-back savepoint leaves only a needless wake.
#[pg_guard]
extern "C-unwind" fn on_transaction_event(event: XactEvent::Type, _argument: *mut c_void) {
    match event {
        XactEvent::XACT_EVENT_COMMIT => MAIL.take().iter().for_each(registry::post),
        XactEvent::XACT_EVENT_ABORT | XactEvent::XACT_EVENT_PREPARE => MAIL.set(None),
        _ => {}
    }
}

fn with_mail(write: impl FnOnce(&mut Mail)) {
    if !IS_REGISTERED.replace(true) {
        // SAFETY: the library is never unloaded, so the callback stays valid.
        unsafe { pg_sys::RegisterXactCallback(Some(on_transaction_event), std::ptr::null_mut()) };
    }
    MAIL.with_borrow_mut(|mail| write(mail.get_or_insert_default()));
}

pub fn wake_owner_of(tenant: &str) {
    with_mail(|mail| match mail.tenants.iter().any(|named| named == tenant) {
        true => {}
        false if mail.tenants.len() < MAX_NAMED_TENANTS => mail.tenants.push(tenant.into()),
        false => mail.sweep = true,
    });
}

pub fn wake_all() {
    with_mail(|mail| mail.control = true);
}

pub fn mark_as_change() {
    with_mail(|mail| mail.is_change = true);
}

/// Also has them look for work that no tenant's outbox shows.
pub fn wake_all_to_sweep() {
    with_mail(|mail| (mail.control, mail.sweep) = (true, true));
}
