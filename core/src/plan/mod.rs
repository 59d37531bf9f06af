//! Plans, and the checks that a plan has to pass before it runs.

mod decline;
mod linked;
mod spec;
mod valid;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

pub use decline::Decline;
pub(crate) use spec::{FeedSpec, Spec};
pub use valid::{Loading, MAX_SPLIT_K, MAX_STAGES, ValidPlan};

use crate::{Engine, Swizzle};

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

/// The names of A's and B's strategies. It is written as one name, or as `a+b` if they differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StrategyPair(pub [&'static str; 2]);

impl From<&'static str> for StrategyPair {
    fn from(both: &'static str) -> Self {
        Self([both; 2])
    }
}

impl From<[&'static str; 2]> for StrategyPair {
    fn from(names: [&'static str; 2]) -> Self {
        Self(names)
    }
}

impl fmt::Display for StrategyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [a, b] if a == b => f.pad(a),
            [a, b] => f.pad(&format!("{a}+{b}")),
        }
    }
}

impl Serialize for StrategyPair {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The part of a product that one cube computes in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "[u32; 3]", into = "[u32; 3]")]
pub struct Tile {
    /// Rows of the output.
    pub m: u32,
    /// Columns of the output.
    pub n: u32,
    /// The depth of one step.
    pub k: u32,
}

impl Tile {
    /// A tile of `m` rows and `n` columns that steps through K by `k`.
    pub const fn new(m: u32, n: u32, k: u32) -> Self {
        Self { m, n, k }
    }

    /// Whether each side is a multiple of 8, up to 256: a swizzle's period, and TMA's largest box.
    pub fn is_in_range(self) -> bool {
        let is_in_range = |side: u32| side.is_multiple_of(8) && (8..=256).contains(&side);
        [self.m, self.n, self.k].into_iter().all(is_in_range)
    }
}

impl From<[u32; 3]> for Tile {
    fn from([m, n, k]: [u32; 3]) -> Self {
        Self { m, n, k }
    }
}

impl From<Tile> for [u32; 3] {
    fn from(tile: Tile) -> Self {
        [tile.m, tile.n, tile.k]
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}x{}x{}", self.m, self.n, self.k))
    }
}

/// Text that is not a [`Tile`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a tile; write MxNxK, as in 128x256x64")]
pub struct BadTile(pub String);

impl FromStr for Tile {
    type Err = BadTile;

    fn from_str(text: &str) -> Result<Self, BadTile> {
        let sides: Option<Vec<u32>> = text
            .split(['x', 'X'])
            .map(|side| side.parse().ok())
            .collect();
        let sides = sides.and_then(|sides| <[u32; 3]>::try_from(sides).ok());
        sides.map(Self::from).ok_or_else(|| BadTile(text.into()))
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
