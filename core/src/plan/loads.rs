//! What a plan asks of each operand's strategy.

use super::Plan;
use crate::device::Device;
use crate::engine::{Arithmetic, ScaleAt};
use crate::loading::{Load, Operand};
use crate::problem::Problem;
use crate::side::Side;
use crate::stage::{StageLayout, Swizzle};

/// A stage's rows run the way that the operand's memory does, if the engine can read them so.
/// Otherwise the loader has to transpose.
pub fn operand(problem: &Problem, plan: &Plan, arithmetic: &Arithmetic, side: Side) -> Operand {
    let is_k_major = problem.operand(side).is_row_major() == (side == Side::A);
    let k_major = is_k_major || !plan.engine.transposes(arithmetic.inputs[side as usize]);
    let is_scaled = arithmetic.scales[side as usize] == Some(ScaleAt::Load);
    Operand::new(problem, side, k_major, is_scaled)
}

pub fn load(
    device: &Device,
    problem: &Problem,
    plan: &Plan,
    arithmetic: &Arithmetic,
    operand: &Operand,
) -> Load {
    let Operand {
        side,
        view,
        k_major,
        ..
    } = operand;
    let (dtype, tile) = (arithmetic.inputs[*side as usize], plan.tile);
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
    Load {
        side: *side,
        stage,
        k_major: *k_major,
        dtype: view.dtype,
        storage: device.format(view.dtype).storage,
        tf32: plan.tf32 && plan.engine.is_asynchronous(),
        alignment: view.alignment(),
        width: view.vector_width(stage.width.min(device.vector_width(view.dtype))),
        stored_tile,
        check_rows,
        check_columns,
        multicast: if *side == Side::B { plan.cluster } else { 1 },
    }
}
