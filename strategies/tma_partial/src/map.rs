//! The operand as a tensor map, and the stage as boxes of it.

use tilefeed_core::{Decline, Load, MapDim, Operand};

/// The copies that one cube issues for a stage. Each is one panel wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Boxes {
    /// Rows that this cube loads: all, or its share of what the cluster multicasts.
    pub share: u32,
    /// Rows in one box, which never crosses from one stored tile to another.
    pub rows: u32,
    pub panels: u32,
}

impl Boxes {
    pub fn of(load: &Load) -> Self {
        let share = load.stage.rows / load.multicast;
        let rows = load.stored_tile.map_or(share, |[rows, _]| rows.min(share));
        Self {
            share,
            rows,
            panels: load.stage.panels(),
        }
    }

    pub fn count(self) -> u32 {
        self.share / self.rows * self.panels
    }
}

/// `(batch, rows, columns)`, or `(batch, tile rows, tile columns, rows, columns)` if stored in tiles.
///
/// Batches have a dimension of their own so that a ragged stage gets zeros, not the next batch.
pub fn dims(operand: &Operand, load: &Load) -> Vec<MapDim> {
    let view = &operand.view;
    let mut extents = [view.rows as usize, view.columns as usize];
    let mut dims = vec![MapDim::batches(view)];
    if let Some(tiles) = view.tiles {
        let grid = |axis: usize| MapDim {
            extent: extents[axis].div_ceil(tiles.shape[axis]),
            stride: tiles.strides[axis],
            box_extent: 1,
        };
        dims.extend([grid(0), grid(1)]);
        extents = tiles.shape;
    }
    dims.push(MapDim {
        extent: extents[0],
        stride: view.row_stride,
        box_extent: Boxes::of(load).rows,
    });
    dims.push(MapDim {
        extent: extents[1],
        stride: 1,
        box_extent: load.stage.panel_columns(),
    });
    dims
}

/// Where K ends within a stored tile and a stage reaches past that: the first K of that tile, and
/// [`dims`] with the tiles cut short there. Padding may hold anything, and zero times NaN is NaN.
pub fn last_tile(operand: &Operand, load: &Load) -> Option<(u32, Vec<MapDim>)> {
    let (view, axis) = (&operand.view, usize::from(load.k_major));
    let k = [view.rows, view.columns][axis];
    let rest = k % load.stored_tile?[axis];
    (rest > 0 && [load.check_rows, load.check_columns][axis]).then(|| {
        let mut dims = dims(operand, load);
        let rows = dims.len() - 2;
        dims[rows + axis].extent = rest as usize;
        (k - rest, dims)
    })
}

/// Checks that boxes make up the stage, and that the driver will take the map.
pub fn check(operand: &Operand, load: &Load) -> Result<(), Decline> {
    let Boxes { share, rows, .. } = Boxes::of(load);
    // A box has to start where the swizzle's pattern does, every 8 rows.
    if !share.is_multiple_of(8) {
        return Err(operand.decline(format!(
            "stage gives each cube {share} rows; TMA needs a multiple of 8"
        )));
    }
    if let Some([tile_rows, tile_columns]) = load.stored_tile
        && !(rows.is_multiple_of(8) && share.is_multiple_of(rows) && tile_rows.is_multiple_of(rows))
    {
        return Err(operand.decline(format!(
            "stored tiles have {tile_rows} rows of {tile_columns}; TMA needs a multiple of 8 rows that divides {share}, or that {share} divides"
        )));
    }
    // An empty operand is never bound, and its strides mean nothing.
    let is_empty = operand.view.rows == 0
        || operand.view.columns == 0
        || operand.view.batch.iter().any(|&(extent, _)| extent == 0);
    match dims(operand, load)
        .iter()
        .find_map(|dim| dim.fault(&operand.view))
    {
        Some(fault) if !is_empty => Err(operand.decline(fault)),
        _ => Ok(()),
    }
}
