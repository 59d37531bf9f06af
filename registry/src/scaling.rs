//! The usual ways of scaling two 8-bit operands, as people name them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use tilefeed_core::{DType, Geometry, Matmul, Problem, Side};

use crate::Shape;

/// How many elements of a quantized operand share a scale.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[non_exhaustive]
pub enum Scaling {
    /// All of them.
    Tensor,
    /// A row of A, or a column of B.
    #[default]
    Row,
    /// A block: [`BLOCK_A`](Self::BLOCK_A) or [`BLOCK_B`](Self::BLOCK_B).
    Block,
}

/// Text that is not a [`Scaling`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is no kind of scales; write tensor, row or block")]
pub struct BadScaling(pub String);

impl Scaling {
    /// From the coarsest to the finest.
    pub const ALL: [Self; 3] = [Self::Tensor, Self::Row, Self::Block];
    /// The rows and columns in a block of A.
    pub const BLOCK_A: [usize; 2] = [1, 128];
    /// The rows and columns in a block of B.
    pub const BLOCK_B: [usize; 2] = [128, 128];

    /// What options and files call it.
    pub const fn name(self) -> &'static str {
        ["tensor", "row", "block"][self as usize]
    }

    /// The finer of a problem's two, if it has scales. Any that change along K count as blocks.
    pub fn of(problem: &Problem) -> Option<Self> {
        let of_side = |side| {
            let scales = problem.scales(side)?;
            Some(
                match (
                    scales.depth(side),
                    scales.view.row_stride | scales.view.column_stride,
                ) {
                    (Some(_), _) => Self::Block,
                    (None, 0) => Self::Tensor,
                    (None, _) => Self::Row,
                },
            )
        };
        Side::BOTH.into_iter().filter_map(of_side).max()
    }

    /// Gives both operands of a product of this shape their scales, a set for each batch. A's blocks are
    /// column-major, so that those of one step through K lie together.
    pub(crate) fn applied_to(
        self,
        matmul: Matmul<Geometry>,
        Shape { m, n, k, .. }: Shape,
    ) -> Matmul<Geometry> {
        let batch = matmul.out.shape[..matmul.out.shape.len() - 2].to_vec();
        let scales = |[rows, columns]: [usize; 2], block: [usize; 2]| {
            let blocks = [rows.div_ceil(block[0]), columns.div_ceil(block[1])];
            Geometry::row_major(&[&batch[..], &blocks].concat(), DType::F32)
        };
        let one = || Geometry::row_major(&[1], DType::F32);
        let [rows, depth] = Self::BLOCK_A;
        match self {
            Self::Tensor => matmul.scale_a(one()).scale_b(one()),
            Self::Row => (matmul.scale_a(scales([m, 1], [1, 1]))).scale_b(scales([1, n], [1, 1])),
            Self::Block => matmul
                .block_scale_a(scales([k, m], [depth, rows]).transposed(), Self::BLOCK_A)
                .block_scale_b(scales([k, n], Self::BLOCK_B), Self::BLOCK_B),
        }
    }
}

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Scaling {
    type Err = BadScaling;

    fn from_str(name: &str) -> Result<Self, BadScaling> {
        let found = Self::ALL
            .into_iter()
            .find(|each| each.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| BadScaling(name.into()))
    }
}

impl TryFrom<String> for Scaling {
    type Error = BadScaling;

    fn try_from(name: String) -> Result<Self, BadScaling> {
        name.parse()
    }
}
