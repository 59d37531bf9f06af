//! The part of a product that a cube works on.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::side::Side;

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

    /// Its extent along M for A, and along N for B.
    pub const fn outer(self, side: Side) -> u32 {
        [self.m, self.n][side as usize]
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
