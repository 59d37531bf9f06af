//! The commands, one to a file. Each has its `Args`, whose doc comment is its help, and a `run`.

mod bench;
mod check;
mod completions;
mod devices;
mod explain;
mod inspect;
mod list;
mod new;
mod pack;
mod run;
mod sweep;
mod tune;

use crate::Error;

#[derive(clap::Subcommand)]
pub enum Command {
    Run(run::Args),
    List(list::Args),
    Devices(devices::Args),
    Explain(explain::Args),
    Inspect(inspect::Args),
    Bench(bench::Args),
    Sweep(sweep::Args),
    Tune(tune::Args),
    Check(check::Args),
    Pack(pack::Args),
    New(new::Args),
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> Result<(), Error> {
        match self {
            Self::Run(args) => run::run(args),
            Self::List(args) => list::run(args),
            Self::Devices(args) => devices::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Sweep(args) => sweep::run(args),
            Self::Tune(args) => tune::run(args),
            Self::Check(args) => check::run(args),
            Self::New(args) => new::run(args),
            Self::Pack(args) => pack::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}
