//! Operations on whole values: constants, casts, vectors, and arithmetic element by element.

use cubecl_ir::{
    dialect::vector::{CompositeExtractOp, CompositeInsertOp},
    interfaces::TypedExt,
};
use pliron::{builtin::ops::ConstantOp, r#type::Typed};

use super::{Lowering, Node, Result, types::Shape};
use crate::{lanes::Reg, scalar::Scalar};

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, node: &Node) -> Result<Vec<Reg>> {
        let output = self.result_shape(node)?;
        let scalar = self.shape(node.operands[0])?.scalar;
        let input = Shape { scalar, ..output };
        let args = (0..node.operands.len()).map(|index| self.converted(node, index, input));
        let args = args.collect::<Result<Vec<_>>>()?;
        let mut cells = Vec::new();
        for element in 0..output.count {
            let range = element * scalar.cells()..(element + 1) * scalar.cells();
            let args: Vec<&[Reg]> = args.iter().map(|arg| &arg[range.clone()]).collect();
            let result = self.b.compute(node.name, scalar, output.scalar, &args);
            cells.extend(result.ok_or_else(|| self.unknown())?);
        }
        Ok(cells)
    }

    /// An operand cast to the elements of `to`, and repeated if it is a scalar.
    pub(super) fn converted(&mut self, node: &Node, index: usize, to: Shape) -> Result<Vec<Reg>> {
        let (cells, from) = (self.arg(node, index)?, self.shape(node.operands[index])?);
        if from.count != 1 && from.count != to.count {
            return Err(self.illegal("its vectors differ in size"));
        }
        let cells = self.cast_all(&cells, from.scalar, to.scalar);
        Ok(cells.repeat(to.count / from.count))
    }

    pub(super) fn cast_all(&mut self, cells: &[Reg], from: Scalar, to: Scalar) -> Vec<Reg> {
        let elements = cells.chunks(from.cells());
        elements
            .flat_map(|element| self.b.cast(element, from, to))
            .collect()
    }

    pub(super) fn value(&mut self, node: &Node) -> Result<Vec<Reg>> {
        let ctx = self.ctx;
        let shape = self.result_shape(node)?;
        Ok(match node.name {
            "constant" => {
                let value = self.view::<ConstantOp>(node).get_value(ctx);
                self.literal(&*value, shape)?
            }
            "poison" => self.poison(shape),
            "copy" => self.arg(node, 0)?,
            "cast" | "broadcast" => self.converted(node, 0, shape)?,
            "reinterpret_cast" => self.reinterpret(node, shape)?,
            "select" => {
                let (conditions, yes, no) =
                    (self.arg(node, 0)?, self.arg(node, 1)?, self.arg(node, 2)?);
                let condition = |cell: usize| conditions[cell * conditions.len() / yes.len()];
                let select = |cell| self.b.select(condition(cell), yes[cell], no[cell]);
                (0..yes.len()).map(select).collect()
            }
            "construct" => {
                let fields = node.operands.iter().map(|&field| self.cells(field));
                fields.collect::<Result<Vec<_>>>()?.concat()
            }
            "extract" => {
                let index = self.view::<CompositeExtractOp>(node).index(ctx).0;
                let field = self.field(node.operands[0].get_type(ctx), index)?;
                self.arg(node, 0)?[field].to_vec()
            }
            "insert" => {
                let index = self.view::<CompositeInsertOp>(node).index(ctx).0;
                let field = self.field(node.operands[0].get_type(ctx), index)?;
                let mut cells = self.arg(node, 0)?;
                cells.splice(field, self.arg(node, 1)?);
                cells
            }
            "extract_dynamic" => {
                let (vector, index) = (self.arg(node, 0)?, self.word(node, 1)?);
                let mut picked = self.poison(shape);
                for (cell, &value) in vector.iter().enumerate() {
                    let here = self.is(index, cell / shape.cells())?;
                    let slot = &mut picked[cell % shape.cells()];
                    *slot = self.b.select(here, value, *slot);
                }
                picked
            }
            "insert_dynamic" => {
                let (value, index) = (self.arg(node, 1)?, self.word(node, 2)?);
                let mut vector = self.arg(node, 0)?;
                for (cell, slot) in vector.iter_mut().enumerate() {
                    let here = self.is(index, cell / value.len())?;
                    *slot = self.b.select(here, value[cell % value.len()], *slot);
                }
                vector
            }
            "i_sum" | "f_sum" | "s_dot" | "u_dot" | "f_dot" => self.sum(node, shape.scalar)?,
            _ => return Err(self.unknown()),
        })
    }

    /// What unwritten registers hold: a NaN in every float type, so that using one shows.
    pub(super) fn poison(&mut self, shape: Shape) -> Vec<Reg> {
        let bits = match shape.scalar {
            Scalar::Bool => 0,
            scalar => scalar.truncate(0x7FFF_7FFF) as u32,
        };
        vec![self.b.constant(bits); shape.cells()]
    }

    fn is(&mut self, index: Reg, position: usize) -> Result<Reg> {
        let position = self.b.constant(position as u32);
        self.compare("i_equal", Scalar::U32, &[index], &[position])
    }

    fn reinterpret(&mut self, node: &Node, to: Shape) -> Result<Vec<Reg>> {
        let source = node.operands[0];
        let from = self.shape(source)?;
        if from.size() != to.size() {
            return Err(self.illegal("the two types differ in size"));
        }
        if source.is_ptr(self.ctx) {
            let result = node.result.map(|result| result.get_type(self.ctx));
            if !self.device.features.memory_reinterpret && result != Some(source.get_type(self.ctx))
            {
                return Err(self.unsupported());
            }
        }
        let cells = self.arg(node, 0)?;
        Ok(self
            .b
            .repack(&cells, from.scalar.cell_size(), to.scalar.cell_size()))
    }

    /// The sum of a vector's elements, or of the products of two vectors' elements.
    fn sum(&mut self, node: &Node, scalar: Scalar) -> Result<Vec<Reg>> {
        let (add, mul) = match scalar.is_float() {
            true => ("f_add", "f_mul"),
            false => ("i_add", "i_mul"),
        };
        let mut terms = self.arg(node, 0)?;
        if node.operands.len() == 2 {
            let factors = self.arg(node, 1)?;
            let pairs = terms
                .chunks(scalar.cells())
                .zip(factors.chunks(scalar.cells()));
            terms = pairs
                .flat_map(|(a, b)| self.b.binary(mul, scalar, a, b))
                .collect();
        }
        let terms = terms.chunks(scalar.cells()).map(<[Reg]>::to_vec);
        let sum = terms.reduce(|sum, term| self.b.binary(add, scalar, &sum, &term));
        Ok(sum.unwrap_or_default())
    }
}
