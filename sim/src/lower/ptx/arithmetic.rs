//! The PTX that only moves and computes values.

use super::{Instruction, parse::Operand, scalar_named};
use crate::{
    lanes::{Reg, lanes},
    lower::{Lowering, Result},
    program::{Op, RANK_SHIFT, SyncOp},
    scalar::{Scalar, fma_toward_zero},
};

/// CubeCL's name for a PTX operation on `scalar`.
fn cubecl_name(operation: &[&str], scalar: Scalar) -> Option<String> {
    let (any_sign, by_sign) = match scalar {
        _ if scalar.is_float() => ("f", "f"),
        Scalar::Signed(_) => ("i", "s"),
        _ => ("i", "u"),
    };
    Some(match *operation {
        [name @ ("and" | "or" | "xor" | "shl" | "shr")] => name.into(),
        [name @ ("add" | "sub")] | [name @ "mul", "lo"] => format!("{any_sign}_{name}"),
        [name @ ("min" | "max")] => format!("{by_sign}_{name}"),
        ["setp", "eq"] => format!("{any_sign}_equal"),
        ["setp", "ne"] if !scalar.is_float() => "i_not_equal".into(),
        ["setp", "lt"] => format!("{by_sign}_less_than"),
        ["setp", "le"] => format!("{by_sign}_less_than_or_equal"),
        ["setp", "gt"] => format!("{by_sign}_greater_than"),
        ["setp", "ge"] => format!("{by_sign}_greater_than_or_equal"),
        _ => return None,
    })
}

impl Lowering<'_> {
    pub(super) fn ptx_arithmetic(&mut self, instruction: &Instruction) -> Result {
        let (parts, operands) = (&instruction.parts[..], instruction.operands);
        if let (["elect", "sync"], [Operand::Vector(results), members]) = (parts, operands) {
            self.require(90)?;
            let members = self.read_word(members)?;
            self.b.emit(Op::Sync(SyncOp::AssertActive), &[], &[members]);
            let elected = self.elect();
            return match &results[..] {
                [Operand::Name("_"), predicate] => self.write(predicate, &[elected]),
                _ => Err(self.unknown()),
            };
        }
        let ([operation @ .., ty], [result, inputs @ ..]) = (parts, operands) else {
            return Err(self.unknown());
        };
        let scalar = scalar_named(ty).ok_or_else(|| self.unknown())?;
        let value = match (operation, inputs) {
            (["mov"], [source]) => return self.ptx_move(result, source, scalar),
            (["activemask"], []) => vec![self.active_mask()],
            (["shfl", "sync", "bfly"], [source, distance, clamp, members])
                if self.immediate(clamp)? == 0x1f =>
            {
                let members = self.read_word(members)?;
                self.b.emit(Op::Sync(SyncOp::AssertActive), &[], &[members]);
                let distance = self.read_word(distance)?;
                let from = self.lane_across(distance);
                let source = self.element(source, scalar)?[0];
                self.b.produce(Op::Shuffle, 1, &[source, from])
            }
            (["selp"], [yes, no, condition]) => {
                let (yes, no) = (self.element(yes, scalar)?, self.element(no, scalar)?);
                let condition = self.read_word(condition)?;
                let cells = yes.into_iter().zip(no);
                cells
                    .map(|(yes, no)| self.b.select(condition, yes, no))
                    .collect()
            }
            (["cvt", "rna", "tf32"], [source]) if scalar == Scalar::F32 => {
                let source = self.element(source, scalar)?;
                self.b.cast(&source, scalar, Scalar::Tf32)
            }
            (["fma", "rz"], [a, b, c]) if scalar == Scalar::F32 => {
                let ins = [a, b, c].map(|input| self.element(input, scalar));
                let ins = ins.into_iter().collect::<Result<Vec<_>>>()?.concat();
                let function = lanes!(|a: f32, b: f32, c: f32| -> f32 { fma_toward_zero(a, b, c) });
                self.b.apply(function, &ins)
            }
            (["cvt", "rn", to @ ("f16x2" | "bf16x2")], [high, low]) if scalar == Scalar::F32 => {
                let to = if *to == "f16x2" {
                    Scalar::F16
                } else {
                    Scalar::Bf16
                };
                let pair = [self.element(low, scalar)?, self.element(high, scalar)?].concat();
                let halves = self.cast_all(&pair, scalar, to);
                self.b.repack(&halves, 2, 4)
            }
            (
                ["cvt", "rn", to @ ("f16" | "bf16" | "f32")] | ["cvt", to @ ("u32" | "u64")],
                [source],
            ) if scalar.is_float() == (operation.len() == 3) => {
                let to = scalar_named(to).ok_or_else(|| self.unknown())?;
                let source = self.element(source, scalar)?;
                self.b.cast(&source, scalar, to)
            }
            (["cvta", "to", "global"], [pointer]) => self.element(pointer, scalar)?,
            (["cvta", "to", "shared"], [pointer]) => {
                let address = self.element(pointer, scalar)?[0];
                self.b.cast(&[address], Scalar::U32, scalar)
            }
            (["mapa", "shared::cluster"], [address, rank]) if scalar == Scalar::U32 => {
                self.require(90)?;
                let ins = [self.read_word(address)?, self.read_word(rank)?];
                let function = lanes!(|address: u32, rank: u32| -> u32 {
                    address % (1 << RANK_SHIFT) + ((rank.min(126) + 1) << RANK_SHIFT)
                });
                self.b.apply(function, &ins)
            }
            (_, [a, b]) => {
                let name = cubecl_name(operation, scalar).ok_or_else(|| self.unknown())?;
                let by = if name.starts_with("sh") {
                    Scalar::U32
                } else {
                    scalar
                };
                let (a, b) = (self.element(a, scalar)?, self.element(b, by)?);
                let b = self.b.cast(&b, by, scalar);
                let output = if operation[0] == "setp" {
                    Scalar::Bool
                } else {
                    scalar
                };
                let value = self.b.compute(&name, scalar, output, &[&a, &b]);
                value.ok_or_else(|| self.unknown())?
            }
            _ => return Err(self.unknown()),
        };
        self.write(result, &value)
    }

    fn element(&mut self, operand: &Operand, scalar: Scalar) -> Result<Vec<Reg>> {
        self.read_exactly(operand, scalar, scalar.cells())
    }

    /// `mov`, which also packs a vector into a register and unpacks it.
    fn ptx_move(&mut self, result: &Operand, source: &Operand, scalar: Scalar) -> Result {
        let value = self.read(source, scalar)?;
        let parts = self.variables(result)?.len();
        let [from, to] = [value.len(), parts].map(|cells| scalar.size() / cells);
        if ![from, to].iter().all(|size| matches!(size, 1 | 2 | 4)) {
            return Err(self.illegal("an operand has the wrong width"));
        }
        let value = self.b.repack(&value, from, to);
        self.write(result, &value)
    }
}
