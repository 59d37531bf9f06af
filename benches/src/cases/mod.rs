//! The problems to measure.

mod format;
mod sheet;
mod size;
mod suite;

use serde::{Deserialize, Serialize};
use tilefeed::{DType, Geometry, Layout, Matmul, Scaling, Shape};

pub use format::{Format, NoScales, operand_dtype, output_dtype};
pub use sheet::{Shapes, ShapesError, read_shapes};
pub use suite::{Suite, UnknownSuite};

/// One dense problem to measure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// What reports call it.
    pub name: String,
    /// Its sizes.
    pub shape: Shape,
    /// How A and B are stored.
    pub layout: Layout,
    /// Its type, if it has one of its own.
    pub dtype: Option<DType>,
    /// The scales of its operands, where they are of 8 bits.
    pub scales: Option<Scaling>,
    /// The type of its output, if that is not the usual one.
    pub out_dtype: Option<DType>,
}

impl Case {
    /// A case that is named after its shape.
    pub fn new(shape: Shape, layout: Layout) -> Self {
        Self {
            name: shape.to_string(),
            shape,
            layout,
            dtype: None,
            scales: None,
            out_dtype: None,
        }
    }

    /// Its format, in its own type or else in `dtype`.
    pub fn format(&self, dtype: DType) -> Format {
        Format::new(self.dtype.unwrap_or(dtype), self.scales, self.out_dtype)
    }

    /// The product in that format.
    pub fn matmul(&self, dtype: DType) -> Matmul<Geometry> {
        self.format(dtype).matmul(self.shape, self.layout)
    }
}
