//! The output by way of shared memory and TMA, which stores whole lines and frees the planes at once.
//!
//! Each plane sends its own 16 rows, a panel of 64 columns at a time through two buffers, so planes
//! never wait for each other.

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
use crate::{DType, Decline, Engine, Problem, StageLayout, Swizzle, View};

/// One buffer. Only the size of its type matters.
pub const PANEL: StageLayout = StageLayout {
    dtype: DType::F16,
    rows: 16,
    columns: 64,
    swizzle: Swizzle::B128,
    width: 8,
};
const BUFFERS: u32 = 2;

pub fn check(problem: &Problem, spec: &Spec) -> Result<(), Decline> {
    let out = &problem.out;
    let rules = [
        (spec.engine == Engine::Wgmma, "only wgmma's sums are"),
        (
            spec.tile.n.is_multiple_of(PANEL.columns),
            "the tile's width is not a multiple of 64",
        ),
        (!spec.split_k, "split-K writes partial sums"),
        (!problem.in_place, "it is C as well"),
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
            dims(out).iter().all(|dim| dim.fault(out).is_none()),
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
        spec.planes.compute * BUFFERS * PANEL.bytes()
    } else {
        0
    }
}

fn dims(out: &View) -> [MapDim; 3] {
    [
        MapDim::batches(out),
        MapDim {
            extent: out.rows as usize,
            stride: out.row_stride,
            box_extent: PANEL.rows,
        },
        MapDim {
            extent: out.columns as usize,
            stride: 1,
            box_extent: PANEL.columns,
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
    pub fn bind(out: &View, memory: BufferBinding) -> Self {
        let map = tensor_map::bind(memory, out, &dims(out), out.dtype.into());
        Self::new(
            map.with_swizzle(PANEL.swizzle.into()),
            BatchCoordinateLaunch::of(out),
        )
    }
}

/// A plane's buffers.
#[derive(CubeType)]
pub struct Staging {
    memory: Shared<[Out]>,
    plane: u32,
}

#[cube]
impl Staging {
    pub fn new(plane: u32, #[comptime] spec: Spec) -> Staging {
        name(comptime!("the output's buffers".to_string()));
        let memory = Shared::<[Out]>::new_aligned_slice(
            comptime!(shared_bytes(&spec) as usize / 2),
            ALIGNMENT as usize,
        );
        Staging { memory, plane }
    }

    /// Waits until the buffer of a tile's `panel`-th panel has been read for its last store.
    pub fn acquire(&self, #[comptime] panel: u32) {
        if lane() == 0 {
            // The last tile may have ended in either buffer.
            tma_group_wait_read(comptime!(if panel == 0 { 0 } else { BUFFERS as usize - 1 }));
        }
        sync_plane();
    }

    /// Stores 16 columns of a panel. Each unit gives eight values, in the order of mma's sums.
    pub fn put(&self, #[comptime] panel: u32, #[comptime] column: u32, values: &Sequence<Acc>) {
        let mut packed = Vector::<u32, Const<4>>::empty();
        #[unroll]
        for i in 0..4usize {
            let mut pair = Vector::<Acc, Const<2>>::empty();
            pair.insert(0usize, values[2 * i]);
            pair.insert(1usize, values[2 * i + 1]);
            packed.insert(
                i,
                u32::reinterpret(Vector::<Out, Const<2>>::cast_from(pair)),
            );
        }
        here();
        let lane = lane();
        let within = offset(lane % 16, column + lane / 16 * 8, PANEL);
        let address = ptx::shared_address::<Out>(&self.memory) + self.start(panel) + within;
        gpu_asm!("stmatrix.sync.aligned.m8n8.x4.shared.b16 [{}], {};", in(_) address, in(_) ptx::value_of::<Vector<u32, Const<4>>>(packed));
    }

    /// Sends a panel to `row` and `column` of the output, unless it lies wholly outside.
    pub fn send(
        &self,
        #[comptime] panel: u32,
        writer: &mut Writer,
        batch: &Sequence<u32>,
        row: u32,
        column: u32,
    ) {
        ptx::fence_async_proxy();
        sync_plane();
        if lane() == 0 {
            if row < writer.rows && column < writer.columns {
                let target = writer.bulk.as_ref().unwrap();
                let mut map = target.map;
                let first = (self.start(panel) / 2) as usize;
                let buffer = self.memory.slice(first, first + PANEL.bytes() as usize / 2);
                let batch = target.batch.at(batch);
                tma_store_3d(buffer, &mut map, batch as i32, row as i32, column as i32);
            }
            tma_group_commit();
        }
    }

    fn start(&self, #[comptime] panel: u32) -> u32 {
        (self.plane * BUFFERS + panel % BUFFERS) * PANEL.bytes()
    }
}
