//! What multiplies a pair of stages into a tile's sums.

mod arithmetic;
mod instruction;
mod mma;
mod quad;
mod register_tile;
mod unit;
mod wgmma;

use std::fmt;

use cubecl::prelude::*;
use serde::{Deserialize, Serialize};

pub use arithmetic::{Accumulator as SumType, Arithmetic, ScaleAt};
pub(crate) use mma::MmaSums;
pub(crate) use unit::UnitSums;
pub(crate) use wgmma::{WARPGROUP, WgmmaSums, register_split};

use crate::kernel::schedule::Work;
use crate::kernel::writer::Writer;
use crate::plan::Spec;
use crate::{DType, Decline, Device, Load, Plan, Stage, Tile};

/// Bytes of K that one tensor-core instruction takes.
const INSTRUCTION_DEPTH: u32 = 32;

/// The instructions that do the multiplying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// Fused multiply-adds on a register tile. Any device, and the only one for exact f32 and f64.
    Unit,
    /// `mma.sync` fed by `ldmatrix`, from sm_80 on.
    Mma,
    /// Hopper's asynchronous warpgroup multiply, straight from shared memory.
    Wgmma,
}

impl Engine {
    /// From the most portable to the fastest.
    pub const ALL: [Self; 3] = [Self::Unit, Self::Mma, Self::Wgmma];

    /// The name that plans and config files use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Unit => "unit",
            Self::Mma => "mma",
            Self::Wgmma => "wgmma",
        }
    }

    /// Whether it multiplies on tensor cores.
    pub fn has_tensor_cores(self) -> bool {
        self != Self::Unit
    }

    fn instruction(self, device: &Device, inputs: [DType; 2]) -> Option<instruction::Instruction> {
        let table = if self.has_tensor_cores() {
            instruction::TENSOR_CORE
        } else {
            instruction::MULTIPLY_ADD
        };
        let is_it = |row: &&instruction::Instruction| {
            row.inputs == inputs && row.since <= device.sm().unwrap_or(0).max(80)
        };
        table.iter().find(is_it).copied()
    }

    /// Declines a device or a type that the engine does not have.
    pub(crate) fn check(self, device: &Device, dtype: DType, plan: &Plan) -> Result<(), Decline> {
        let engine = self;
        match (self, dtype) {
            (Self::Unit, _) => Ok(()),
            (Self::Mma, _) if device.sm().is_none() => {
                Err(Decline::Lacks("mma.sync (sm_80 and up)"))
            }
            (Self::Wgmma, _) if device.sm() != Some(90) => Err(Decline::Lacks("wgmma (sm_90a)")),
            (_, DType::F64) => Err(Decline::DType { engine, dtype }),
            (_, DType::F32) if !plan.tf32 => Err(Decline::NeedsTf32 { engine }),
            _ if !(plan.tile.k * dtype.size()).is_multiple_of(INSTRUCTION_DEPTH) => {
                Err(Decline::Tile {
                    engine,
                    tile: plan.tile,
                    rule: "its depth must be a multiple of 32 bytes",
                })
            }
            _ => Ok(()),
        }
    }

    /// How many planes compute a tile.
    pub(crate) fn planes(self, tile: Tile, loads: [Load; 2]) -> Result<u32, Decline> {
        let planes = match self {
            Self::Unit => unit::planes(loads),
            Self::Mma => mma::planes(tile),
            Self::Wgmma => wgmma::planes(tile),
        };
        planes.map_err(|rule| Decline::Tile {
            engine: self,
            tile,
            rule,
        })
    }

    /// Planes that run each instruction together, and that a role rule must not part.
    pub(crate) fn group(self) -> u32 {
        if self == Self::Wgmma { WARPGROUP } else { 1 }
    }

    /// Whether a step is still reading its stages when [`Accumulator::multiply`] returns.
    pub(crate) fn is_asynchronous(self) -> bool {
        self == Self::Wgmma
    }

    /// Into how many parts a step is cut, for the main flow's tasks to go between.
    pub(crate) fn parts(self, spec: &Spec) -> u32 {
        match self {
            Self::Unit => unit::parts(spec),
            Self::Mma => spec.tile.k * spec.dtype.size() / INSTRUCTION_DEPTH,
            Self::Wgmma => 1,
        }
    }

    /// How many neighbouring columns of the output one unit can write.
    pub(crate) fn run_length(self, spec: &Spec) -> u32 {
        match self {
            Self::Unit => register_tile::Axis::both(spec.loads())[1].run,
            Self::Mma => quad::run_length(mma::plane_columns(spec.tile)),
            Self::Wgmma => quad::run_length(spec.tile.n),
        }
    }

    /// Registers that a unit needs beside its sums, for fragments, addresses and the ring.
    pub(crate) fn working_registers(self, dtype: DType) -> u32 {
        match self {
            Self::Unit if dtype == DType::F32 => 88,
            Self::Unit => 96,
            Self::Mma => 64,
            Self::Wgmma => 32,
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// An engine on the device: one unit's share of a tile's sums.
#[cube]
pub(crate) trait Accumulator: CubeType + Sized {
    /// Runs once, at the top of the kernel. `plane` counts among the computing planes.
    fn new(plane: u32, #[comptime] spec: Spec) -> Self;

    /// Starts a tile.
    fn clear(&mut self);

    /// Adds one of the [`Engine::parts`] of the product of two stages. An asynchronous engine
    /// returns when the step before this one is done.
    fn multiply(&mut self, a: &Stage, b: &Stage, #[comptime] part: u32);

    /// Waits for every step.
    fn finish(&mut self);

    /// Writes the tile. An engine may hold some of it back, to get on with the next.
    fn write(&mut self, writer: &mut Writer, work: &Work);

    /// Writes a little of what is held back, while a step is being multiplied.
    fn write_held(&mut self, writer: &Writer, step: u32);

    /// Writes all that is held back, and waits until the cube may end.
    fn drain(&mut self, writer: &Writer);
}
