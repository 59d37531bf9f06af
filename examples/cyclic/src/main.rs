//! The whole `tilefeed` command line, with this crate's plug-ins in it.

use cyclic as _;

fn main() -> std::process::ExitCode {
    tilefeed_cli::main()
}
