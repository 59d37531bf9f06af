//! The problems to measure.

mod sheet;
mod size;
mod suite;

use serde::{Deserialize, Serialize};
use tilefeed::{DType, Geometry, Layout, Matmul, Shape};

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
}

impl Case {
    /// A case that is named after its shape.
    pub fn new(shape: Shape, layout: Layout) -> Self {
        Self {
            name: shape.to_string(),
            shape,
            layout,
            dtype: None,
        }
    }

    /// The product, in the case's own type or else in `dtype`.
    pub fn matmul(&self, dtype: DType) -> Matmul<Geometry> {
        self.shape.matmul(self.layout, self.dtype.unwrap_or(dtype))
    }
}
