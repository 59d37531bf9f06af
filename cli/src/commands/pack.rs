//! `tilefeed pack`.

use std::path::PathBuf;

use tilefeed::{DType, Geometry};

use crate::args::float_dtype;
use crate::files::{Destination, Fault, StoredTensor};
use crate::output::outln;
use crate::{Error, limits, progress};

/// Columns of B in a default tile. Every width that wgmma is offered is a multiple of it.
const TILE_WIDTH: usize = 32;
/// Bytes of K in a default tile: the span of the widest swizzle, and the depth of a stage.
const TILE_DEPTH: usize = 128;

/// Store a weight in tiles, so that each of TMA's boxes is one run of memory
///
/// `tilefeed run` takes the packed file as B, like any other.
#[derive(clap::Args)]
#[command(after_help = "Example:
  tilefeed pack model.safetensors:transformer.h.0.mlp.c_fc.weight --dtype bf16 -o fc.safetensors")]
pub struct Args {
    /// The weight, K rows by N columns: x.npy or model.safetensors:tensor.name
    b: PathBuf,
    /// The packed file
    #[arg(short, long, value_name = "FILE.safetensors")]
    output: PathBuf,
    /// The weight is stored N by K, as a linear layer's is; the packed file is K by N
    #[arg(long)]
    transpose_b: bool,
    /// Convert the weight to f64, f32, f16 or bf16
    #[arg(long, value_name = "T", value_parser = float_dtype)]
    dtype: Option<DType>,
    /// The stored tile; a plan's MxNxK will do too [default: 32 by 128 bytes]
    #[arg(long, value_name = "NxK", value_parser = stored_tile)]
    tile: Option<[usize; 2]>,
}

pub fn run(args: Args) -> Result<(), Error> {
    let weight = StoredTensor::open(&args.b)?;
    let destination = Destination::safetensors(&args.output)?;
    destination.spare(&weight)?;
    let element = weight.element();
    let dtype = (args.dtype.or(element.dtype()))
        .ok_or_else(|| weight.error(Fault::Integers { element }))?;
    let tile @ [n, k] = args
        .tile
        .unwrap_or([TILE_WIDTH, TILE_DEPTH / dtype.size() as usize]);
    let (mut plain, mut source) = (weight.geometry(dtype), weight.source());
    if args.transpose_b {
        (plain, source) = (plain.transposed(), source.transposed());
    }

    let tiled = Geometry::tiled(&plain.clone().transposed().shape, tile, dtype)
        .map_err(|error| weight.error(error.into()))?;
    let copies = [weight.bytes(), limits::bytes(&plain), limits::bytes(&tiled)];
    limits::check_host(copies.into_iter().fold(0, u64::saturating_add))?;

    let shape = plain.shape.clone();
    progress::during("packing", || {
        destination.save_packed(&weight.load(plain)?.packed(tile)?, source)
    })?;
    outln!(
        "packed {shape:?} {dtype} in tiles of {n}x{k} (NxK): {}",
        args.output.display()
    )
}

fn stored_tile(text: &str) -> Result<[usize; 2], &'static str> {
    let sides: Result<Vec<u16>, _> = text.split(['x', 'X']).map(str::parse).collect();
    match sides.as_deref() {
        Ok(&[n, k] | &[_, n, k]) if n > 0 && k > 0 => Ok([n.into(), k.into()]),
        _ => Err("write NxK, as in 32x64, with sides from 1 to 65535"),
    }
}
