//! Keeps one plug-in's panic from ending the work of the others.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work`, and gives its message if it panics.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied());
        message.unwrap_or("no message").into()
    })
}
