//! Frees at once what Postgres allocates for a step that is repeated for many rows.

use pgrx::{PgMemoryContexts, pg_sys};

/// `work` must keep nothing that Postgres allocates during it.
pub(super) fn briefly<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the context is new, and lasts until `work` has ended. After an error, the abort frees it with its parent.
    unsafe {
        let outer = pg_sys::CurrentMemoryContext;
        let mut memory = std::mem::ManuallyDrop::new(PgMemoryContexts::new("hookline step"));
        pg_sys::CurrentMemoryContext = memory.value();
        let result = work();
        pg_sys::CurrentMemoryContext = outer;
        std::mem::ManuallyDrop::drop(&mut memory);
        result
    }
}
