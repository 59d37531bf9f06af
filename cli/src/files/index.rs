//! The index of a sharded checkpoint, `model.safetensors.index.json`.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::{Fault, Input, names};

#[derive(Deserialize)]
struct Index {
    /// Each tensor's file, from the index's folder.
    weight_map: BTreeMap<String, PathBuf>,
}

/// The file that holds a tensor, and its name there.
pub fn shard(index: &Path, name: Option<&str>) -> Result<(PathBuf, Option<String>), Fault> {
    let input = Input::open(index)?;
    let text = input.json(0..input.len())?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let Index { weight_map } = serde_json::from_slice(text).map_err(Fault::Index)?;
    let (name, shard) = names::find(&weight_map, name)?;

    // Links stay unresolved: in Hugging Face's cache, each file is one into a folder of hashes.
    let path = index.parent().unwrap_or(index).join(shard);
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !shard.components().all(stays_inside) || !path.is_file() {
        let (name, shard) = (name.clone(), shard.clone());
        return Err(Fault::Shard { name, shard });
    }
    Ok((path, Some(name.clone())))
}
