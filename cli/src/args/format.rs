//! The types and scales of a problem: `[--dtype T] [--scales S] [--out-dtype T]`.

use tilefeed::{DType, Scaling};
use tilefeed_benches::{Format, NoScales, operand_dtype, output_dtype};

use crate::Error;

/// The type of a problem that has no files to take one from.
pub const DEFAULT_DTYPE: DType = DType::BF16;

// A command whose defaults differ rewords the help with `mut_arg`.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct FormatArgs {
    /// The type of A and B: f64, f32, f16, bf16, e4m3 (or fp8), e5m2 or i8 [default: bf16]
    #[arg(long, value_name = "T", value_parser = |name: &str| operand_dtype(name).map_err(expected))]
    pub dtype: Option<DType>,
    /// The scales of 8-bit operands: tensor, row (A's rows and B's columns) or block (1x128 for A, 128x128 for B) [default: row]
    #[arg(long, value_name = "S")]
    pub scales: Option<Scaling>,
    /// The result's type, any but i8 [default: the operands'; bf16 for fp8, and f32 for i8]
    #[arg(long, value_name = "T", value_parser = |name: &str| output_dtype(name).map_err(expected))]
    pub out_dtype: Option<DType>,
}

impl FormatArgs {
    /// That of a problem which is given by its shape.
    pub fn format(&self) -> Result<Format, Error> {
        let dtype = self.dtype.unwrap_or(DEFAULT_DTYPE);
        self.check_scales(dtype)?;
        Ok(Format::new(dtype, self.scales, self.out_dtype))
    }

    /// Refuses `--scales` for operands of a type that has none.
    pub fn check_scales(&self, dtype: DType) -> Result<(), Error> {
        NoScales::check(dtype, self.scales)
            .map_err(|why| Error::Usage(format!("--scales needs an 8-bit --dtype: {why}")))
    }
}

fn expected(names: String) -> String {
    format!("expected {names}")
}

/// Parses the name of a float of 16 bits or more.
pub fn float_dtype(name: &str) -> Result<DType, &'static str> {
    DType::float_named(name).ok_or("expected f64, f32, f16 or bf16")
}
