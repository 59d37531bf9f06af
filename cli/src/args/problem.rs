//! A dense problem given by its shape: `SHAPE [--dtype T] [--layout L]`.

use tilefeed::{DType, Layout, Problem, Shape};

use crate::Error;

/// The type of a problem that has no files to take one from.
pub const DEFAULT_DTYPE: DType = DType::BF16;

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct ProblemArgs {
    /// MxNxK or BxMxNxK: A is M by K, and B is K by N
    pub shape: Shape,
    /// f64, f32, f16 or bf16
    #[arg(long, value_name = "T", default_value_t = DEFAULT_DTYPE, value_parser = float_dtype)]
    pub dtype: DType,
    /// rr, rc, cr or cc, for A then B being row- or column-major
    #[arg(long, default_value_t)]
    pub layout: Layout,
}

impl ProblemArgs {
    pub fn problem(&self) -> Result<Problem, Error> {
        Ok(self.shape.matmul(self.layout, self.dtype).problem()?)
    }
}

/// Parses the name of a type that a product can have.
pub fn float_dtype(name: &str) -> Result<DType, &'static str> {
    DType::float_named(name).ok_or("expected f64, f32, f16 or bf16")
}
