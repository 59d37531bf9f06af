//! How much memory a piece of work takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Counts the bytes that each thread asks for, so that tests do not disturb each other.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Clone, Copy, Default)]
pub struct Bytes {
    held: isize,
    /// The most that was held at once.
    pub most: isize,
    /// All that was ever asked for.
    pub total: isize,
}

thread_local!(static BYTES: Cell<Bytes> = const { Cell::new(Bytes { held: 0, most: 0, total: 0 }) });

fn count(change: isize) {
    let Bytes { held, most, total } = BYTES.get();
    BYTES.set(Bytes {
        held: held + change,
        most: most.max(held + change),
        total: total + change.max(0),
    });
}

// SAFETY: each call goes to the system's allocator as it is, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn measured<T>(work: impl FnOnce() -> T) -> (T, Bytes) {
    BYTES.set(Bytes::default());
    (work(), BYTES.get())
}
