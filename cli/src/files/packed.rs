//! A weight stored in tiles, as a .safetensors file.
//!
//! The weight `[.., K, N]` is the one tensor `[.., N / n, K / k, n, k]`, with zeros past its edges.
//! The file's metadata has what that shape cannot say.

use std::collections::{BTreeMap, HashMap};

use tilefeed::Geometry;

use super::Fault;

/// Raise it whenever a reader of the old format would misread the new.
pub const VERSION: &str = "1";

const VERSION_KEY: &str = "tilefeed.packed";
/// `[n, k]`, in JSON.
const TILE_KEY: &str = "tilefeed.tile";
/// `[.., K, N]`, in JSON.
const SHAPE_KEY: &str = "tilefeed.shape";

/// The tensor that a weight is saved as, and the metadata; `None` if it is not stored in tiles.
pub fn describe(weight: &Geometry) -> Option<(Geometry, BTreeMap<&'static str, String>)> {
    let [k, n] = weight.tiles?.shape;
    let notes = [
        (VERSION_KEY, VERSION.into()),
        (TILE_KEY, format!("{:?}", [n, k])),
        (SHAPE_KEY, format!("{:?}", weight.shape)),
    ];
    let stored = Geometry::row_major(&stored_shape(&weight.shape, [n, k])?, weight.dtype);
    Some((stored, notes.into()))
}

/// The weight that `stored` holds, or `stored` itself if the metadata does not say it is packed.
pub fn unpack(stored: Geometry, notes: &HashMap<String, String>) -> Result<Geometry, Fault> {
    match notes.get(VERSION_KEY) {
        None => return Ok(stored),
        Some(version) if version == VERSION => {}
        Some(version) => return Err(Fault::PackedVersion(version.clone())),
    }
    let numbers = |key| serde_json::from_str::<Vec<usize>>(notes.get(key)?).ok();
    let tile = (numbers(TILE_KEY).and_then(|tile| <[usize; 2]>::try_from(tile).ok()))
        .filter(|tile| !tile.contains(&0) && stored.shape.ends_with(tile))
        .ok_or(Fault::PackedMetadata(TILE_KEY))?;
    let shape = numbers(SHAPE_KEY)
        .filter(|shape| stored_shape(shape, tile).as_ref() == Some(&stored.shape))
        .ok_or(Fault::PackedMetadata(SHAPE_KEY))?;
    let turned = Geometry::row_major(&shape, stored.dtype).transposed();
    Ok(Geometry::tiled(&turned.shape, tile, stored.dtype)?.transposed())
}

fn stored_shape(weight: &[usize], [n, k]: [usize; 2]) -> Option<Vec<usize>> {
    let (batch, [rows, columns]) = weight.split_last_chunk()?;
    Some([batch, &[columns.div_ceil(n), rows.div_ceil(k), n, k]].concat())
}
