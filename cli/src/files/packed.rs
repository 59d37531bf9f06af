//! A weight stored in tiles, as a .safetensors file.
//!
//! The weight `[.., K, N]` is the one tensor `[.., N / n, K / k, n, k]`, with zeros past its edges.
//! The file's metadata has what that shape cannot say.

use std::collections::{BTreeMap, HashMap};

use tilefeed::Geometry;

use super::Fault;

/// Add one whenever a reader of the old format would misread the new. The second has
/// `TRANSPOSED_KEY`, which only a weight that takes scales needs.
pub const VERSIONS: [&str; 2] = ["1", "2"];

const VERSION_KEY: &str = "tilefeed.packed";
/// `[n, k]`, in JSON.
const TILE_KEY: &str = "tilefeed.tile";
/// `[.., K, N]`, in JSON.
const SHAPE_KEY: &str = "tilefeed.shape";
/// Whether the weight was N by K before it was packed, in JSON.
const TRANSPOSED_KEY: &str = "tilefeed.transposed";

/// How a weight lay before it was packed. Its scales, in a file of their own, may still lie so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// As it does now. So does any tensor that is not packed.
    Upright,
    Transposed,
    /// Version 1 does not say.
    Unknown,
}

impl Source {
    pub fn transposed(self) -> Self {
        match self {
            Self::Upright => Self::Transposed,
            Self::Transposed => Self::Upright,
            Self::Unknown => Self::Unknown,
        }
    }

    /// Whether `scales` lie across `weight`. Those of a transposed weight may have been made for the
    /// source or for the packed file, and only a square weight leaves a doubt which.
    pub(super) fn transposes(
        self,
        weight: &Geometry,
        scales: &Geometry,
        block: [usize; 2],
    ) -> Result<bool, Fault> {
        let (Some(&[k, n]), Some(&[rows, columns])) =
            (weight.shape.last_chunk(), scales.shape.last_chunk())
        else {
            return Ok(false);
        };
        let fits = |rows, columns| match block {
            [1, 1] => [1, k].contains(&rows) && [1, n].contains(&columns),
            _ => [rows, columns] == [k.div_ceil(block[0]), n.div_ceil(block[1])],
        };
        if self == Self::Upright || [rows, columns] == [1, 1] || !fits(columns, rows) {
            return Ok(false);
        } else if !fits(rows, columns) {
            return Ok(true);
        }
        let otherwise = match (self, rows) {
            // One for each column, which is how the packed file takes them whatever its source.
            (Self::Unknown, 1) => return Ok(false),
            (Self::Unknown, _) => "or pack the weight again, which records how it lay",
            (_, 1) => {
                "or as [.., N, 1]; scales along K need the weight unpacked, or packed from K by N"
            }
            _ => return Ok(true),
        };
        Err(Fault::AmbiguousScales {
            shape: scales.shape.clone(),
            side: n,
            otherwise,
        })
    }
}

/// The tensor that a weight is saved as, and the metadata; `None` if it is not stored in tiles.
pub fn describe(
    weight: &Geometry,
    source: Source,
) -> Option<(Geometry, BTreeMap<&'static str, String>)> {
    let [k, n] = weight.tiles?.shape;
    let has_source = weight.dtype.is_quantized() && source != Source::Unknown;
    let mut notes = BTreeMap::from([
        (VERSION_KEY, VERSIONS[usize::from(has_source)].into()),
        (TILE_KEY, format!("{:?}", [n, k])),
        (SHAPE_KEY, format!("{:?}", weight.shape)),
    ]);
    if has_source {
        notes.insert(TRANSPOSED_KEY, (source == Source::Transposed).to_string());
    }
    let stored = Geometry::row_major(&stored_shape(&weight.shape, [n, k])?, weight.dtype);
    Some((stored, notes))
}

/// The weight that `stored` holds, or `stored` itself if the metadata does not say it is packed.
pub fn unpack(
    stored: Geometry,
    notes: &HashMap<String, String>,
) -> Result<(Geometry, Source), Fault> {
    let note = |key| notes.get(key).map(String::as_str);
    let source = match (note(VERSION_KEY), note(TRANSPOSED_KEY)) {
        (None, _) => return Ok((stored, Source::Upright)),
        (Some("1"), _) => Source::Unknown,
        (Some("2"), Some("false")) => Source::Upright,
        (Some("2"), Some("true")) => Source::Transposed,
        (Some("2"), _) => return Err(Fault::PackedMetadata(TRANSPOSED_KEY)),
        (Some(version), _) => return Err(Fault::PackedVersion(version.into())),
    };
    let numbers = |key| serde_json::from_str::<Vec<usize>>(note(key)?).ok();
    let tile = (numbers(TILE_KEY).and_then(|tile| <[usize; 2]>::try_from(tile).ok()))
        .filter(|tile| !tile.contains(&0) && stored.shape.ends_with(tile))
        .ok_or(Fault::PackedMetadata(TILE_KEY))?;
    let shape = numbers(SHAPE_KEY)
        .filter(|shape| stored_shape(shape, tile).as_ref() == Some(&stored.shape))
        .ok_or(Fault::PackedMetadata(SHAPE_KEY))?;
    let turned = Geometry::row_major(&shape, stored.dtype).transposed();
    let weight = Geometry::tiled(&turned.shape, tile, stored.dtype)?.transposed();
    Ok((weight, source))
}

fn stored_shape(weight: &[usize], [n, k]: [usize; 2]) -> Option<Vec<usize>> {
    let (batch, [rows, columns]) = weight.split_last_chunk()?;
    Some([batch, &[columns.div_ceil(n), rows.div_ceil(k), n, k]].concat())
}
