//! Plans that do not depend on how full the tables were when they were made.
//!
//! The hot tables swing between empty and millions of rows. To the planner every way through an empty
//! table costs the same, so it may keep a plan that reads a whole index for each row.

use std::cell::Cell;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Oid, PlannerInfo, RelOptInfo};

const ROWS: f64 = 1e7;
const PAGES: u32 = 200_000;

thread_local! {
    static IS_ASSUMING: Cell<bool> = const { Cell::new(false) };
    /// Set once ours is installed.
    static NEXT_HOOK: Cell<Option<pg_sys::get_relation_info_hook_type>> = const { Cell::new(None) };
}

#[pg_guard]
unsafe extern "C-unwind" fn enlarge(root: *mut PlannerInfo, oid: Oid, is_parent: bool, relation: *mut RelOptInfo) {
    // SAFETY: the planner passes a relation that hooks may change, and its index list holds IndexOptInfo.
    unsafe {
        if let Some(next) = NEXT_HOOK.get().flatten() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next(root, oid, is_parent, relation));
        }
        if !IS_ASSUMING.get() {
            return;
        }
        ((*relation).tuples, (*relation).pages) = (ROWS, PAGES);
        let Some(indexes) = (*relation).indexlist.as_ref() else { return };
        for place in 0..indexes.length as usize {
            let index = (*indexes.elements.add(place)).ptr_value.cast::<pg_sys::IndexOptInfo>();
            ((*index).tuples, (*index).pages) = (ROWS, PAGES / 4);
        }
    }
}

/// Queries that are planned inside `work` take every table to be large.
pub fn assuming_large_tables<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_ASSUMING.set(self.0);
        }
    }
    if NEXT_HOOK.get().is_none() {
        // SAFETY: only the main thread plans, and ours calls the hook that was there.
        NEXT_HOOK.set(Some(unsafe { (&raw mut pg_sys::get_relation_info_hook).replace(Some(enlarge)) }));
    }
    let _also_after_an_error = Restore(IS_ASSUMING.replace(true));
    work()
}
