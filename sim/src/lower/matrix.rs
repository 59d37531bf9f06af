//! CubeCL's matrix operations: wmma fragments, and mma.sync with its loads and stores.

use cubecl_ir::{
    dialect::matrix::{
        ColIndexOp, LdMatrixOp, LoadOp, MmaManualOp, RowIndexOp, StMatrixOp, StoreOp,
    },
    types::{MatrixIdent, MatrixLayout, MatrixShape, matrix::MatrixType},
};
use pliron::value::Value;

use super::{Lowering, Node, Result};
use crate::{
    lanes::{Reg, lanes},
    program::{Fragment, MatrixOp, Op},
    scalar::Scalar,
    tensor_core::{Family, Missing, Product},
};

impl Lowering<'_> {
    pub(super) fn matrix(&mut self, node: &Node) -> Result<Vec<Reg>> {
        self.require(if node.name == "stmatrix" { 90 } else { 80 })?;
        let (ctx, operands) = (self.ctx, &node.operands);
        match node.name {
            "fill" => {
                let shape = self.pointee(operands[0])?;
                let value = self.converted(node, 1, shape)?;
                self.store(operands[0], &value)?;
            }
            "cast" => {
                let (from, to) = (self.pointee(operands[0])?, self.pointee(operands[1])?);
                let cells = self.load(operands[0])?;
                let cells = self.cast_all(&cells, from.scalar, to.scalar);
                self.store(operands[1], &cells)?;
            }
            "load" => {
                let layout = self.view::<LoadOp>(node).layout(ctx).0;
                let fragment = self.fragment(operands[0], layout)?;
                let space = self.space(operands[1])?.ok_or_else(|| self.unknown())?;
                let ins = [self.arg(node, 1)?, vec![self.word(node, 2)?]].concat();
                let count = self.pointee(operands[0])?.cells();
                let op = Op::Matrix(MatrixOp::LoadFragment(space, fragment));
                let cells = self.b.produce(op, count, &ins);
                self.store(operands[0], &cells)?;
            }
            "store" => {
                let layout = self.view::<StoreOp>(node).layout(ctx).0;
                let fragment = self.fragment(operands[0], layout)?;
                let space = self.space(operands[1])?.ok_or_else(|| self.unknown())?;
                let ins = [
                    self.arg(node, 1)?,
                    vec![self.word(node, 2)?],
                    self.load(operands[0])?,
                ];
                let op = Op::Matrix(MatrixOp::StoreFragment(space, fragment));
                self.b.emit(op, &[], &ins.concat());
            }
            "multiply_accumulate" => {
                let MatrixShape { m, n, k } = self.matrix_type(operands[0])?.shape;
                let (mut types, mut ins) = ([Scalar::F32; 3], Vec::new());
                for (scalar, &matrix) in types.iter_mut().zip(operands) {
                    *scalar = self.pointee(matrix)?.scalar;
                    ins.extend(self.load(matrix)?);
                }
                let shape = [m, n, k].map(|extent| extent as u8);
                let count = self.pointee(operands[3])?.cells();
                let product = self.product(Family::Wmma, types)?;
                let op = Op::Matrix(MatrixOp::MultiplyFragments { shape, product });
                let cells = self.b.produce(op, count, &ins);
                self.store(operands[3], &cells)?;
            }
            "ldmatrix" => {
                let op: LdMatrixOp = self.view(node);
                let load = MatrixOp::Load {
                    transposed: op.transpose(ctx).0,
                };
                let address = self.shared_address(node, 0)?;
                let words = self
                    .b
                    .produce(Op::Matrix(load), op.factor(ctx).0, &[address]);
                self.store_words(operands[1], &words)?;
            }
            "stmatrix" => {
                let op: StMatrixOp = self.view(node);
                let store = MatrixOp::Store {
                    transposed: op.transpose(ctx).0,
                };
                let mut ins = vec![self.shared_address(node, 1)?];
                ins.extend(
                    self.words(operands[0])?
                        .1
                        .into_iter()
                        .take(op.factor(ctx).0),
                );
                self.b.emit(Op::Matrix(store), &[], &ins);
            }
            "mma_manual" => {
                let shape = self.view::<MmaManualOp>(node).shape(ctx).0;
                let [a, b, c] = [0, 1, 2].map(|index| self.words(operands[index]));
                let ((a, a_words), (b, b_words), (sum, c_words)) = (a?, b?, c?);
                let product = self.product(Family::Mma, [a, b, sum])?;
                if (shape.m, shape.n, shape.k) != (16, 8, product.depth()) {
                    return Err(self.unknown());
                }
                let ins = [a_words, b_words, c_words].concat();
                let words = self.b.produce(Op::Matrix(MatrixOp::Mma(product)), 4, &ins);
                self.store_words(operands[3], &words)?;
            }
            "row_index" | "col_index" => return self.fragment_position(node),
            _ => return Err(self.unknown()),
        }
        Ok(Vec::new())
    }

    /// What this card computes for an instruction on the types of A, B and the accumulator.
    pub(super) fn product(&self, family: Family, types: [Scalar; 3]) -> Result<Product> {
        let found = Product::find(family, types, self.model.sm().unwrap_or(0));
        found.map_err(|missing| match missing {
            Missing::Everywhere => self.unknown(),
            Missing::OnThisCard => self.unsupported(),
        })
    }

    fn matrix_type(&self, pointer: Value) -> Result<MatrixType> {
        let ty = self.pointer_type(pointer)?.inner.deref(self.ctx);
        ty.downcast_ref().copied().ok_or_else(|| self.unknown())
    }

    fn fragment(&mut self, pointer: Value, layout: MatrixLayout) -> Result<Fragment> {
        let matrix = self.matrix_type(pointer)?;
        let MatrixShape { m, n, k } = matrix.shape;
        let (rows, columns, layout) = match matrix.ident {
            MatrixIdent::A => (m, k, matrix.layout),
            MatrixIdent::B => (k, n, matrix.layout),
            MatrixIdent::Accumulator => (m, n, layout),
        };
        let known = |it: &&cubecl_ir::features::MmaConfig| {
            [it.m, it.n, it.k] == [m, n, k].map(|x| x as u32)
        };
        if !self
            .device
            .features
            .matmul
            .cmma
            .iter()
            .any(|config| known(&config))
        {
            return Err(self.unsupported());
        }
        Ok(Fragment {
            rows: rows as u8,
            columns: columns as u8,
            element_size: self.pointee(pointer)?.scalar.size() as u8,
            column_major: layout == MatrixLayout::ColMajor,
        })
    }

    /// The element type of an array of registers, and its contents packed into 32-bit words.
    fn words(&mut self, array: Value) -> Result<(Scalar, Vec<Reg>)> {
        let (shape, cells) = match self.pointer_type(array) {
            Ok(_) => (self.pointee(array)?, self.load(array)?),
            Err(_) => (self.shape(array)?, self.cells(array)?),
        };
        Ok((
            shape.scalar,
            self.b.repack(&cells, shape.scalar.cell_size(), 4),
        ))
    }

    fn store_words(&mut self, array: Value, words: &[Reg]) -> Result {
        let cell_size = self.pointee(array)?.scalar.cell_size();
        let cells = self.b.repack(words, 4, cell_size);
        self.store(array, &cells)
    }

    /// The row or column of a lane's element `i` in an mma.sync operand (PTX ISA 9.7.14.5).
    fn fragment_position(&mut self, node: &Node) -> Result<Vec<Reg>> {
        let is_row = node.name == "row_index";
        let matrix = match is_row {
            true => self.view::<RowIndexOp>(node).matrix_ty(self.ctx).0,
            false => self.view::<ColIndexOp>(node).matrix_ty(self.ctx).0,
        };
        let matrix = *matrix.deref(self.ctx);
        let per_register = match matrix.ident {
            MatrixIdent::Accumulator => 2,
            _ => 4 / self.shape(matrix.elem_ty)?.size() as u32,
        };
        // In every operand, a lane's group picks a line and its place in the group a run along it.
        let function = match (matrix.ident, is_row) {
            (MatrixIdent::B, false) => lanes!(|lane: u32, _i: u32, _r: u32| -> u32 { lane / 4 }),
            (MatrixIdent::B, true) => lanes!(|lane: u32, i: u32, r: u32| -> u32 {
                (lane % 4 * r + i % r).wrapping_add((i / r).wrapping_mul(4 * r))
            }),
            (_, true) => lanes!(|lane: u32, i: u32, r: u32| -> u32 { lane / 4 + i / r % 2 * 8 }),
            (_, false) => lanes!(|lane: u32, i: u32, r: u32| -> u32 {
                (lane % 4 * r + i % r).wrapping_add((i / r / 2).wrapping_mul(4 * r))
            }),
        };
        let ins = [
            self.word(node, 0)?,
            self.word(node, 1)?,
            self.b.constant(per_register),
        ];
        Ok(self.b.apply(function, &ins))
    }
}
