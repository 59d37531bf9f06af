//! PTX's barriers and fences.

use super::Instruction;
use crate::{
    lower::{Lowering, Result},
    program::{BarrierOp, Op, SyncOp},
    scalar::Scalar,
};

impl Lowering<'_> {
    pub(super) fn ptx_mbarrier(&mut self, instruction: &mut Instruction) -> Result {
        let remote = instruction.take("shared::cluster");
        let parity = instruction.take("parity");
        let needs_sm90 = |part: &&str| matches!(*part, "expect_tx" | "try_wait" | "cluster");
        if remote || instruction.parts.iter().any(needs_sm90) {
            self.require(90)?;
        }
        instruction.ignore(&[
            "shared",
            "shared::cta",
            "release",
            "acquire",
            "cta",
            "cluster",
        ]);
        let [_, operation @ .., "b64"] = &instruction.parts[..] else {
            return Err(self.unknown());
        };
        let operands = instruction.operands;
        let position = usize::from(!matches!(operation, ["init" | "inval" | "expect_tx", ..]));
        let address = operands.get(position).ok_or_else(|| self.unknown())?;
        let (barrier, one) = (self.shared_operand(address)?, self.b.constant(1));
        if !remote {
            self.b
                .emit(Op::Barrier(BarrierOp::AssertLocal), &[], &[barrier]);
        }
        match (operation, operands) {
            (["init"], [_, count]) => {
                let count = self.read_word(count)?;
                self.barrier_op(BarrierOp::Init, &[barrier, count]);
            }
            (["inval"], [_]) => drop(self.barrier_op(BarrierOp::Invalidate, &[barrier])),
            (["expect_tx"] | ["expect_tx", "relaxed"], [_, bytes]) => {
                let bytes = self.read_word(bytes)?;
                self.barrier_op(BarrierOp::Expect, &[barrier, bytes]);
            }
            (["arrive"], [token, _] | [token, _, _]) | (["arrive", "expect_tx"], [token, _, _]) => {
                let mut count = one;
                if let Some(last) = operands.get(2) {
                    self.require(90)?;
                    count = self.read_word(last)?;
                }
                if operation.len() == 2 {
                    self.barrier_op(BarrierOp::Expect, &[barrier, count]);
                    count = one;
                }
                let phase = self.barrier_op(BarrierOp::Arrive, &[barrier, count]);
                self.write(token, &phase)?;
            }
            (["test_wait"], [passed, _, phase])
            | (["try_wait"], [passed, _, phase] | [passed, _, phase, _]) => {
                if remote {
                    return Err(self.illegal("a barrier can be waited on only by its own cube"));
                }
                let phase = self.read_exactly(phase, Scalar::U32, if parity { 1 } else { 2 })?;
                let op = if instruction.spins {
                    BarrierOp::Wait
                } else {
                    BarrierOp::Test
                };
                let result = self.barrier_op(op, &[barrier, phase[0]]);
                self.write(passed, &[result.first().copied().unwrap_or(one)])?;
            }
            _ => return Err(self.unknown()),
        }
        Ok(())
    }

    pub(super) fn ptx_sync(&mut self, instruction: &mut Instruction) -> Result {
        instruction.ignore(&["aligned", "cta"]);
        let op = match (&instruction.parts[..], instruction.operands) {
            (["bar", "warp", "sync"], [_]) => {
                self.b.emit(Op::Sync(SyncOp::Plane), &[], &[]);
                return Ok(());
            }
            (["bar" | "barrier", how @ ("sync" | "arrive")], [id, units @ ..]) => {
                let units = match units {
                    [] if *how == "sync" => self.b.constant(0),
                    [units] => self.read_word(units)?,
                    _ => return Err(self.unknown()),
                };
                let id = self.read_word(id)?;
                self.b.emit(Op::Sync(SyncOp::Arrive), &[], &[id, units]);
                if *how == "sync" {
                    self.b.emit(Op::Sync(SyncOp::Wait), &[], &[]);
                }
                return Ok(());
            }
            (["fence", "proxy", "async"] | ["fence", "proxy", "async", "shared::cta"], []) => {
                SyncOp::ProxyFence
            }
            (["fence", "mbarrier_init", "release", "cluster"], []) => SyncOp::BarrierInitFence,
            (["barrier", "cluster", "arrive", order @ ..], [])
                if matches!(order, [] | ["release" | "relaxed"]) =>
            {
                SyncOp::ClusterArrive {
                    relaxed: order == ["relaxed"],
                }
            }
            (["barrier", "cluster", "wait"] | ["barrier", "cluster", "wait", "acquire"], []) => {
                SyncOp::ClusterWait
            }
            (["setmaxnreg", way @ ("inc" | "dec"), "sync", "u32"], [count]) => {
                let count = self.immediate(count)?;
                if !(24..=256).contains(&count) || !count.is_multiple_of(8) {
                    return Err(self.illegal("the count must be a multiple of 8 from 24 to 256"));
                }
                SyncOp::SetRegisters {
                    count: count as u16,
                    increase: *way == "inc",
                }
            }
            _ => return Err(self.unknown()),
        };
        self.require(90)?;
        self.b.emit(Op::Sync(op), &[], &[]);
        Ok(())
    }
}
