//! Hopper's tensor cores: a warpgroup multiplies 64 rows of a tile straight from the stages.
//!
//! The sums live in PTX registers of their own, `acc0` and up, which the compiler above ptxas never
//! sees. It cannot then move or copy one while an instruction is still writing it.

use cubecl::prelude::*;

use super::{Accumulator, AccumulatorExpand, INSTRUCTION_DEPTH, quad};
use crate::kernel::bulk_store::{Staging, panel_of};
use crate::kernel::labels::here;
use crate::kernel::schedule::Work;
use crate::kernel::types::Acc;
use crate::kernel::writer::Writer;
use crate::loading::offset;
use crate::plan::Spec;
use crate::role::lane;
use crate::{DType, Flow, Load, Stage, Swizzle, Tasks, Tile};

/// Planes in a warpgroup.
pub const WARPGROUP: u32 = 4;
/// Rows that one warpgroup multiplies.
const ROWS: u32 = 64;

pub fn planes(tile: Tile) -> Result<u32, &'static str> {
    match tile.m {
        64 | 128 => Ok(tile.m / ROWS * WARPGROUP),
        _ => Err("it must have 64 or 128 rows"),
    }
}

/// Registers for each unit of the two kinds of warpgroup.
pub struct RegisterSplit {
    pub producer: u32,
    pub consumer: u32,
}

/// Three warpgroups start with 168 registers a unit, too few beside 128 sums, so the producer gives
/// some up. The counts must add up to 3 x 168, or a consumer waits for its share for ever.
pub fn register_split(spec: &Spec) -> Option<RegisterSplit> {
    let crowded = spec.engine.is_asynchronous()
        && spec.planes.total() == 3 * WARPGROUP
        && spec.sums_per_unit() == 128;
    let mut produced = spec.feeds.iter().filter(|feed| feed.flow == Flow::LoadOnly);
    let producer = if produced.all(|feed| matches!(feed.tasks, Tasks::Leader(_))) {
        40
    } else {
        120
    };
    crowded.then_some(RegisterSplit {
        producer,
        consumer: (3 * 168 - producer) / 2,
    })
}

/// Registers that a computing unit has no other use for, less a few for the sake of the estimate.
fn spare_registers(spec: &Spec) -> u32 {
    let limit = register_split(spec).map_or(spec.register_limit(), |split| split.consumer);
    limit.saturating_sub(spec.registers() + 8)
}

#[derive(CubeType)]
pub struct WgmmaSums {
    plane: u32,
    /// Zero until a tile's first instruction, which overwrites the sums instead of adding to them.
    started: u32,
    staging: ComptimeOption<Staging>,
    #[cube(comptime)]
    spec: Spec,
}

#[cube]
impl Accumulator for WgmmaSums {
    fn new(plane: u32, #[comptime] spec: Spec) -> WgmmaSums {
        let count = spec.sums_per_unit();
        gpu_asm!(".reg .f32 acc<{count}>;");
        let staging = if spec.bulk_store {
            ComptimeOption::new_Some(Staging::new(plane, comptime!(spare_registers(&spec)), spec))
        } else {
            ComptimeOption::new_None()
        };
        WgmmaSums {
            plane,
            started: 0,
            staging,
            spec,
        }
    }

    fn clear(&mut self) {
        self.started = 0;
    }

    fn multiply(&mut self, a: &Stage, b: &Stage, #[comptime] _part: u32) {
        let spec = comptime!(self.spec);
        let depth = INSTRUCTION_DEPTH / spec.dtype.size();
        let instruction = comptime!(instruction(&spec));
        let tail = comptime!(tail(&spec));
        let rows = self.plane / WARPGROUP * ROWS;

        // ptxas serialises the instructions unless all from the fence to the commit is one block.
        here();
        gpu_asm!("wgmma.fence.sync.aligned;");
        #[unroll]
        for i in 0..spec.tile.k / depth {
            let a = descriptor(a, rows, i * depth, comptime!(spec.feeds[0].load));
            let b = descriptor(b, 0u32, i * depth, comptime!(spec.feeds[1].load));
            let add = self.started + i;
            gpu_asm!(
                "{{ .reg .pred p; setp.ne.u32 p, {}, 0; {instruction}, {}, {}, p, {tail}; }}",
                in(_) add, in(_) a, in(_) b
            );
        }
        gpu_asm!("wgmma.commit_group.sync.aligned;");
        gpu_asm!("wgmma.wait_group.sync.aligned 1;");
        self.started = 1;
    }

    fn finish(&mut self) {
        gpu_asm!("wgmma.wait_group.sync.aligned 0;");
    }

    fn write(&mut self, writer: &mut Writer, work: &Work) {
        let spec = comptime!(self.spec);
        // Each plane has 16 rows. In every eight columns a unit has two, in two rows eight apart.
        let lane = lane();
        let top = work.row + 16 * self.plane;
        let row = top + lane / 4;

        if spec.bulk_store {
            let column = work.column + lane % 4 * 2;
            let columns = comptime!(panel_of(spec.tile).columns);
            let staging = self.staging.as_mut().unwrap();
            staging.start_tile(&*writer, &work.batch, top, work.column);
            #[unroll]
            for panel in 0..spec.tile.n / columns {
                let mut values = Sequence::<Acc>::new();
                #[unroll]
                for i in panel * columns / 2..(panel + 1) * columns / 2 {
                    values.push(writer.value(
                        &work.batch,
                        row + i / 2 % 2 * 8,
                        column + (i / 4 * 8 + i % 2),
                        sum(i),
                    ));
                }
                staging.put(&*writer, panel, &values);
            }
        } else {
            #[unroll]
            for eighth in 0..2u32 {
                let mut sums = Sequence::<Acc>::new();
                #[unroll]
                for i in 0..spec.tile.n / 4 {
                    sums.push(sum(i / 2 * 4 + 2 * eighth + i % 2));
                }
                quad::write_row(writer, &work.batch, row + 8 * eighth, work.column, &sums);
            }
        }
    }

    fn write_held(&mut self, writer: &Writer, step: u32) {
        if comptime!(self.spec.bulk_store) {
            self.staging.as_mut().unwrap().keep_pace(writer, step);
        }
    }

    fn drain(&mut self, writer: &Writer) {
        if comptime!(self.spec.bulk_store) {
            self.staging.as_mut().unwrap().drain(writer);
        }
    }
}

#[cube]
fn sum(#[comptime] index: u32) -> Acc {
    let value: f32;
    gpu_asm!("mov.f32 {}, acc{index};", out(_) value, options(nomem));
    Acc::cast_from(value)
}

/// The instruction, up to and including its sums.
fn instruction(spec: &Spec) -> String {
    let (n, k) = (spec.tile.n, INSTRUCTION_DEPTH / spec.dtype.size());
    let input = if spec.dtype == DType::F32 {
        "tf32"
    } else {
        spec.dtype.name()
    };
    let sums: Vec<_> = (0..n / 2).map(|i| format!("acc{i}")).collect();
    format!(
        "wgmma.mma_async.sync.aligned.m64n{n}k{k}.f32.{input}.{input} {{{}}}",
        sums.join(", ")
    )
}

/// The signs of A and B and, for 16-bit types, whether each is transposed.
fn tail(spec: &Spec) -> String {
    let [a, b] = spec.feeds.map(|feed| u8::from(!feed.load.k_major));
    if spec.dtype == DType::F32 {
        "1, 1".into()
    } else {
        format!("1, 1, {a}, {b}")
    }
}

/// Describes the part of a stage from row (or column) `first` of the tile and from `k` on.
#[cube]
fn descriptor(stage: &Stage, first: u32, #[comptime] k: u32, #[comptime] load: Load) -> u64 {
    // The part starts on a multiple of 8 rows, where the swizzle moves nothing. Only K's term
    // changes between a step's instructions, and it is a constant.
    let start = if load.k_major {
        stage.address(first, 0u32)
    } else {
        stage.address(0u32, first)
    };
    ((start & 0x3FFFF) >> 4) as u64 + comptime!(descriptor_at_zero(&load, k))
}

/// The descriptor of a stage at address zero, from `k` on (PTX ISA, "Matrix Descriptor Format").
fn descriptor_at_zero(load: &Load, k: u32) -> u64 {
    let stage = load.stage;
    let (panel, eight_rows) = (stage.panel_bytes(), 8 * stage.swizzle.span());
    let (leading, stride) = match (load.k_major, stage.swizzle) {
        (true, Swizzle::None) => (panel, eight_rows),
        (true, _) => (16, eight_rows),
        (false, Swizzle::None) => (eight_rows, panel),
        (false, _) => (panel, eight_rows),
    };
    let mode: u64 = match stage.swizzle {
        Swizzle::None => 0,
        Swizzle::B128 => 1,
        Swizzle::B64 => 2,
        Swizzle::B32 => 3,
    };
    let start = if load.k_major {
        offset(0, k, stage)
    } else {
        offset(k, 0, stage)
    };
    u64::from(start >> 4)
        | u64::from(leading >> 4) << 16
        | u64::from(stride >> 4) << 32
        | mode << 62
}
