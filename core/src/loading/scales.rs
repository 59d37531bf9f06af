//! The stream that brings each step's scales to the engine, whichever strategy loads the operand.

use cubecl::prelude::*;

use super::{
    Binding, Crew, Cursor, Load, LoadingJob, LoadingJobExpand, PartialLoadingStrategy, Signal,
    Tasks,
};
use crate::dtype::DType;
use crate::format::Storage;
use crate::gcd::gcd;
use crate::memory::scalars::{ScaleTensor, ScaleTensorLaunch};
use crate::problem::Scales;
use crate::ptx::cp_async;
use crate::side::Side;
use crate::stage::{Stage, StageLayout, Swizzle};
use crate::tile::Tile;

/// One operand's scales for a step: a stage of one row, with an entry for each group of the tile's
/// rows (of A) or columns (of B). They are a few hundred bytes of any strides, so one plane copies
/// them singly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ScaleStream {
    /// Rows or columns that are sure to share a scale, wherever the tile lies.
    pub group: u32,
    pub entries: u32,
    /// The depth of a step.
    depth: u32,
}

impl ScaleStream {
    pub fn new(scales: &Scales, side: Side, tile: Tile) -> Self {
        let group = gcd(tile.outer(side), scales.block[side as usize]);
        Self {
            group,
            entries: tile.outer(side) / group,
            depth: tile.k,
        }
    }

    pub fn load(self, side: Side) -> Load {
        let stage = StageLayout {
            dtype: DType::F32,
            rows: 1,
            columns: self.entries.next_multiple_of(4),
            swizzle: Swizzle::None,
            width: 4,
        };
        Load {
            side,
            stage,
            k_major: false,
            dtype: DType::F32,
            storage: Storage::Native,
            tf32: false,
            alignment: 4,
            width: 1,
            stored_tile: None,
            check_rows: false,
            check_columns: true,
            multicast: 1,
        }
    }
}

impl PartialLoadingStrategy for ScaleStream {
    const NAME: &'static str = "scales";
    const SIGNAL: Signal = Signal::Copies;
    type Job = ScaleJob;

    fn tasks(&self, _: &Load) -> Tasks {
        Tasks::Shared(self.entries)
    }

    fn bind(&self, binding: Binding<'_>) -> ScaleSourceLaunch {
        let scales = binding
            .operand
            .scales
            .as_ref()
            .expect("it is bound for them");
        ScaleSourceLaunch::new(ScaleTensorLaunch::bind(scales, binding.memory), *self)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct ScaleSource {
    /// With K down the columns.
    scales: ScaleTensor,
    #[cube(comptime)]
    stream: ScaleStream,
}

#[derive(CubeType)]
pub struct ScaleJob {
    crew: Crew,
}

#[cube]
impl LoadingJob for ScaleJob {
    type Source = ScaleSource;

    fn new(_source: &ScaleSource, _cursor: &Cursor, crew: Crew) -> ScaleJob {
        ScaleJob { crew }
    }

    fn execute_task(
        &self,
        #[comptime] task: u32,
        source: &ScaleSource,
        cursor: &Cursor,
        stage: &mut Stage,
    ) {
        let stream = comptime!(source.stream);
        let entry = task * self.crew.units + self.crew.unit;
        // Sums beyond the edge are not written, so any scale will do for them.
        let line = (cursor.column + entry * stream.group).min(cursor.columns - 1);
        let from = source
            .scales
            .address(&cursor.batch, cursor.row * stream.depth, line);
        cp_async::copy::<f32>(stage.address(0u32, entry), from, 4u32, 4u32);
    }
}
