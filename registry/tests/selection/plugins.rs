//! Two strategies from outside the library. They decline until a config switches them on, so they
//! leave the other tests' choices alone.

use serde::Deserialize;
use tilefeed_core::prelude::*;
use tilefeed_core::{Options, OptionsError};

/// `spare` loads as it should. `faulty` fills only half of the stage.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Plugin<const IS_FAULTY: bool> {
    enabled: bool,
}

register_strategy!(Plugin<false>);
register_strategy!(Plugin<true>);

impl<const IS_FAULTY: bool> PartialLoadingStrategy for Plugin<IS_FAULTY> {
    const NAME: &'static str = if IS_FAULTY { "faulty" } else { "spare" };
    const SIGNAL: Signal = Signal::Stores;
    type Job = Job;

    fn configure(options: Options<'_>) -> Result<Self, OptionsError> {
        Self::deserialize(options)
    }

    fn check(&self, _: &Device, operand: &Operand, _: &Load) -> Result<(), Decline> {
        match self.enabled {
            true => Ok(()),
            false => Err(operand.decline("loader is switched off")),
        }
    }

    fn tasks(&self, load: &Load) -> Tasks {
        Tasks::Shared(load.stage.vectors() / if IS_FAULTY { 2 } else { 1 })
    }

    /// The model is to like the faulty one best.
    fn cost(&self, _: &Load) -> f32 {
        if IS_FAULTY { 0.0 } else { 20.0 }
    }

    fn bind(&self, binding: Binding<'_>) -> GlobalTensorLaunch {
        binding.tensor()
    }
}

#[derive(CubeType)]
struct Job {
    sweep: Sweep,
}

#[cube]
impl LoadingJob for Job {
    type Source = GlobalTensor;

    fn new(_source: &GlobalTensor, cursor: &Cursor, crew: Crew) -> Job {
        let stage = comptime!(cursor.load.stage);
        Job {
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
