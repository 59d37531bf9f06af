//! PTX's tensor-core instructions.

use super::{Instruction, parse::Operand, scalar_named};
use crate::{
    lower::{Lowering, Result},
    program::{MatrixOp, Op, WgmmaForm, WgmmaOp},
    scalar::Scalar,
};

/// The extents in a shape such as `m64n256k16`.
fn extents(shape: &str) -> Option<[usize; 3]> {
    let (m, rest) = shape.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}

impl Lowering<'_> {
    pub(super) fn ptx_matrix(&mut self, instruction: &mut Instruction) -> Result {
        if !(instruction.take("sync") && instruction.take("aligned")) {
            return Err(self.illegal("it needs `.sync.aligned`"));
        }
        if matches!(instruction.parts[0], "wgmma" | "stmatrix") {
            self.require(90)?;
        }
        let transposed = instruction.take("trans");
        instruction.ignore(&["shared", "shared::cta"]);
        let matrices = |count: &str| usize::from(count.as_bytes()[1] - b'0');
        match (&instruction.parts[..], instruction.operands) {
            (["ldmatrix", "m8n8", count @ ("x1" | "x2" | "x4"), "b16"], [result, address]) => {
                let address = self.shared_operand(address)?;
                let op = Op::Matrix(MatrixOp::Load { transposed });
                let words = self.b.produce(op, matrices(count), &[address]);
                self.write(result, &words)?;
            }
            (["stmatrix", "m8n8", count @ ("x1" | "x2" | "x4"), "b16"], [address, words]) => {
                let mut ins = vec![self.shared_operand(address)?];
                ins.extend(self.read_exactly(words, Scalar::U32, matrices(count))?);
                self.b
                    .emit(Op::Matrix(MatrixOp::Store { transposed }), &[], &ins);
            }
            (["mma", shape, "row", "col", d, a, b, c], [result, inputs @ ..])
                if inputs.len() == 3 =>
            {
                let known = match *shape {
                    "m16n8k16" => *d == "f32" && a == b && matches!(*a, "f16" | "bf16"),
                    "m16n8k8" => *d == "f32" && a == b && *a == "tf32",
                    "m16n8k32" => {
                        *d == "s32" && [a, b].iter().all(|ty| matches!(**ty, "s8" | "u8"))
                    }
                    _ => false,
                };
                let (true, [Some(a), Some(b), Some(sum)]) =
                    (known && c == d, [a, b, d].map(|ty| scalar_named(ty)))
                else {
                    return Err(self.unknown());
                };
                let mut ins = Vec::new();
                for (input, words) in inputs.iter().zip([4, 2, 4]) {
                    ins.extend(self.read_exactly(input, sum, words)?);
                }
                let words = self
                    .b
                    .produce(Op::Matrix(MatrixOp::Mma { a, b, sum }), 4, &ins);
                self.write(result, &words)?;
            }
            (["wgmma", "fence"], []) => self.b.emit(Op::Wgmma(WgmmaOp::Fence), &[], &[]),
            (["wgmma", "commit_group"], []) => self.b.emit(Op::Wgmma(WgmmaOp::Commit), &[], &[]),
            (["wgmma", "wait_group"], [pending]) => {
                let op = WgmmaOp::Wait(self.immediate(pending)?);
                self.b.emit(Op::Wgmma(op), &[], &[]);
            }
            (
                [
                    "wgmma",
                    "mma_async",
                    shape,
                    "f32",
                    a @ ("f16" | "bf16" | "tf32"),
                    b,
                ],
                operands,
            ) if a == b => {
                let (Some(extents), Some(input)) = (extents(shape), scalar_named(a)) else {
                    return Err(self.unknown());
                };
                self.ptx_wgmma(extents, input, operands)?;
            }
            _ => return Err(self.unknown()),
        }
        Ok(())
    }

    fn ptx_wgmma(&mut self, [m, n, k]: [usize; 3], input: Scalar, operands: &[Operand]) -> Result {
        if m != 64 || k * input.size() != 32 || !(8..=256).contains(&n) || !n.is_multiple_of(8) {
            return Err(self.illegal("M must be 64, N a multiple of 8 up to 256, and K 32 bytes"));
        }
        let [sums, a, b, keep, tail @ ..] = operands else {
            return Err(self.illegal("it has too few operands"));
        };
        let accumulator = self.variables(sums)?;
        let mut ins = self.read(a, Scalar::U64)?;
        let named = |&reg: &u32| self.b.registers[reg as usize].named;
        if ins.len() == 4 || !accumulator.iter().all(named) {
            // A in registers, or sums in registers that do not outlive the statement.
            return Err(self.unknown());
        }
        ins.extend(self.read(b, Scalar::U64)?);
        ins.push(self.read_word(keep)?);
        if accumulator.len() != n / 2 || ins.len() != 5 {
            return Err(self.illegal("it needs N/2 accumulator registers and 64-bit descriptors"));
        }
        let tail = tail
            .iter()
            .map(|literal| Ok(self.immediate(literal)? as i32));
        let (scale, transposed) = match (&tail.collect::<Result<Vec<_>>>()?[..], input) {
            ([a @ (1 | -1), b @ (1 | -1)], Scalar::Tf32) => (a * b, [false; 2]),
            (
                [a @ (1 | -1), b @ (1 | -1), ta @ (0 | 1), tb @ (0 | 1)],
                Scalar::F16 | Scalar::Bf16,
            ) => (a * b, [*ta == 1, *tb == 1]),
            _ => {
                let why = "it must end with two scales of 1 or -1 and, except for tf32, two majors";
                return Err(self.illegal(why));
            }
        };
        let form = WgmmaForm {
            input,
            negate: scale < 0,
            transposed,
        };
        self.b
            .emit_in_place(Op::Wgmma(WgmmaOp::Multiply(form)), &accumulator, &ins);
        Ok(())
    }
}
