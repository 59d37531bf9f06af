//! The leader's copies.

use cubecl_cpp::cuda::ptx::tensor_map_address;
use tilefeed_core::prelude::*;
use tilefeed_core::{BatchCoordinate, GlobalVector};

use crate::map::Boxes;

/// An operand as TMA sees it.
#[derive(CubeType, CubeLaunch)]
pub struct MappedOperand {
    map: TensorMap<GlobalVector, Tiled>,
    last_tile: ComptimeOption<LastTile>,
    batch: BatchCoordinate,
}

/// The map for the stored tiles in which K ends, from `start` on. It gives zeros for their padding.
#[derive(CubeType, CubeLaunch)]
pub struct LastTile {
    map: TensorMap<GlobalVector, Tiled>,
    start: u32,
}

/// The boxes of one stage, a task each.
#[derive(CubeType)]
pub struct BoxJob {
    map: u64,
    batch: u32,
    first_row: u32,
    #[cube(comptime)]
    boxes: Boxes,
}

#[cube]
impl LoadingJob for BoxJob {
    type Source = MappedOperand;

    fn new(source: &MappedOperand, cursor: &Cursor, crew: Crew) -> BoxJob {
        let boxes = comptime!(Boxes::of(&cursor.load));
        BoxJob {
            map: tensor_map_address(&source.map),
            batch: source.batch.at(&cursor.batch),
            first_row: crew.rank % cursor.load.multicast * boxes.share,
            boxes,
        }
    }

    fn execute_task(
        &self,
        #[comptime] task: u32,
        source: &MappedOperand,
        cursor: &Cursor,
        stage: &mut Stage,
    ) {
        let load = comptime!(cursor.load);
        let boxes = comptime!(self.boxes);
        let stage_row = self.first_row + task / boxes.panels * boxes.rows;
        let stage_column = task % boxes.panels * load.stage.panel_columns();
        let to = stage.address(stage_row, stage_column);
        let row = cursor.row + stage_row;
        let column = cursor.column + stage_column;

        let form = comptime!(form(&load));
        let receivers = comptime!(receivers(&load));
        // Coordinates go innermost first.
        if load.stored_tile.is_some() {
            let rows = comptime!(load.stored_tile.unwrap_or_default()[0]);
            let columns = comptime!(load.stored_tile.unwrap_or_default()[1]);
            let k = if load.k_major { column } else { row };
            #[comptime]
            let map = match &source.last_tile {
                ComptimeOption::Some(last) => {
                    select(k < last.start, self.map, tensor_map_address(&last.map))
                }
                ComptimeOption::None => self.map,
            };
            gpu_asm!(
                "cp.async.bulk.tensor.5d.{form} [{}], [{}, {{{}, {}, {}, {}, {}}}], [{}]{receivers};",
                in(_) to, in(_) map,
                in(_) column % columns, in(_) row % rows, in(_) column / columns, in(_) row / rows, in(_) self.batch,
                in(_) stage.barrier()
            );
        } else {
            gpu_asm!(
                "cp.async.bulk.tensor.3d.{form} [{}], [{}, {{{}, {}, {}}}], [{}]{receivers};",
                in(_) to, in(_) self.map, in(_) column, in(_) row, in(_) self.batch, in(_) stage.barrier()
            );
        }
    }
}

fn form(load: &Load) -> String {
    let multicast = if load.multicast > 1 {
        ".multicast::cluster"
    } else {
        ""
    };
    format!("shared::cluster.global.mbarrier::complete_tx::bytes{multicast}")
}

/// A multicast's last operand: the mask of the cubes that get the box, and its bytes on their barrier.
fn receivers(load: &Load) -> String {
    if load.multicast > 1 {
        format!(", {}", (1u32 << load.multicast) - 1)
    } else {
        String::new()
    }
}
