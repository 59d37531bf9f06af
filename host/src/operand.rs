//! A or B as the numbers that it stands for: each element times its scale, which f64 holds exactly.

use tilefeed_core::{Geometry, Matmul, Side};

use crate::HostMatrix;
use crate::matrix::unravel;

/// An operand with its scales.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    side: Side,
    values: &'a HostMatrix,
    scales: Option<&'a HostMatrix>,
    block: [usize; 2],
}

impl<'a> Operand<'a> {
    pub fn new(matmul: &Matmul<&'a HostMatrix>, side: Side) -> Self {
        let (values, scales, block) = match side {
            Side::A => (matmul.a, matmul.scale_a, matmul.block_a),
            Side::B => (matmul.b, matmul.scale_b, matmul.block_b),
        };
        Self {
            side,
            values,
            scales,
            block,
        }
    }

    /// The first `k` elements of a row of A or a column of B, each with its scale.
    pub fn line(self, batch: &[usize], line: usize, k: usize) -> impl Iterator<Item = [f64; 2]> {
        let mut index = [batch, &[line, line]].concat();
        let (along, across) = match self.side {
            Side::A => (1, 0),
            Side::B => (0, 1),
        };
        let mut block = [batch, &[line / self.block[across]; 2]].concat();
        let is_vector = (self.scales).is_some_and(|it| it.geometry().shape.len() == 1);
        let rank = batch.len();
        (0..k).map(move |step| {
            index[rank + along] = step;
            // A vector has one scale for each line, on either side.
            if !is_vector {
                block[rank + along] = step / self.block[along];
            }
            let scale = self.scales.map_or(1.0, |scales| scales.broadcast(&block));
            [self.values.broadcast(&index), scale]
        })
    }
}

/// One operand of a valid product times its scales, as a tensor of `geometry`. That has the operand's
/// shape, with at least the batches of its scales.
pub fn dequantized(matmul: &Matmul<&HostMatrix>, side: Side, geometry: Geometry) -> HostMatrix {
    let by_lines = match side {
        Side::A => geometry,
        Side::B => geometry.transposed(),
    };
    let shape = by_lines.shape.clone();
    let (batches, &[lines, k]) = shape.split_last_chunk().unwrap_or((&[], &[0, 0]));
    let mut elements = (0..).flat_map(|line| {
        let mut batch = vec![0; batches.len()];
        unravel(line / lines, batches, &mut batch);
        Vec::from_iter(Operand::new(matmul, side).line(&batch, line % lines, k))
    });
    let next = || elements.next().map_or(0.0, |[value, scale]| value * scale);
    let filled = HostMatrix::poisoned(by_lines, 0).filled(next);
    match side {
        Side::A => filled,
        Side::B => filled.transposed(),
    }
}
