//! A dense problem given by its shape: `SHAPE [--layout L]`, and its format.

use tilefeed::{Layout, Problem, Shape};

use super::FormatArgs;
use crate::Error;

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct ProblemArgs {
    /// MxNxK or BxMxNxK: A is M by K, and B is K by N
    pub shape: Shape,
    #[command(flatten)]
    pub format: FormatArgs,
    /// rr, rc, cr or cc, for A then B being row- or column-major
    #[arg(long, default_value_t)]
    pub layout: Layout,
}

impl ProblemArgs {
    pub fn problem(&self) -> Result<Problem, Error> {
        let matmul = self.format.format()?.matmul(self.shape, self.layout);
        Ok(matmul.problem()?)
    }
}
