//! The output by way of shared memory and TMA, which stores whole lines and frees the planes at once.
//!
//! Each plane sends its own 16 rows, a panel at a time through two buffers, so planes never wait for
//! each other. As many panels as fit wait in spare registers, and leave while the next tile is being
//! multiplied, so that the tensor cores need not idle for them.

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use super::labels::{here, name};
use super::ptx;
use super::ring::ALIGNMENT;
use super::tensor_map::{self, BatchCoordinate, BatchCoordinateLaunch, MapDim};
use super::types::{Acc, Out};
use super::writer::Writer;
use crate::loading::offset;
use crate::plan::Spec;
use crate::role::lane;
use crate::{DType, Decline, Engine, Problem, StageLayout, Swizzle, Tile, View};

const BUFFERS: u32 = 2;

/// One buffer: the widest that divides the tile. Only the size of its type matters.
pub fn panel_of(tile: Tile) -> StageLayout {
    let swizzle = if tile.n.is_multiple_of(64) {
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

pub fn check(problem: &Problem, spec: &Spec) -> Result<(), Decline> {
    let (out, panel) = (&problem.out, panel_of(spec.tile));
    let rules = [
        (spec.engine == Engine::Wgmma, "only wgmma's sums are"),
        (
            spec.tile.n.is_multiple_of(panel.columns),
            "the tile's width is not a multiple of 32",
        ),
        (!spec.split_k, "split-K writes partial sums"),
        (out.dtype.size() == 2, "its elements are not 16 bits"),
        (
            out.is_contiguous() && out.alignment() == 16,
            "its rows are not contiguous and aligned to 16 bytes",
        ),
        // TMA clips a row only to whole 16-byte chunks, and would overwrite what lies beyond it.
        (
            out.columns.is_multiple_of(8),
            "its rows do not end on a multiple of 16 bytes",
        ),
        (
            dims(out, panel).iter().all(|dim| dim.fault(out).is_none()),
            "its strides are beyond a tensor map's limits",
        ),
    ];
    match rules.into_iter().find(|(holds, _)| !holds) {
        Some((_, fault)) => Err(Decline::BulkStore(fault)),
        None => Ok(()),
    }
}

pub fn shared_bytes(spec: &Spec) -> u32 {
    if spec.bulk_store {
        spec.planes.compute * BUFFERS * panel_of(spec.tile).bytes()
    } else {
        0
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
    pub fn bind(out: &View, memory: BufferBinding, panel: StageLayout) -> Self {
        let map = tensor_map::bind(memory, out, &dims(out, panel), out.dtype.into());
        Self::new(
            map.with_swizzle(panel.swizzle.into()),
            BatchCoordinateLaunch::of(out),
        )
    }
}

/// A unit's share of 16 rows by 16 columns, rounded and packed as `stmatrix` takes it.
type Block = Vector<u32, Const<4>>;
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
    /// It holds back as many panels as fit into `spare` registers.
    pub fn new(plane: u32, #[comptime] spare: u32, #[comptime] spec: Spec) -> Staging {
        let layout = comptime!(panel_of(spec.tile));
        let panels = spec.tile.n / layout.columns;
        let blocks = layout.columns / 16;
        let held = comptime!((spare / (4 * blocks)).min(panels));
        name(comptime!("the output's buffers".to_string()));
        Staging {
            buffers: Shared::<[Out]>::new_aligned_slice(
                comptime!(shared_bytes(&spec) as usize / 2),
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

    /// Sends what is left of the last tile, and turns to the 16 rows from `row` on.
    pub fn start_tile(&mut self, writer: &Writer, batch: &Sequence<u32>, row: u32, column: u32) {
        self.send_all(writer);
        self.batch = writer.bulk.as_ref().unwrap().batch.at(batch);
        self.row = row;
        self.column = column;
        self.unsent = comptime!(self.panels - self.first_held).runtime();
    }

    /// Takes the tile's next panel. Each unit gives its values in the order of wgmma's sums.
    pub fn put(&mut self, writer: &Writer, #[comptime] panel: u32, values: &Sequence<Acc>) {
        let first_held = comptime!(self.first_held);
        let count = comptime!(self.layout.columns / 16);
        let mut blocks = Sequence::<Block>::new();
        #[unroll]
        for block in 0..count {
            blocks.push(pack(values, 8 * block as usize));
            if panel >= first_held {
                self.held[((panel - first_held) * count + block) as usize] = blocks[block as usize];
            }
        }
        if panel < first_held {
            self.send(writer, panel, &blocks);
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
            let address = ptx::shared_address::<Out>(&self.buffers) + start + within;
            gpu_asm!("stmatrix.sync.aligned.m8n8.x4.shared.b16 [{}], {};", in(_) address, in(_) ptx::value_of::<Block>(blocks[block as usize]));
        }
        ptx::fence_async_proxy();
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

/// Eight values from `first` on.
#[cube]
fn pack(values: &Sequence<Acc>, #[comptime] first: usize) -> Block {
    let mut block = Block::empty();
    #[unroll]
    for i in 0..4usize {
        let mut pair = Vector::<Acc, Const<2>>::empty();
        pair.insert(0usize, values[first + 2 * i]);
        pair.insert(1usize, values[first + 2 * i + 1]);
        block.insert(
            i,
            u32::reinterpret(Vector::<Out, Const<2>>::cast_from(pair)),
        );
    }
    block
}
