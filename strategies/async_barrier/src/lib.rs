//! A tilefeed loading strategy of `cp.async` copies, for sm_80 and up.
//!
//! The copies go from global to shared memory without passing through registers, and complete on
//! the stage's barrier. They need less alignment than TMA: 4 bytes.

use tilefeed_core::prelude::*;

/// Every loading unit copies pieces of 16, 8 or 4 bytes, as wide as the operand's alignment allows.
#[derive(Default)]
struct AsyncBarrier;

register_strategy!(AsyncBarrier);

impl PartialLoadingStrategy for AsyncBarrier {
    const NAME: &'static str = "async_barrier";
    const SIGNAL: Signal = Signal::Copies;
    type Job = CopyJob;

    fn check(&self, _device: &Device, operand: &Operand, load: &Load) -> Result<(), Decline> {
        operand.require_copyable(load, "cp.async", 4)
    }

    fn tasks(&self, load: &Load) -> Tasks {
        Tasks::Shared(load.stage.bytes() / load.alignment)
    }

    fn cost(&self, load: &Load) -> f32 {
        if load.check_rows || load.check_columns {
            6.0
        } else {
            3.0
        }
    }

    fn bind(&self, binding: Binding<'_>) -> GlobalTensorLaunch {
        binding.tensor()
    }
}

/// One unit's pieces of a stage.
#[derive(CubeType)]
struct CopyJob {
    sweep: Sweep,
}

#[cube]
impl LoadingJob for CopyJob {
    type Source = GlobalTensor;

    fn new(_source: &GlobalTensor, cursor: &Cursor, crew: Crew) -> CopyJob {
        let load = comptime!(cursor.load);
        CopyJob {
            sweep: Sweep::new(crew, load.stage, load.alignment / load.dtype.size()),
        }
    }

    fn execute_task(
        &self,
        #[comptime] task: u32,
        source: &GlobalTensor,
        cursor: &Cursor,
        stage: &mut Stage,
    ) {
        let bytes = comptime!(cursor.load.alignment);
        let size = comptime!(cursor.load.dtype.size());

        let (row, column) = self.sweep.piece(task);
        let from = source.address(cursor, row, column);
        let to = stage.address(row, column);
        let inside = cursor.available(row, column, bytes / size) * size;
        ptx::cp_async::copy::<GlobalVector>(to, from, inside, bytes);
    }
}
