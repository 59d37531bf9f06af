//! The `tilefeed` binary.

fn main() -> std::process::ExitCode {
    tilefeed_cli::main()
}
