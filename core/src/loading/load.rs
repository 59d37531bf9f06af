//! What a strategy is asked to do, as far as it is known at compile time.

use std::fmt;

use crate::{DType, Device, Engine, Operand, Plan, Problem, StageLayout, Swizzle};

/// One of the two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The left one, `[M, K]`.
    A,
    /// The right one, `[K, N]`.
    B,
}

impl Side {
    /// A, then B.
    pub const BOTH: [Self; 2] = [Self::A, Self::B];
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The loading of one operand's stages. Problems with equal loads share a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Load {
    /// Which operand it is.
    pub side: Side,
    /// The stage to fill.
    pub stage: StageLayout,
    /// Whether K runs along the stage's rows. Otherwise M or N does.
    pub k_major: bool,
    /// The operand's type in global memory, which may not be the stage's.
    pub dtype: DType,
    /// Whether the engine will truncate the stage to TF32, so that a loader may round it first.
    pub tf32: bool,
    /// The largest power of two, up to 16, that divides the address of every row.
    pub alignment: u32,
    /// Elements in a [`GlobalVector`](crate::GlobalVector), which never straddles the edge.
    pub width: u32,
    /// The rows and columns of the tiles that the operand is stored in, if it is.
    pub stored_tile: Option<[u32; 2]>,
    /// Whether a stage may hang over the last row.
    pub check_rows: bool,
    /// Whether a stage may hang over the last column.
    pub check_columns: bool,
    /// How many cubes of the cluster hold this same stage. If more than one, each loads the share
    /// given by [`Crew::rank`](crate::Crew::rank) and sends it to all.
    pub multicast: u32,
}

impl Load {
    pub(crate) fn new(device: &Device, problem: &Problem, plan: &Plan, operand: &Operand) -> Self {
        let Operand {
            side,
            view,
            k_major,
            ..
        } = operand;
        let (dtype, tile) = (problem.dtype, plan.tile);
        let (extent, ragged) = match side {
            Side::A => (tile.m, !problem.m.is_multiple_of(tile.m * plan.cluster)),
            Side::B => (tile.n, !problem.n.is_multiple_of(tile.n)),
        };
        let (outer, depth) = (
            (extent, ragged),
            (tile.k, !problem.k.is_multiple_of(tile.k)),
        );
        let ((rows, check_rows), (columns, check_columns)) = if *k_major {
            (outer, depth)
        } else {
            (depth, outer)
        };

        // A panel that is no wider than a stored tile can be moved in one piece.
        let stored_tile = view.tiles.map(|tiles| tiles.shape.map(|side| side as u32));
        let runs = [columns, stored_tile.map_or(columns, |[_, columns]| columns)];
        let fits = |swizzle: &Swizzle| {
            *swizzle <= plan.swizzle
                && runs
                    .iter()
                    .all(|run| run.is_multiple_of(swizzle.span() / dtype.size()))
        };
        let swizzle = Swizzle::ALL
            .into_iter()
            .rfind(fits)
            .unwrap_or(Swizzle::None);

        let stage = StageLayout {
            dtype,
            rows,
            columns,
            swizzle,
            width: device.vector_width(dtype),
        };
        Self {
            side: *side,
            stage,
            k_major: *k_major,
            dtype: view.dtype,
            tf32: plan.tf32 && plan.engine == Engine::Wgmma,
            alignment: view.alignment(),
            width: view.vector_width(stage.width.min(device.vector_width(view.dtype))),
            stored_tile,
            check_rows,
            check_columns,
            multicast: if *side == Side::B { plan.cluster } else { 1 },
        }
    }

    /// Whether a stage may hang over the end of M, or of N.
    pub(crate) fn checks_outer(&self) -> bool {
        if self.k_major {
            self.check_rows
        } else {
            self.check_columns
        }
    }

    /// The same load, for an M or N of any size.
    pub(crate) fn checking_outer(mut self) -> Self {
        self.check_rows |= self.k_major;
        self.check_columns |= !self.k_major;
        self
    }

    /// About how many instructions it takes to [read](crate::GlobalTensor::read) one vector of the
    /// stage and [write](crate::Stage::write) it.
    pub fn read_cost(&self) -> f32 {
        let reads = self.stage.width / self.width;
        let conversions = if self.dtype == self.stage.dtype {
            0
        } else {
            2 * self.stage.width
        };
        (4 + 4 * reads + conversions) as f32
    }
}
