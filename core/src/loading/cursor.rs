//! The place in an operand that a stage is loaded from.

use cubecl::prelude::*;

use super::Load;

/// Where the current step's stage lies in the operand. The pipeline moves it along K.
///
/// Its methods take rows and columns within the stage, and their bounds checks are compiled out
/// along a dimension that the tile divides.
#[derive(CubeType)]
pub struct Cursor {
    /// The operand's row at the stage's first.
    pub row: u32,
    /// The operand's column at the stage's first.
    pub column: u32,
    /// The position in each batch dimension.
    pub batch: Sequence<u32>,
    pub(crate) rows: u32,
    pub(crate) columns: u32,
    /// What is being loaded.
    #[cube(comptime)]
    pub load: Load,
}

#[cube]
impl Cursor {
    /// Whether this place in the stage lies within the operand.
    pub fn contains(&self, row: u32, column: u32) -> bool {
        let load = comptime!(self.load);
        let mut inside = true;
        if load.check_rows {
            inside = self.row + row < self.rows;
        }
        if load.check_columns {
            inside = inside && self.column + column < self.columns;
        }
        inside
    }

    /// How many of the `count` elements from this place on lie within the operand.
    pub fn available(&self, row: u32, column: u32, #[comptime] count: u32) -> u32 {
        let mut available = count.runtime();
        if comptime!(self.load.check_columns) {
            available = available.min(self.columns - (self.column + column));
        }
        select(self.contains(row, column), available, 0)
    }

    /// This cursor, which is at the start of K, moved on by `step` stages.
    pub(crate) fn at_step(&self, step: u32) -> Cursor {
        let load = comptime!(self.load);
        let down = comptime!(if load.k_major { 0 } else { load.stage.rows });
        let across = comptime!(if load.k_major { load.stage.columns } else { 0 });
        Cursor {
            row: self.row + step * down,
            column: self.column + step * across,
            batch: self.batch.clone(),
            rows: self.rows,
            columns: self.columns,
            load,
        }
    }
}
