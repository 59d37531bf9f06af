//! Steps that Ctrl-C must not cut in two.

/// Does `work`. A signal that would have ended the process meanwhile ends it afterwards.
///
/// A signal that the program handles or ignores is left to the program.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(unix)]
    let _deferral = unix::Deferral::begin();
    work()
}

/// Masking would not do: it holds for one thread, and a signal goes to any that will take it.
#[cfg(unix)]
mod unix {
    use std::sync::atomic::{AtomicI32, Ordering};
    use std::sync::{Mutex, PoisonError};
    use std::{mem, ptr};

    use libc::{SIG_DFL, SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int, sighandler_t};

    /// How many deferrals there are, nested or on other threads.
    static DEFERRALS: Mutex<usize> = Mutex::new(0);
    /// The signal that came, or 0.
    static PENDING: AtomicI32 = AtomicI32::new(0);

    pub struct Deferral;

    impl Deferral {
        pub fn begin() -> Self {
            let mut count = DEFERRALS.lock().unwrap_or_else(PoisonError::into_inner);
            *count += 1;
            exchange_handlers(SIG_DFL, remember as *const () as sighandler_t);
            Self
        }
    }

    impl Drop for Deferral {
        fn drop(&mut self) {
            let mut count = DEFERRALS.lock().unwrap_or_else(PoisonError::into_inner);
            *count -= 1;
            if *count == 0 {
                exchange_handlers(remember as *const () as sighandler_t, SIG_DFL);
                if let signal @ 1.. = PENDING.swap(0, Ordering::SeqCst) {
                    // SAFETY: `raise` has no preconditions.
                    unsafe { libc::raise(signal) };
                }
            }
        }
    }

    extern "C" fn remember(signal: c_int) {
        PENDING.store(signal, Ordering::SeqCst);
    }

    /// Gives `new` to those of the signals that ask a process to end whose handler is `old`.
    fn exchange_handlers(old: sighandler_t, new: sighandler_t) {
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            // SAFETY: zeros are a valid `sigaction`, the pointers are to a live one or null, and
            // `remember` only stores to an atomic, which a signal handler may do.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                if action.sa_sigaction == old {
                    (action.sa_sigaction, action.sa_flags) = (new, libc::SA_RESTART);
                    libc::sigaction(signal, &action, ptr::null_mut());
                }
            }
        }
    }
}
