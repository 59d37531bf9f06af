//! A tilefeed loading strategy for Hopper's tensor memory accelerator.
//!
//! One unit issues a bulk tensor copy for each panel of the stage. The hardware does the
//! addressing, the swizzle and the zeros beyond the edge, and counts the bytes onto the barrier.

use tilefeed_core::prelude::*;
use tilefeed_core::serde::{self, Deserialize};
use tilefeed_core::{Options, OptionsError};

/// The strategy, with the options of `[strategy.tma_partial]`.
#[derive(Default, Deserialize)]
#[serde(crate = "self::serde", default, deny_unknown_fields)]
struct TmaPartial {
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
        operand.require_mappable(device, load)
    }

    fn tasks(&self, load: &Load) -> Tasks {
        Boxes::tasks(load)
    }

    fn cost(&self, _load: &Load) -> f32 {
        4.0
    }

    fn bind(&self, binding: Binding<'_>) -> MappedTensorLaunch {
        binding.mapped(self.l2_promotion.0.unwrap_or(TensorMapPrefetch::B256))
    }
}

/// The boxes of one stage, a task each.
#[derive(CubeType)]
struct BoxJob {
    boxes: Boxes,
}

#[cube]
impl LoadingJob for BoxJob {
    type Source = MappedTensor;

    fn new(_source: &MappedTensor, cursor: &Cursor, crew: Crew) -> BoxJob {
        let boxes = Boxes::new(crew, comptime!(cursor.load));
        BoxJob { boxes }
    }

    fn execute_task(
        &self,
        #[comptime] task: u32,
        source: &MappedTensor,
        cursor: &Cursor,
        stage: &mut Stage,
    ) {
        let (row, column) = self.boxes.piece(task);
        let (to, from) = (
            stage.address(row, column),
            source.point(cursor, row, column),
        );
        ptx::tma::load(to, &from, stage.barrier(), comptime!(cursor.load.multicast));
    }
}

/// How many bytes L2 fetches from memory at a time.
#[derive(Default, Deserialize)]
#[serde(crate = "self::serde", try_from = "u32")]
struct L2Promotion(Option<TensorMapPrefetch>);

impl TryFrom<u32> for L2Promotion {
    type Error = String;

    fn try_from(bytes: u32) -> Result<Self, String> {
        Ok(Self(Some(match bytes {
            0 => TensorMapPrefetch::None,
            64 => TensorMapPrefetch::B64,
            128 => TensorMapPrefetch::B128,
            256 => TensorMapPrefetch::B256,
            _ => Err(format!(
                "l2_promotion is 0, 64, 128 or 256 bytes, not {bytes}"
            ))?,
        })))
    }
}
