//! The output by way of shared memory and TMA, which stores whole lines and frees the planes at once.
//!
//! Each plane sends its own 16 rows, a panel at a time through two buffers, so planes never wait for
//! each other. As many panels as fit wait in spare registers, and leave while the next tile is being
//! multiplied, so that the tensor cores need not idle for them.

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use super::writer::Writer;
use crate::backend::labels::{here, name};
use crate::backend::types::{Acc, Out, Term};
use crate::backend::values::lane;
use crate::decline::Decline;
use crate::dtype::DType;
use crate::engine::Sums;
use crate::memory::tensor_map::{self, BatchCoordinate, BatchCoordinateLaunch, MapDim};
use crate::problem::View;
use crate::ptx::matrix::{self, Fragment};
use crate::ptx::{barrier, shared};
use crate::schedule::Work;
use crate::stage::{ALIGNMENT, StageLayout, Swizzle, offset};

const BUFFERS: u32 = 2;

/// A bulk store by planes that each have 16 whole rows of the tile, in quads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BulkStore {
    /// The tile's.
    pub columns: u32,
    pub planes: u32,
    /// Registers of each unit that have no other use.
    pub spare_registers: u32,
}

impl BulkStore {
    /// One buffer: the widest that divides the tile. Only the size of its type matters.
    fn panel(self) -> StageLayout {
        let swizzle = if self.columns.is_multiple_of(64) {
            Swizzle::B128
        } else {
            Swizzle::B64
        };
        StageLayout {
            dtype: DType::F16,
            rows: 16,
            columns: swizzle.span() / 2,
            swizzle,
            width: 8,
        }
    }

    pub fn check(self, out: &View) -> Result<(), Decline> {
        let panel = self.panel();
        let needs = [
            (
                self.columns.is_multiple_of(panel.columns),
                "a tile whose width is a multiple of 32",
            ),
            (out.dtype.size() == 2, "an output of 16 bits"),
            (
                out.is_contiguous() && out.alignment() == 16,
                "output rows that are contiguous and aligned to 16 bytes",
            ),
            // TMA clips a row only to whole 16-byte chunks, and would overwrite what lies beyond it.
            (
                out.columns.is_multiple_of(8),
                "output rows that end on a multiple of 16 bytes",
            ),
            (
                dims(out, panel).iter().all(|dim| dim.fault(out).is_none()),
                "output strides within a tensor map's limits",
            ),
        ];
        match needs.into_iter().find(|(holds, _)| !holds) {
            Some((_, need)) => Err(Decline::BulkStore(need)),
            None => Ok(()),
        }
    }

    pub fn shared_bytes(self) -> u32 {
        self.planes * BUFFERS * self.panel().bytes()
    }
}

fn dims(out: &View, panel: StageLayout) -> [MapDim; 3] {
    [
        MapDim::batches(out),
        MapDim {
            extent: out.rows as usize,
            stride: out.row_stride,
            box_extent: panel.rows,
        },
        MapDim {
            extent: out.columns as usize,
            stride: 1,
            box_extent: panel.columns,
        },
    ]
}

/// The output as a tensor map.
#[derive(CubeType, CubeLaunch)]
pub struct BulkTarget {
    map: TensorMap<Out, Tiled>,
    batch: BatchCoordinate,
}

impl BulkTargetLaunch {
    pub fn bind(out: &View, memory: BufferBinding, store: BulkStore) -> Self {
        let panel = store.panel();
        let map = tensor_map::bind(memory, out, &dims(out, panel), out.dtype.into());
        Self::new(
            map.with_swizzle(panel.swizzle.into()),
            BatchCoordinateLaunch::of(out),
        )
    }
}

/// A unit's share of 16 rows by 16 columns, rounded and packed.
type Block = Fragment;
/// Held columns that leave in a step of the next tile. With more, the stores of all cubes come in a
/// burst that holds up their loads; with fewer, a short K ends with panels still unsent.
const PACE: u32 = 32;

/// A plane's rows of one tile, on their way out.
#[derive(CubeType)]
pub struct Staging {
    buffers: Shared<[Out]>,
    plane: u32,
    /// Where the rows go, as the tensor map's coordinates.
    batch: u32,
    row: u32,
    column: u32,
    /// The tile's panels from `first_held` on.
    held: Array<Block>,
    /// How many of them are still to be sent.
    unsent: u32,
    #[cube(comptime)]
    first_held: u32,
    #[cube(comptime)]
    panels: u32,
    #[cube(comptime)]
    layout: StageLayout,
}

#[cube]
impl Staging {
    /// It holds back as many panels as fit into the spare registers.
    pub fn new(plane: u32, #[comptime] store: BulkStore) -> Staging {
        let layout = comptime!(store.panel());
        let panels = store.columns / layout.columns;
        let blocks = layout.columns / 16;
        let held = comptime!((store.spare_registers / (4 * blocks)).min(panels));
        name(comptime!("the output's buffers".to_string()));
        Staging {
            buffers: Shared::<[Out]>::new_aligned_slice(
                comptime!(store.shared_bytes() as usize / 2),
                ALIGNMENT as usize,
            ),
            plane,
            batch: 0,
            row: 0,
            column: 0,
            held: Array::<Block>::new(comptime!((held * blocks).max(1) as usize)),
            unsent: 0,
            first_held: panels - held,
            panels,
            layout,
        }
    }

    /// Sends what is left of the last tile, and takes this one.
    pub fn write(&mut self, writer: &Writer, sums: &Sums<Acc>, work: &Work) {
        let first_held = comptime!(self.first_held);
        let count = comptime!(self.layout.columns / 16);
        self.send_all(writer);
        self.batch = writer.bulk.as_ref().unwrap().batch.at(&work.batch);
        self.row = work.row + sums.top;
        self.column = work.column;
        self.unsent = comptime!(self.panels - first_held).runtime();

        #[unroll]
        for panel in 0..comptime!(self.panels) {
            let scaled = writer.scaled(&sums.slab(4 * count * panel, 4 * count), work);
            let mut blocks = Sequence::<Block>::new();
            #[unroll]
            for block in 0..count {
                blocks.push(pack(writer, &scaled, work, block));
                if panel >= first_held {
                    self.held[((panel - first_held) * count + block) as usize] =
                        blocks[block as usize];
                }
            }
            if panel < first_held {
                self.send(writer, panel, &blocks);
            }
        }
    }

    /// Sends a held panel, if one is due at this step.
    pub fn keep_pace(&mut self, writer: &Writer, step: u32) {
        let steps = comptime!(self.layout.columns / PACE);
        if comptime!(self.first_held < self.panels) && self.unsent > 0 && step % steps == steps - 1
        {
            self.send_held(writer, 1u32);
        }
    }

    /// Sends all that is held, and waits until TMA has read the buffers for the last time.
    pub fn drain(&mut self, writer: &Writer) {
        self.send_all(writer);
        tma_group_wait_read(0usize);
    }

    fn send_all(&mut self, writer: &Writer) {
        self.send_held(writer, comptime!(self.panels));
    }

    /// Sends the next `most` panels, or as many as there are.
    fn send_held(&mut self, writer: &Writer, #[comptime] most: u32) {
        let first_held = comptime!(self.first_held);
        let count = comptime!(self.layout.columns / 16);
        let panels = comptime!(self.panels);
        let next = panels - self.unsent;
        // Registers cannot be indexed at run time.
        #[unroll]
        for panel in first_held..panels {
            if panel >= next && panel < next + most {
                let mut blocks = Sequence::<Block>::new();
                #[unroll]
                for block in 0..count {
                    blocks.push(self.held[((panel - first_held) * count + block) as usize]);
                }
                self.send(writer, panel, &blocks);
                self.unsent -= 1;
            }
        }
    }

    /// Stores a panel by way of its buffer, unless it lies wholly outside the output.
    fn send(&self, writer: &Writer, #[comptime] panel: u32, blocks: &Sequence<Block>) {
        let layout = comptime!(self.layout);
        let count = layout.columns / 16;
        let lane = lane();
        let start = (self.plane * BUFFERS + panel % BUFFERS) * layout.bytes();
        if lane == 0 {
            // The buffer's last store must have read it. The last tile may have ended in either.
            tma_group_wait_read(comptime!(if panel == 0 { 0 } else { BUFFERS as usize - 1 }));
        }
        sync_plane();

        here();
        #[unroll]
        for block in 0..count {
            let within = offset(lane % 16, 16 * block + lane / 16 * 8, layout);
            let row = shared::address::<Out>(&self.buffers) + start + within;
            matrix::store(row, blocks[block as usize]);
        }
        barrier::fence_async_proxy();
        sync_plane();

        if lane == 0 {
            let column = self.column + panel * layout.columns;
            if self.row < writer.rows && column < writer.columns {
                let mut map = writer.bulk.as_ref().unwrap().map;
                let first = (start / 2) as usize;
                let buffer = self
                    .buffers
                    .slice(first, first + layout.bytes() as usize / 2);
                tma_store_3d(
                    buffer,
                    &mut map,
                    self.batch as i32,
                    self.row as i32,
                    column as i32,
                );
            }
            tma_group_commit();
        }
    }
}

/// The values of a panel's `index`-th 16 columns.
#[cube]
fn pack(writer: &Writer, sums: &Sums<Term>, work: &Work, #[comptime] index: u32) -> Block {
    let mut block = Block::empty();
    #[unroll]
    for matrix in 0..4u32 {
        let i = matrix % 2;
        let mut pair = Vector::<f32, Const<2>>::empty();
        #[unroll]
        for half in 0..2u32 {
            let j = 4 * index + matrix / 2 * 2 + half;
            let (row, column) = (work.row + sums.row(i), work.column + sums.column(j));
            pair.insert(
                half as usize,
                writer.value(&work.batch, row, column, sums.at(i, j)),
            );
        }
        block.insert(
            matrix as usize,
            u32::reinterpret(Vector::<Out, Const<2>>::cast_from(pair)),
        );
    }
    block
}
