//! A tilefeed loading strategy of plain loads and stores.
//!
//! It takes any stride, offset and device, and converts or dequantizes on the way. It is why every
//! problem has an answer.

use tilefeed_core::prelude::*;

/// Each unit reads a vector of the operand and stores it in the stage, neighbouring units on
/// neighbouring addresses.
#[derive(Default)]
struct SyncStrided;

register_strategy!(SyncStrided);

impl PartialLoadingStrategy for SyncStrided {
    const NAME: &'static str = "sync_strided";
    const SIGNAL: Signal = Signal::Stores;
    type Job = StridedJob;

    fn tasks(&self, load: &Load) -> Tasks {
        Tasks::Shared(load.stage.vectors())
    }

    fn bind(&self, binding: Binding<'_>) -> GlobalTensorLaunch {
        binding.tensor()
    }
}

/// One unit's vectors of a stage.
#[derive(CubeType)]
struct StridedJob {
    sweep: Sweep,
}

#[cube]
impl LoadingJob for StridedJob {
    type Source = GlobalTensor;

    fn new(_source: &GlobalTensor, cursor: &Cursor, crew: Crew) -> StridedJob {
        let stage = comptime!(cursor.load.stage);
        StridedJob {
            sweep: Sweep::new(crew, stage, stage.width),
        }
    }

    fn execute_task(
        &self,
        #[comptime] task: u32,
        source: &GlobalTensor,
        cursor: &Cursor,
        stage: &mut Stage,
    ) {
        let (row, column) = self.sweep.piece(task);
        stage.write(row, column, source.read(cursor, row, column));
    }
}
