//! Plans, and the checks that a plan has to pass before it runs.

mod linked;
pub(crate) mod loads;
mod passes;
mod registers;
mod spec;
mod valid;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use passes::Pass;
pub(crate) use spec::{Spec, Stream};
pub use valid::{Loading, MAX_SPLIT_K, MAX_STAGES, ValidPlan};

use crate::engine::Engine;
use crate::side::StrategyPair;
use crate::stage::Swizzle;
use crate::tile::Tile;

/// Every choice that goes into a kernel. The same plan on the same inputs gives the same bits.
///
/// It deserializes in a program that links the plug-ins that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// The strategies that load A and B.
    pub strategy: StrategyPair,
    /// The name of the rule that says which planes load and which compute.
    // Spelled `str`, serde would borrow it from the input.
    #[serde(deserialize_with = "linked::role")]
    pub role: &'static std::primitive::str,
    /// What multiplies the stages.
    pub engine: Engine,
    /// What one cube multiplies in one step.
    pub tile: Tile,
    /// Slots in each operand's ring.
    pub stages: u32,
    /// Which planes load A and B, if the rule has load-only planes.
    pub flow: [Flow; 2],
    /// The widest swizzle that a stage may have.
    pub swizzle: Swizzle,
    /// Into how many parts K is cut. More than one adds a kernel that sums them in order.
    pub split_k: u32,
    /// Cubes in a cluster, 1 or 2. Two take tiles above each other and share the loads of B.
    pub cluster: u32,
    /// Whether the output leaves through shared memory and TMA.
    pub bulk_store: bool,
    /// Whether f32 operands are multiplied as TF32, which tensor cores need.
    pub tf32: bool,
    /// What happens when a stage does not divide evenly among the loading units.
    pub reader_mode: ReaderMode,
    /// Whether jobs are built anew at each step, which holds fewer registers, or once a tile.
    pub rebuild_jobs: bool,
}

impl Plan {
    /// The plain form of a plan, with every other choice at its default.
    pub fn new(
        strategy: impl Into<StrategyPair>,
        role: &'static str,
        engine: Engine,
        tile: Tile,
        stages: u32,
    ) -> Self {
        Self {
            strategy: strategy.into(),
            role,
            engine,
            tile,
            stages,
            flow: [Flow::LoadOnly; 2],
            swizzle: Swizzle::B128,
            split_k: 1,
            cluster: 1,
            bulk_store: false,
            tf32: false,
            reader_mode: ReaderMode::Relaxed,
            rebuild_jobs: false,
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            strategy,
            role,
            engine,
            tile,
            stages,
            ..
        } = self;
        write!(
            f,
            "{strategy}, {engine}, {role}, tile {tile}, {stages} stages"
        )?;
        if self.split_k > 1 {
            write!(f, ", split-K {}", self.split_k)?;
        }
        if self.cluster > 1 {
            write!(f, ", clusters of {}", self.cluster)?;
        }
        if self.swizzle != Swizzle::B128 {
            write!(f, ", swizzle {}", self.swizzle)?;
        }
        let notes = [
            (self.flow[0] == Flow::Main, "A in the main flow"),
            (self.flow[1] == Flow::Main, "B in the main flow"),
            (self.bulk_store, "bulk store"),
            (self.tf32, "TF32"),
            (self.reader_mode == ReaderMode::Strict, "strict"),
            (self.rebuild_jobs, "jobs rebuilt"),
        ];
        notes
            .iter()
            .filter(|(applies, _)| *applies)
            .try_for_each(|(_, note)| write!(f, ", {note}"))
    }
}

/// The planes that load an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flow {
    /// Planes that do nothing else.
    LoadOnly,
    /// The computing planes, between the engine's steps.
    Main,
}

/// What happens when a stage does not divide evenly among the loading units. Neither mode affects
/// the bounds checks on the tensor itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReaderMode {
    /// The plan is declined.
    Strict,
    /// The last task is guarded.
    #[default]
    Relaxed,
}
