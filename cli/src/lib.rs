//! The `tilefeed` command line, as a library.
//!
//! A program that links a strategy crate and calls [`main`] is the whole command line with that
//! strategy in it:
//!
//! ```no_run
//! // use my_loader as _;
//!
//! fn main() -> std::process::ExitCode {
//!     tilefeed_cli::main()
//! }
//! ```

#![allow(clippy::needless_doctest_main, reason = "`main` is the example")]

mod args;
mod claims;
mod commands;
mod error;
mod excerpt;
mod files;
mod limits;
pub mod nvrtc;
mod output;
mod progress;
mod target;
mod worker;

use std::process::ExitCode;

use clap::Parser;

use error::Error;
use excerpt::excerpt;

/// GPU matrix multiplication with plug-in tile loaders.
#[derive(Parser)]
#[command(name = "tilefeed", version, after_help = EXAMPLE)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLE: &str = "Example:
  tilefeed run --shape 1024x1024x1024 --dtype bf16 --verify

Exit status: 0; 1 for a failed verification or check; 2 for bad usage or input, or no valid plan.";

/// Runs the command that the process's arguments name, with every linked strategy and role rule.
pub fn main() -> ExitCode {
    limits::spare_addresses();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if !error.use_stderr() || excerpt(&error.to_string()) == error.to_string() => {
            error.exit()
        }
        // clap quotes an argument whole.
        Err(error) => {
            progress::stderr(error.to_string().trim_end());
            return ExitCode::from(2);
        }
    };
    match cli.command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        Err(error) => {
            progress::stderr(format_args!("error: {error}"));
            error.advice().into_iter().for_each(progress::note);
            error.status()
        }
    }
}
