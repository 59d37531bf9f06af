//! Files of scales: which way they lie, and what to say when they do not fit.

use std::path::Path;

use tilefeed::{DType, Scaling, Side};

use super::tensor::Tensor;
use crate::files::{self, Fault, StoredTensor};

/// The rows and columns of an operand that `--scales` puts under one scale, unless they broadcast.
pub fn block(side: Side, scaling: Option<Scaling>) -> [usize; 2] {
    match (scaling, side) {
        (Some(Scaling::Block), Side::A) => Scaling::BLOCK_A,
        (Some(Scaling::Block), Side::B) => Scaling::BLOCK_B,
        _ => [1, 1],
    }
}

/// An operand's scales. They lie as the operand's file does, and turn with it.
pub fn open(
    path: &Path,
    operand: &Tensor,
    side: Side,
    block: [usize; 2],
) -> Result<Tensor, files::Error> {
    let file = StoredTensor::open(path)?;
    let transposed = match operand.source() {
        Some((weight, transposed)) => {
            transposed != weight.needs_transposed(&file, turned(block, transposed))?
        }
        None => false,
    };
    // Bytes are the operand itself, or exponents: as factors they would be wrong without a word.
    let element = file.element();
    if element.size() == 1 {
        let wanted = wanted(operand, side, block, transposed);
        return Err(file.error(Fault::ScaleType { element, wanted }));
    }
    Ok(Tensor::file(file, DType::F32, transposed))
}

/// Says of scales which do not fit their operand what their file should hold.
pub fn misfit(
    scales: &Tensor,
    operand: &Tensor,
    side: Side,
    block: [usize; 2],
) -> Option<files::Error> {
    let (file, transposed) = scales.source()?;
    let (shape, mut wanted) = (
        file.geometry(DType::F32).shape,
        wanted(operand, side, block, transposed),
    );
    let blocks = self::block(side, Some(Scaling::Block));
    if block != blocks && shape.ends_with(&turned(grid(operand, blocks), transposed)) {
        wanted += "; pass --scales block if they are for blocks";
    }
    Some(file.error(Fault::ScaleShape { shape, wanted }))
}

fn wanted(operand: &Tensor, side: Side, block: [usize; 2], transposed: bool) -> String {
    let grid = grid(operand, block);
    let (shape, [rows, columns]) = (turned(grid, transposed), turned(block, transposed));
    let (count, line) = (grid[side as usize], ["row", "column"][side as usize]);
    match block {
        [1, 1] => format!(
            "[1], or [{count}] for one a {line} of {side}, or a shape that broadcasts to {shape:?}"
        ),
        _ => format!("{shape:?}, for blocks of {rows}x{columns}"),
    }
}

/// The rows and columns of blocks in an operand.
fn grid(operand: &Tensor, block: [usize; 2]) -> [usize; 2] {
    let extents = operand.geometry.shape.last_chunk().unwrap_or(&[1, 1]);
    [0, 1].map(|axis| extents[axis].div_ceil(block[axis]))
}

fn turned([rows, columns]: [usize; 2], transposed: bool) -> [usize; 2] {
    if transposed {
        [columns, rows]
    } else {
        [rows, columns]
    }
}
