//! Tensor cores a plane at a time: `ldmatrix` into registers, then `mma.sync` on 16 x 8 blocks.

use cubecl::prelude::*;

use super::{Accumulator, AccumulatorExpand, INSTRUCTION_DEPTH, quad};
use crate::kernel::ptx::value_of;
use crate::kernel::schedule::Work;
use crate::kernel::types::Acc;
use crate::kernel::writer::Writer;
use crate::plan::Spec;
use crate::role::lane;
use crate::{DType, Load, Stage, Tile};

/// A unit's share of 16 rows of A, or 16 columns of B, by 32 bytes of K. Registers 0 and 1 hold the
/// first and second eight rows for the first half of K, and 2 and 3 for the second.
type Fragment = Vector<u32, Const<4>>;
/// A unit's share of 16 x 8 sums: two neighbouring columns, in two rows eight apart.
type Block = Vector<f32, Const<4>>;

/// The grid of planes over a tile: up to eight, each with at least 32 x 32. Where that would leave
/// one of a processor's four tensor cores idle, up to four, each with at least 16 x 16.
fn grid(tile: Tile) -> (u32, u32) {
    let cut = |planes: u32, least: u32| {
        let split = |extent: u32, most: u32| {
            (1..=most)
                .rfind(|&parts| {
                    parts.is_power_of_two()
                        && extent.is_multiple_of(16 * parts)
                        && extent >= least * parts
                })
                .unwrap_or(1)
        };
        let down = split(tile.m, if tile.m > tile.n { 4 } else { 2 });
        (down, split(tile.n, planes / down))
    };
    match cut(8, 32) {
        (down, across) if down * across < 4 => cut(4, 16),
        roomy => roomy,
    }
}

pub fn planes(tile: Tile) -> Result<u32, &'static str> {
    if !tile.m.is_multiple_of(16) || !tile.n.is_multiple_of(16) {
        return Err("its rows and columns must be multiples of 16");
    }
    let (down, across) = grid(tile);
    Ok(down * across)
}

pub fn plane_columns(tile: Tile) -> u32 {
    tile.n / grid(tile).1
}

#[derive(CubeType)]
pub struct MmaSums {
    /// `[rows / 16, columns / 8]`
    sums: Array<Block>,
    row: u32,
    column: u32,
    #[cube(comptime)]
    rows: u32,
    #[cube(comptime)]
    columns: u32,
    #[cube(comptime)]
    spec: Spec,
}

#[cube]
impl Accumulator for MmaSums {
    fn new(plane: u32, #[comptime] spec: Spec) -> MmaSums {
        let across = comptime!(grid(spec.tile).1);
        let rows = comptime!(spec.tile.m / grid(spec.tile).0);
        let columns = comptime!(plane_columns(spec.tile));
        MmaSums {
            sums: Array::<Block>::new((rows / 16 * columns / 8) as usize),
            row: plane / across * rows,
            column: plane % across * columns,
            rows,
            columns,
            spec,
        }
    }

    fn clear(&mut self) {
        #[unroll]
        for i in 0..self.sums.len() {
            self.sums[i] = Block::new(0.0f32);
        }
    }

    fn multiply(&mut self, a: &Stage, b: &Stage, #[comptime] part: u32) {
        let spec = comptime!(self.spec);
        let rows = comptime!(self.rows);
        let columns = comptime!(self.columns);
        let k = part * INSTRUCTION_DEPTH / spec.dtype.size();

        let mut right = Sequence::<Fragment>::new();
        #[unroll]
        for j in 0..columns / 16 {
            right.push(fragment(
                b,
                self.column + 16 * j,
                k,
                comptime!(spec.feeds[1].load),
            ));
        }
        #[unroll]
        for i in 0..rows / 16 {
            let left = fragment(a, self.row + 16 * i, k, comptime!(spec.feeds[0].load));
            #[unroll]
            for j in 0..columns / 8 {
                let sum = (i * columns / 8 + j) as usize;
                self.sums[sum] = mma(
                    left,
                    right[j as usize / 2],
                    j as usize % 2,
                    self.sums[sum],
                    spec.dtype,
                );
            }
        }
    }

    fn finish(&mut self) {}

    fn write_held(&mut self, _writer: &Writer, _step: u32) {}

    fn drain(&mut self, _writer: &Writer) {}

    fn write(&mut self, writer: &mut Writer, work: &Work) {
        let blocks = comptime!(self.columns / 8);
        let row = work.row + self.row + lane() / 4;
        let column = work.column + self.column;
        #[unroll]
        for eighth in 0..comptime!(self.rows / 8) {
            let mut sums = Sequence::<Acc>::new();
            #[unroll]
            for j in 0..blocks {
                let block = self.sums[(eighth / 2 * blocks + j) as usize];
                sums.push(Acc::cast_from(block.extract(eighth as usize % 2 * 2)));
                sums.push(Acc::cast_from(block.extract(eighth as usize % 2 * 2 + 1)));
            }
            quad::write_row(writer, &work.batch, row + 8 * eighth, column, &sums);
        }
    }
}

/// The fragment of the 16 rows (or columns) from `first` on, at `k`.
#[cube]
fn fragment(stage: &Stage, first: u32, #[comptime] k: u32, #[comptime] load: Load) -> Fragment {
    let lane = lane();
    let is_tf32 = comptime!(load.stage.dtype == DType::F32);
    let mut fragment = Fragment::empty();
    if load.k_major {
        let address = stage.address(first + lane % 16, k + lane / 16 * load.stage.width);
        gpu_asm!("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {}, [{}];", out(_) fragment, in(_) address);
    } else if !is_tf32 {
        let address = stage.address(k + lane % 8 + lane / 16 * 8, first + lane / 8 % 2 * 8);
        gpu_asm!("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {}, [{}];", out(_) fragment, in(_) address);
    } else {
        // ldmatrix transposes 16-bit elements only. Rows 2r and 2r + 1 would meet in a bank, so odd
        // lanes read the second half of K first.
        let odd = lane % 2;
        let mut elements = Sequence::<u32>::new();
        #[unroll]
        for i in 0..4u32 {
            let address = stage.address(
                k + lane % 4 + (odd ^ (i / 2)) * 4,
                first + lane / 4 + i % 2 * 8,
            );
            let element: u32;
            gpu_asm!("ld.shared.b32 {}, [{}];", out(_) element, in(_) address);
            elements.push(element);
        }
        #[unroll]
        for i in 0..4usize {
            fragment.insert(i, select(odd == 1, elements[i ^ 2], elements[i]));
        }
    }
    if is_tf32 {
        #[unroll]
        for i in 0..4usize {
            fragment.insert(i, round_to_tf32(fragment.extract(i)));
        }
    }
    value_of::<Fragment>(fragment)
}

/// Adds half of TF32's last place, so that the tensor core's truncation rounds to nearest.
///
/// `cvt.rna.tf32` adds it to the bits, and so makes infinities of the largest numbers and of a NaN
/// whose payload is all in the dropped bits. A float sum toward zero keeps both what they are.
#[cube]
fn round_to_tf32(bits: u32) -> u32 {
    let value = f32::reinterpret(bits);
    let leading_place = f32::reinterpret(bits & 0xFF80_0000u32);
    let sum: f32;
    // The constant is 2^-11.
    gpu_asm!("fma.rz.f32 {}, {}, 0f3A000000, {};", out(_) sum, in(_) leading_place, in(_) value, options(nomem));
    u32::reinterpret(sum)
}

/// `sums` plus the product of `a` and one half of `b`.
#[cube]
fn mma(
    a: Fragment,
    b: Fragment,
    #[comptime] half: usize,
    sums: Block,
    #[comptime] dtype: DType,
) -> Block {
    let form = comptime!(match dtype {
        DType::F32 => "m16n8k8.row.col.f32.tf32.tf32".into(),
        _ => format!("m16n8k16.row.col.f32.{dtype}.{dtype}"),
    });
    let result: Block;
    gpu_asm!(
        "mma.sync.aligned.{form}.f32 {}, {}, {{{}, {}}}, {};",
        out(_) result, in(_) a, in(_) b.extract(half), in(_) b.extract(half + 2), in(_) sums,
        options(nomem)
    );
    result
}
