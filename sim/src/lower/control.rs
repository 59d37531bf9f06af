//! Branches and loops.

use cubecl_ir::dialect::{
    OperationPtrExt,
    branch::{IfOp, RangeLoopOp, SwitchOp, WhileOp},
};
use pliron::{basic_block::BasicBlock, context::Ptr, linked_list::ContainsLinkedList};

use super::{Lowering, Node, Result};
use crate::{lanes::Reg, program::Op, scalar::Scalar};

impl Lowering<'_> {
    pub(super) fn control(&mut self, node: &Node) -> Result {
        let ctx = self.ctx;
        match node.name {
            "yield" | "condition" => {}
            "return" => {
                self.b.flush();
                self.b.emit(Op::Return, &[], &[]);
            }
            "unreachable" => self.b.emit(Op::Unreachable, &[], &[]),
            "if" => {
                let op: IfOp = self.view(node);
                let arm = (self.word(node, 0)?, op.then_block(ctx));
                self.choose(&[arm], op.else_block(ctx))?;
            }
            "switch" => {
                let op: SwitchOp = self.view(node);
                let (value, shape) = (self.arg(node, 0)?, self.shape(node.operands[0])?);
                let mut arms = Vec::new();
                for (case, block) in op.cases(ctx) {
                    let case = self.literal(&case, shape)?;
                    arms.push((self.compare("i_equal", shape.scalar, &value, &case)?, block));
                }
                self.choose(&arms, op.default_block(ctx))?;
            }
            "while" => {
                let op: WhileOp = self.view(node);
                let before = op.before_block(ctx);
                self.b.begin_loop();
                self.block(before)?;
                let test = before.deref(ctx).get_tail().ok_or_else(|| self.unknown())?;
                let condition = self.cells(test.operand(ctx, 0))?[0];
                self.b.loop_while(condition);
                self.block(op.after_block(ctx))?;
                self.b.end_loop();
            }
            "range_loop" => self.range_loop(node)?,
            _ => return Err(self.unknown()),
        }
        Ok(())
    }

    /// Runs the first arm whose condition holds, or else `otherwise`.
    fn choose(&mut self, arms: &[(Reg, Ptr<BasicBlock>)], otherwise: Ptr<BasicBlock>) -> Result {
        let [(condition, block), rest @ ..] = arms else {
            return self.block(otherwise);
        };
        match self.b.known(*condition) {
            Some(0) => return self.choose(rest, otherwise),
            Some(_) => return self.block(*block),
            None => {}
        }
        let before = self.b.site;
        self.b.begin_if(*condition);
        self.block(*block)?;
        self.b.begin_else();
        // A source line holds until the next one, but not from one arm into the other.
        let after = std::mem::replace(&mut self.b.site, before);
        self.choose(rest, otherwise)?;
        if self.b.site == before {
            self.b.site = after;
        }
        self.b.end_if();
        Ok(())
    }

    fn range_loop(&mut self, node: &Node) -> Result {
        let op: RangeLoopOp = self.view(node);
        let scalar = self.shape(node.operands[0])?.scalar;
        let [start, end, step] = [0, 1, 2].map(|index| {
            let from = self.shape(node.operands[index])?.scalar;
            let cells = self.arg(node, index)?;
            Ok(self.b.cast(&cells, from, scalar))
        });
        let counter = self.b.registers(scalar.cells());
        self.write_variables(&counter, &start?);
        self.b.begin_loop();
        let index: Vec<Reg> = counter.iter().map(|&cell| self.b.read(cell)).collect();
        let less = match scalar {
            Scalar::Signed(_) => "s_less_than",
            _ => "u_less_than",
        };
        let condition = self.compare(less, scalar, &index, &end?)?;
        self.b.loop_while(condition);
        self.values.insert(op.iter_var(self.ctx), index.clone());
        self.block(op.loop_body(self.ctx))?;
        let next = self.b.binary("i_add", scalar, &index, &step?);
        self.write_variables(&counter, &next);
        self.b.end_loop();
        Ok(())
    }

    pub(super) fn write_variables(&mut self, variables: &[Reg], values: &[Reg]) {
        for (&variable, &value) in variables.iter().zip(values) {
            self.b.write(variable, value);
        }
    }

    pub(super) fn compare(&mut self, name: &str, of: Scalar, a: &[Reg], b: &[Reg]) -> Result<Reg> {
        let result = self.b.compute(name, of, Scalar::Bool, &[a, b]);
        Ok(result.ok_or_else(|| self.unknown())?[0])
    }
}
