//! Where a tensor's elements lie, as its owner describes it.

use super::{Error, MAX_EXTENT};
use crate::dtype::DType;

/// The most elements that one tensor can reach over, so that no sum of byte offsets overflows.
const MAX_SPAN: usize = usize::MAX >> 8;

/// The most dimensions that a tensor can have, as in NumPy.
const MAX_RANK: usize = 64;

/// A tensor without its memory: enough to plan a product of any size.
///
/// The last two dimensions are rows and columns, and any before them are batches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// The type of the elements.
    pub dtype: DType,
    /// The extent of each dimension.
    pub shape: Vec<usize>,
    /// Elements between neighbours in each dimension; within one tile, if it is stored in tiles.
    pub strides: Vec<usize>,
    /// Elements from an aligned address to the first one.
    pub offset: usize,
    /// How rows and columns are cut into tiles, if they are.
    pub tiles: Option<StoredTiles>,
}

/// Storage as `[.., rows / r, columns / c, r, c]`. What pads the tiles on the edge is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StoredTiles {
    /// Rows and columns of one tile.
    pub shape: [usize; 2],
    /// Elements from a tile to the one below it, and to the one beside it.
    pub strides: [usize; 2],
}

impl StoredTiles {
    pub(crate) fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }
}

impl Geometry {
    /// A tensor whose last dimension is contiguous, with no gaps.
    pub fn row_major(shape: &[usize], dtype: DType) -> Self {
        let mut strides = vec![1usize; shape.len()];
        for dim in (1..shape.len()).rev() {
            strides[dim - 1] = strides[dim].saturating_mul(shape[dim]);
        }
        Self::strided(shape, &strides, dtype)
    }

    /// A tensor with any strides, in elements.
    pub fn strided(shape: &[usize], strides: &[usize], dtype: DType) -> Self {
        Self {
            dtype,
            shape: shape.into(),
            strides: strides.into(),
            offset: 0,
            tiles: None,
        }
    }

    /// A tensor of `shape` stored as row-major tiles of `tile` rows and columns, one after another.
    pub fn tiled(shape: &[usize], tile: [usize; 2], dtype: DType) -> Result<Self, Error> {
        let [batch @ .., rows, columns] = shape else {
            return Err(Error::Rank {
                name: "a tiled matrix",
                shape: shape.into(),
            });
        };
        if tile.contains(&0) {
            return Err(Error::Tiling("a tile has no elements"));
        }
        let grid = [rows.div_ceil(tile[0]), columns.div_ceil(tile[1])];
        let stored = Self::row_major(&[batch, &grid, &tile].concat(), dtype);
        Ok(Self {
            shape: shape.into(),
            ..stored.into_tiles()?
        })
    }

    /// Reads the last four dimensions as a grid of tiles, and the tiles in it.
    pub(crate) fn into_tiles(self) -> Result<Self, Error> {
        let (
            [batch @ .., down, across, rows, columns],
            [batch_strides @ .., below, beside, row, column],
        ) = (&self.shape[..], &self.strides[..])
        else {
            return Err(Error::Tiling("its storage has fewer than four dimensions"));
        };
        Ok(Self {
            shape: [
                batch,
                &[down.saturating_mul(*rows), across.saturating_mul(*columns)],
            ]
            .concat(),
            strides: [batch_strides, &[*row, *column]].concat(),
            tiles: Some(StoredTiles {
                shape: [*rows, *columns],
                strides: [*below, *beside],
            }),
            ..self
        })
    }

    /// The same elements with rows and columns exchanged. A vector stays as it is.
    pub fn transposed(mut self) -> Self {
        for dims in [&mut self.shape, &mut self.strides] {
            if let [.., rows, columns] = &mut dims[..] {
                std::mem::swap(rows, columns);
            }
        }
        self.tiles = self.tiles.map(StoredTiles::transposed);
        self
    }

    /// Checks that there is a stride for each dimension, and that both they and the elements can be
    /// counted.
    pub fn check(&self, name: &'static str) -> Result<(), Error> {
        let (dims, strides) = (self.shape.len(), self.strides.len());
        let span = self.span().saturating_add(self.offset);
        let is_sound = |tiles: StoredTiles| {
            dims >= 2
                && tiles
                    .shape
                    .iter()
                    .all(|side| (1..=MAX_EXTENT).contains(side))
        };
        if dims > MAX_RANK {
            Err(Error::TooLarge {
                what: "a tensor's number of dimensions",
                size: dims,
                limit: MAX_RANK,
            })
        } else if dims != strides {
            Err(Error::Strides {
                name,
                dims,
                strides,
            })
        } else if !self.tiles.is_none_or(is_sound) {
            Err(Error::Tiling(
                "a tile is empty, or larger than a matrix can be",
            ))
        } else if span > MAX_SPAN {
            Err(Error::TooLarge {
                what: "a tensor's span in elements",
                size: span,
                limit: MAX_SPAN,
            })
        } else {
            Ok(())
        }
    }

    /// Where the element at `index` lies, in elements from the first one.
    pub fn position(&self, index: &[usize]) -> usize {
        let rank = self.shape.len();
        let term = |(dim, (&i, &stride)): (usize, (&usize, &usize))| match self.tiles {
            Some(tiles) if dim + 2 >= rank => {
                let axis = dim + 2 - rank;
                i / tiles.shape[axis] * tiles.strides[axis] + i % tiles.shape[axis] * stride
            }
            _ => i * stride,
        };
        index.iter().zip(&self.strides).enumerate().map(term).sum()
    }

    /// Elements from the first one to just past the last, padding of tiles included. Saturates.
    pub fn span(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let reach =
            |(extent, stride): (usize, usize)| extent.saturating_sub(1).saturating_mul(stride);
        self.stored_dims().map(reach).fold(1, usize::saturating_add)
    }

    /// The extent and stride of each dimension of the storage.
    pub(crate) fn stored_dims(&self) -> impl Iterator<Item = (usize, usize)> {
        let rank = self.shape.len();
        let dims = self.shape.iter().zip(&self.strides).enumerate();
        dims.flat_map(move |(dim, (&extent, &stride))| match self.tiles {
            Some(tiles) if dim + 2 >= rank => {
                let axis = dim + 2 - rank;
                let side = tiles.shape[axis].max(1);
                [(extent.div_ceil(side), tiles.strides[axis]), (side, stride)]
            }
            _ => [(extent, stride), (1, 0)],
        })
    }

    /// Whether two indices may name one element: true unless each stride clears all smaller ones.
    pub(crate) fn may_overlap_itself(&self) -> bool {
        let mut dims: Vec<_> = self
            .stored_dims()
            .filter(|&(extent, _)| extent > 1)
            .collect();
        dims.sort_by_key(|&(_, stride)| stride);
        let mut reach = 0usize;
        !self.shape.contains(&0)
            && dims.into_iter().any(|(extent, stride)| {
                let overlaps = stride <= reach;
                reach = reach.saturating_add((extent - 1).saturating_mul(stride));
                overlaps
            })
    }
}
