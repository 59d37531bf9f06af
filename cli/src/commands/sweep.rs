//! `tilefeed sweep`.

use std::num::NonZeroUsize;

use super::bench::{self, Options};
use crate::Error;

/// Verify and time many plans for each problem, to judge the cost model or fit it
///
/// It takes the model's first few, and its best with each tile, depth, strategy and so on. Each is
/// named for its rank. With no problems named, an NVIDIA card gets the suite `varied`.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tilefeed sweep --device cuda --csv h100.csv
  tilefeed sweep --shape 16x4096x4096 --engine mma --plans 40")]
pub struct Args {
    /// How many plans to time for each problem
    #[arg(long, value_name = "N", default_value = "24")]
    plans: NonZeroUsize,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<(), Error> {
    bench::measure(args.options, |bench| bench.sweeping(args.plans.get()))
}
