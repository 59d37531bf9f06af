//! The `tilefeed` binary.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    // Mesa orders its adapters by asking the desktop, and outside one, as in a container, prints a
    // line that starts with "error:" each time. tilefeed orders them itself.
    if env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has started.
        unsafe { env::set_var("NODEVICE_SELECT", "1") };
    }
    tilefeed_cli::main()
}
