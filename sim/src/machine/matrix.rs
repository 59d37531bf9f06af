//! The tensor-core instructions of one plane: ldmatrix, stmatrix, mma.sync and wmma.
//!
//! Products are summed in f64 and cut toward zero once for each instruction. That is close to
//! what tensor cores do, and exact whenever they are.

use super::{
    Cluster, Result, Step,
    access::{Direction, Extent},
};
use crate::{
    FaultKind,
    check::{Agent, Stamp},
    lanes::{LANES, Mask, Reg, vectorized},
    program::{ANY_ALLOCATION, Fragment, MatrixOp, Space},
    scalar::Scalar,
};

/// The row and column of a lane's accumulator element `index` among its plane's 16 rows.
#[inline(always)]
pub fn accumulator_position(lane: usize, index: usize) -> (usize, usize) {
    (
        lane / 4 + index / 2 % 2 * 8,
        index / 4 * 8 + lane % 4 * 2 + index % 2,
    )
}

/// `sums += a * b`, all row-major, with `n` a multiple of 8.
#[inline(always)]
pub fn multiply_add(a: &[f64], b: &[f64], sums: &mut [f64], n: usize, k: usize) {
    for (a, sums) in a.chunks_exact(k).zip(sums.chunks_exact_mut(n)) {
        for (a, b) in a.as_chunks::<4>().0.iter().zip(b.chunks_exact(4 * n)) {
            let (b0, b1, b2, b3) = (&b[..n], &b[n..][..n], &b[2 * n..][..n], &b[3 * n..][..n]);
            for (j, sum) in sums[..n].iter_mut().enumerate() {
                *sum += a[0] * b0[j] + a[1] * b1[j] + (a[2] * b2[j] + a[3] * b3[j]);
            }
        }
    }
}

/// A finished sum as the accumulator holds it.
#[inline(always)]
pub fn sum_bits(scalar: Scalar, sum: f64) -> u32 {
    const BEYOND_F32: u64 = (1 << (f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS)) - 1;
    match scalar {
        Scalar::F32 => (f64::from_bits(sum.to_bits() & !BEYOND_F32) as f32).to_bits(),
        _ => scalar.encode(sum) as u32,
    }
}

impl Cluster<'_> {
    pub(super) fn matrix(&mut self, op: MatrixOp, step: Step) -> Result {
        self.require_whole_plane(step, "a matrix instruction")?;
        match op {
            MatrixOp::Load { transposed } => {
                self.move_matrices(step, step.outs, transposed, Direction::Read)?
            }
            MatrixOp::Store { transposed } => {
                self.move_matrices(step, &step.ins[1..], transposed, Direction::Write)?
            }
            MatrixOp::LoadFragment(space, fragment) => {
                self.move_fragment(step, space, fragment, Direction::Read)?
            }
            MatrixOp::StoreFragment(space, fragment) => {
                self.move_fragment(step, space, fragment, Direction::Write)?
            }
            MatrixOp::Mma { a, b, sum } => self.mma(step, [a, b, sum]),
            MatrixOp::MultiplyFragments { shape, types } => {
                self.multiply_fragments(step, shape.map(usize::from), types);
            }
        }
        Ok(())
    }

    /// The stamp of an access that the whole plane makes as one.
    fn plane_stamp(&self, step: Step) -> Stamp {
        Stamp {
            together: true,
            ..self.stamp(step, Agent::Unit)
        }
    }

    /// Lane `8j + r` gives the address of row `r` of matrix `j`, which register `j` holds.
    fn move_matrices(
        &mut self,
        step: Step,
        regs: &[Reg],
        transposed: bool,
        way: Direction,
    ) -> Result {
        let (addresses, stamp) = (self.input(step, 0), self.plane_stamp(step));
        for (matrix, &reg) in regs.iter().enumerate() {
            for row in 0..8 {
                let lane = 8 * matrix + row;
                let bytes = self.shared(
                    step.lanes(1 << lane),
                    (addresses[lane], ANY_ALLOCATION),
                    Extent::natural(16),
                    way,
                )?;
                self.witness(step.cube, &bytes, &stamp, way)?;
                let halves = self.cubes[step.cube].shared[bytes].as_chunks_mut::<2>().0;
                let words = &mut self.planes[step.plane].rows[reg as usize];
                for (column, half) in halves.iter_mut().enumerate() {
                    let (line, place) = if transposed {
                        (column, row)
                    } else {
                        (row, column)
                    };
                    let (word, shift) = (&mut words[4 * line + place / 2], place % 2 * 16);
                    match way {
                        Direction::Read => {
                            *word = *word & !(0xFFFF << shift)
                                | u32::from(u16::from_le_bytes(*half)) << shift;
                        }
                        Direction::Write => *half = ((*word >> shift) as u16).to_le_bytes(),
                    }
                }
            }
        }
        self.count_shared(Mask::MAX >> (LANES - 8 * regs.len()), &addresses, 16);
        Ok(())
    }

    /// m16n8 with 32 bytes of K (PTX ISA 9.7.14.5).
    fn mma(&mut self, step: Step, types: [Scalar; 3]) {
        use Scalar::{Bf16, F16, F32, Tf32};
        vectorized(
            #[inline(always)]
            || match types {
                // Spelt out so that each gets a loop of its own.
                [F16, F16, F32] => self.typed_mma(step, F16, F16, F32),
                [Bf16, Bf16, F32] => self.typed_mma(step, Bf16, Bf16, F32),
                [Tf32, Tf32, F32] => self.typed_mma(step, Tf32, Tf32, F32),
                [a, b, sum] => self.typed_mma(step, a, b, sum),
            },
        );
    }

    #[inline(always)]
    fn typed_mma(&mut self, step: Step, a_type: Scalar, b_type: Scalar, sum_type: Scalar) {
        let (per_word, bits) = (4 / a_type.size(), 8 * a_type.size());
        let k = 8 * per_word;
        let (mut a, mut b, mut sums) = ([0.0; 16 * 32], [0.0; 32 * 8], [0.0; 16 * 8]);
        for reg in 0..6 {
            for (lane, word) in self.input(step, reg).into_iter().enumerate() {
                for part in 0..per_word {
                    let (element, along) =
                        (u64::from(word >> (part * bits)), lane % 4 * per_word + part);
                    match reg {
                        0..4 => {
                            a[(lane / 4 + reg % 2 * 8) * k + reg / 2 * k / 2 + along] =
                                a_type.decode(element)
                        }
                        _ => b[(reg % 2 * k / 2 + along) * 8 + lane / 4] = b_type.decode(element),
                    }
                }
            }
        }
        let place = |lane, index| {
            let (row, column) = accumulator_position(lane, index);
            row * 8 + column
        };
        for index in 0..4 {
            for (lane, word) in self.input(step, 6 + index).into_iter().enumerate() {
                sums[place(lane, index)] = sum_type.decode(word.into());
            }
        }
        multiply_add(&a[..16 * k], &b[..8 * k], &mut sums, 8, k);
        for index in 0..4 {
            for (lane, word) in self.output(step, index).iter_mut().enumerate() {
                *word = sum_bits(sum_type, sums[place(lane, index)]);
            }
        }
    }

    fn multiply_fragments(&mut self, step: Step, [m, n, k]: [usize; 3], types: [Scalar; 3]) {
        let rows = &self.planes[step.plane].rows;
        let mut cells = step.ins.iter().flat_map(|&reg| rows[reg as usize]);
        let [a, b, mut sums] = [(0, m * k), (1, k * n), (2, m * n)].map(|(operand, count)| {
            let bits = cells.by_ref().take(count);
            bits.map(|bits| types[operand].decode(bits.into()))
                .collect::<Vec<_>>()
        });
        multiply_add(&a, &b, &mut sums, n, k);
        for (index, sum) in sums.into_iter().enumerate() {
            self.output(step, index / LANES)[index % LANES] = sum_bits(types[2], sum);
        }
    }

    fn move_fragment(
        &mut self,
        step: Step,
        space: Space,
        fragment: Fragment,
        way: Direction,
    ) -> Result {
        let [low, high, stride] =
            [0, 1, 2].map(|index| self.uniform_input(step, index, "wmma an address or stride"));
        let (low, high, size) = (low?, high?, usize::from(fragment.element_size));
        let pitch = u64::from(stride?) * size as u64;
        let (rows, columns) = (usize::from(fragment.rows), usize::from(fragment.columns));
        let (lines, length) = if fragment.column_major {
            (columns, rows)
        } else {
            (rows, columns)
        };
        let alignment = (length * size).min(16) as u64;
        if !(u64::from(low) | pitch).is_multiple_of(alignment) {
            let past = u64::from(low) % alignment;
            let why = format!(
                "gave wmma lines that start {past} bytes past a multiple of {alignment} and are {pitch} apart; each must start on one"
            );
            self.tolerate(step.plane, self.fail(FaultKind::Misaligned, step, why))?;
        }
        let extent = Extent::aligned((length * size) as u32, 1);
        let cells = if way == Direction::Read {
            step.outs
        } else {
            &step.ins[3..]
        };
        let stamp = self.plane_stamp(step);
        for line in 0..lines {
            let transfer = |registers: &mut [[u32; LANES]], bytes: &mut [u8]| {
                for (along, bytes) in bytes.chunks_mut(size).enumerate() {
                    let index = if fragment.column_major {
                        along * columns + line
                    } else {
                        line * columns + along
                    };
                    let cell = &mut registers[cells[index / LANES] as usize][index % LANES];
                    match way {
                        Direction::Read => {
                            *cell = bytes
                                .iter()
                                .rev()
                                .fold(0, |bits, &byte| bits << 8 | u32::from(byte))
                        }
                        Direction::Write => bytes.copy_from_slice(&cell.to_le_bytes()[..size]),
                    }
                }
            };
            let address =
                (u64::from(high) << 32 | u64::from(low)).wrapping_add(line as u64 * pitch);
            if space == Space::Shared {
                let bytes = self.shared(step, (address as u32, high), extent, way)?;
                self.witness(step.cube, &bytes, &stamp, way)?;
                transfer(
                    &mut self.planes[step.plane].rows,
                    &mut self.cubes[step.cube].shared[bytes],
                );
                continue;
            }
            let (span, mut bytes) = (
                self.global(step, address, extent, way)?,
                vec![0; length * size],
            );
            if way == Direction::Read {
                span.read(|global| bytes.copy_from_slice(global));
            }
            transfer(&mut self.planes[step.plane].rows, &mut bytes);
            if way == Direction::Write {
                span.write(|global| global.copy_from_slice(&bytes));
            }
            self.count_global([(address, extent.size)].into_iter(), way);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accumulator_elements_are_where_the_ptx_manual_draws_them() {
        for ((unit, index), position) in [
            ((0, 2), (8, 0)),
            ((37, 5), (17, 11)),
            ((127, 127), (63, 255)),
        ] {
            let (row, column) = accumulator_position(unit % LANES, index);
            assert_eq!((unit / LANES * 16 + row, column), position);
        }
    }

    #[test]
    fn sums_are_cut_toward_zero() {
        let almost = 1.0 + f64::from(f32::EPSILON) * 0.99;
        assert_eq!(f32::from_bits(sum_bits(Scalar::F32, almost)), 1.0);
        assert_eq!(f32::from_bits(sum_bits(Scalar::F32, -almost)), -1.0);
    }
}
