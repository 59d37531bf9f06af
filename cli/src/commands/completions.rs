//! `tilefeed completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::output::outln;
use crate::{Cli, Error};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:
  tilefeed completions bash > ~/.local/share/bash-completion/completions/tilefeed")]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: Args) -> Result<(), Error> {
    // Into memory first, as the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "tilefeed", &mut script);
    outln!("{}", String::from_utf8_lossy(&script).trim_end())
}
