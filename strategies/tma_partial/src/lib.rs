//! A tilefeed loading strategy for Hopper's tensor memory accelerator.
//!
//! One unit issues a bulk tensor copy for each panel of the stage. The hardware does the
//! addressing, the swizzle and the zeros beyond the edge, and counts the bytes onto the barrier.

mod job;
mod map;

use serde::Deserialize;
use tilefeed_core::prelude::*;
use tilefeed_core::{BatchCoordinateLaunch, DType, MapDim, Options, OptionsError};

use job::{BoxJob, LastTileLaunch, MappedOperandLaunch};
use map::Boxes;

/// The strategy, with the options of `[strategy.tma_partial]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TmaPartial {
    /// How many bytes L2 fetches from memory at a time: 0 (no promotion), 64, 128 or 256.
    l2_promotion: L2Promotion,
}

register_strategy!(TmaPartial);

impl PartialLoadingStrategy for TmaPartial {
    const NAME: &'static str = "tma_partial";
    const SIGNAL: Signal = Signal::Bytes;
    const MULTICAST: bool = true;
    type Job = BoxJob;

    fn configure(options: Options<'_>) -> Result<Self, OptionsError> {
        Self::deserialize(options)
    }

    fn check(&self, device: &Device, operand: &Operand, load: &Load) -> Result<(), Decline> {
        if !device.has_tma() {
            return Err(Decline::Lacks("TMA"));
        }
        operand.require_copyable(load, "TMA", 16)?;
        map::check(operand, load)
    }

    fn tasks(&self, load: &Load) -> Tasks {
        Tasks::Leader(Boxes::of(load).count())
    }

    fn cost(&self, _load: &Load) -> f32 {
        4.0
    }

    fn bind(&self, binding: Binding<'_>) -> MappedOperandLaunch {
        let Binding { operand, load, .. } = binding;
        // Described as TF32, f32 is rounded on the way in, where the tensor core would truncate it.
        let elem = match load.dtype {
            DType::F32 if load.tf32 => tf32::elem_type_native(),
            dtype => dtype.into(),
        };
        let map = |dims: &[MapDim]| {
            (binding.tensor_map(dims, elem))
                .with_swizzle(load.stage.swizzle.into())
                .with_prefetch(self.l2_promotion.0)
        };
        let last_tile = map::last_tile(operand, load);
        MappedOperandLaunch::new(
            map(&map::dims(operand, load)),
            last_tile
                .map(|(start, dims)| LastTileLaunch::new(map(&dims), start))
                .into(),
            BatchCoordinateLaunch::of(&operand.view),
        )
    }
}

#[derive(Deserialize)]
#[serde(try_from = "u32")]
struct L2Promotion(TensorMapPrefetch);

impl Default for L2Promotion {
    fn default() -> Self {
        Self(TensorMapPrefetch::B256)
    }
}

impl TryFrom<u32> for L2Promotion {
    type Error = String;

    fn try_from(bytes: u32) -> Result<Self, String> {
        match bytes {
            0 => Ok(Self(TensorMapPrefetch::None)),
            64 => Ok(Self(TensorMapPrefetch::B64)),
            128 => Ok(Self(TensorMapPrefetch::B128)),
            256 => Ok(Self(TensorMapPrefetch::B256)),
            _ => Err(format!(
                "l2_promotion is 0, 64, 128 or 256 bytes, not {bytes}"
            )),
        }
    }
}
