//! Operations across the lanes of a plane.

use cubecl_ir::{Builtin, dialect::plane::BroadcastOp};

use super::{Lowering, Node, Result, memory::combiner};
use crate::{
    lanes::{Reg, lanes},
    program::{Op, Prefix},
    scalar::Scalar,
};

impl Lowering<'_> {
    pub(super) fn plane(&mut self, node: &Node) -> Result<Vec<Reg>> {
        // These two are in the plane dialect, but are a cube sync and a load on every device.
        if node.name.ends_with("uniform_load") {
            self.sync_cube();
            return match node.name {
                "uniform_load" => self.load(node.operands[0]),
                _ => self.atomic(node),
            };
        }
        self.require(80)?;
        let lane = self.position(Builtin::UnitPosPlane, Scalar::U32)[0];
        let source = match node.name {
            "elect" => return Ok(vec![self.elect()]),
            "ballot" => {
                let (condition, zero) = (self.word(node, 0)?, self.b.constant(0));
                return Ok(vec![
                    self.b.produce(Op::Ballot, 1, &[condition])[0],
                    zero,
                    zero,
                    zero,
                ]);
            }
            "broadcast" => {
                let lane = self.view::<BroadcastOp>(node).lane(self.ctx).0;
                self.b.constant(lane as u32)
            }
            "shuffle" => self.word(node, 1)?,
            "shuffle_xor" => self.lane_across(self.word(node, 1)?),
            "shuffle_up" | "shuffle_down" => {
                // A lane whose source would be outside the plane keeps its own value.
                let function = match node.name {
                    "shuffle_up" => {
                        lanes!(|lane: u32, by: u32| -> u32 { lane.checked_sub(by).unwrap_or(lane) })
                    }
                    _ => lanes!(|lane: u32, by: u32| -> u32 {
                        if lane.saturating_add(by) < 32 {
                            lane + by
                        } else {
                            lane
                        }
                    }),
                };
                self.b.word(function, &[lane, self.word(node, 1)?])
            }
            _ => return self.reduce(node),
        };
        let cells = self.arg(node, 0)?.into_iter();
        Ok(cells
            .flat_map(|cell| self.b.produce(Op::Shuffle, 1, &[cell, source]))
            .collect())
    }

    /// The lane whose index differs in the bits of `distance`.
    pub(super) fn lane_across(&mut self, distance: Reg) -> Reg {
        let lane = self.position(Builtin::UnitPosPlane, Scalar::U32)[0];
        let across = lanes!(|lane: u32, by: u32| -> u32 { lane ^ by });
        self.b.word(across, &[lane, distance])
    }

    pub(super) fn active_mask(&mut self) -> Reg {
        let yes = self.b.constant(1);
        self.b.produce(Op::Ballot, 1, &[yes])[0]
    }

    /// True in the lowest active lane.
    pub(super) fn elect(&mut self) -> Reg {
        let lane = self.position(Builtin::UnitPosPlane, Scalar::U32)[0];
        let active = self.active_mask();
        let lowest = lanes!(|active: u32, lane: u32| -> bool { active.trailing_zeros() == lane });
        self.b.word(lowest, &[active, lane])
    }

    fn reduce(&mut self, node: &Node) -> Result<Vec<Reg>> {
        let prefix = match node.name.split('_').next() {
            Some("inclusive") => Prefix::Inclusive,
            Some("exclusive") => Prefix::Exclusive,
            _ => Prefix::All,
        };
        let scalar = self.result_shape(node)?.scalar;
        let op = Op::Reduce(
            scalar,
            combiner(node.name).ok_or_else(|| self.unknown())?,
            prefix,
        );
        let cells = self.arg(node, 0)?;
        let elements = cells.chunks(scalar.cells());
        Ok(elements
            .flat_map(|element| self.b.produce(op, element.len(), element))
            .collect())
    }
}
