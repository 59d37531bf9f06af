//! Notes and progress, on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::excerpt::excerpt;

/// Work that ends sooner than this shows nothing.
const PATIENCE: Duration = Duration::from_secs(2);

/// Writes a line. If nobody is reading, there is nobody to tell that to either.
pub fn stderr(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", excerpt(&line.to_string()));
}

/// Tells the user something that is not a result.
pub fn note(text: impl Display) {
    stderr(format_args!("note: {text}"));
}

/// Does `work`, and if that takes long, says `what` goes on and for how long it has: on one line
/// of a terminal, and in a log ever more rarely.
pub fn during<T>(what: impl Display, work: impl FnOnce() -> T) -> T {
    let (what, start) = (what.to_string(), Instant::now());
    let (working, done) = mpsc::channel::<()>();
    let watch = move || {
        let line = ProgressBar::no_length().with_style(ProgressStyle::default_spinner());
        let mut wait = PATIENCE;
        while done.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            let text = format!("{what} ({} s)", start.elapsed().as_secs());
            if io::stderr().is_terminal() {
                line.set_message(text);
                line.tick();
                wait = Duration::from_millis(100);
            } else {
                stderr(text);
                wait = start.elapsed();
            }
        }
        line.finish_and_clear();
    };
    std::thread::scope(|scope| {
        scope.spawn(watch);
        let _working = working;
        work()
    })
}
