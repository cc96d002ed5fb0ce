//! Rust's allocator: the system's, but for the small blocks of a delivery worker and of jobs, which come from mimalloc.
//!
//! A worker's two threads free much of what the other has allocated, for which glibc takes a lock. An ordinary backend
//! would gain nothing, and keep 2 MB more. Postgres's own `malloc` is not replaced in any process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mimalloc::{MiMalloc, sys};

/// Above this, mimalloc gives each size a far larger page, and the worker's memory creeps up as their use shifts.
const MAX_SMALL_BYTES: usize = 10 << 10;

static USES_MIMALLOC: AtomicBool = AtomicBool::new(false);

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// For the rest of this process, which must have no other thread yet.
pub fn use_mimalloc() {
    // SAFETY: no other thread reads the options. With huge pages, memory would grow in steps of 2 MB.
    unsafe { sys::mi_option_set(sys::mi_option_allow_thp, 0) };
    USES_MIMALLOC.store(true, Relaxed);
}

fn is_for_mimalloc(layout: Layout) -> bool {
    USES_MIMALLOC.load(Relaxed) && layout.size() <= MAX_SMALL_BYTES
}

fn is_from_mimalloc(block: *mut u8) -> bool {
    // SAFETY: this takes any address, and only looks it up in mimalloc's map of its pages.
    USES_MIMALLOC.load(Relaxed) && unsafe { sys::mi_any_heap_contains(block.cast()) }
}

// SAFETY: each call is passed on as it came, and a block goes back to the allocator that made it.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { if is_for_mimalloc(layout) { MiMalloc.alloc(layout) } else { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { if is_for_mimalloc(layout) { MiMalloc.alloc_zeroed(layout) } else { System.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { if is_from_mimalloc(block) { MiMalloc.dealloc(block, layout) } else { System.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            if is_from_mimalloc(block) {
                MiMalloc.realloc(block, layout, size)
            } else {
                System.realloc(block, layout, size)
            }
        }
    }
}
