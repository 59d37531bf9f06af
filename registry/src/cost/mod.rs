//! Ranks valid plans without running them.
//!
//! The model counts the clocks of the busiest processor. It knows a strategy only by its signal, its
//! tasks and its own hint. Its figures order plans; they are not predictions.

mod constants;
mod fitted;
mod gpu;
mod software;

use tilefeed_core::{
    Device, DeviceKind, Loading, Plan, Problem, Tasks, UNITS_PER_PLANE, ValidPlan,
};

pub use constants::Constants;
use gpu::Gpu;
use software::Software;

/// What runs a device's kernels.
#[derive(Clone, Copy)]
pub(crate) enum Machine {
    Gpu(Gpu<'static>),
    Software(Software),
}

impl Machine {
    pub fn of(device: &Device) -> Self {
        match device.kind() {
            DeviceKind::Gpu | DeviceKind::Simulator => {
                Self::Gpu(Gpu::new(device, &Constants::FITTED))
            }
            DeviceKind::SoftwareDriver => Self::Software(Software::here()),
        }
    }

    /// How many cubes it takes to leave nothing idle.
    pub fn processors(&self) -> u32 {
        match self {
            Self::Gpu(gpu) => gpu.processors,
            Self::Software(software) => software.cores,
        }
    }

    /// The cost of a whole problem.
    ///
    /// Choosing skips a family of plans by a bound, which needs two things of this. Split-K, the
    /// store and the depth are read from `plan` alone; and neither a deeper ring there, nor less
    /// shared memory in `valid`, ever costs more.
    pub fn clocks(&self, problem: &Problem, plan: &Plan, valid: &ValidPlan) -> f64 {
        let problem = &plan.oriented(problem);
        match self {
            Self::Gpu(gpu) => gpu.clocks(problem, plan, valid),
            Self::Software(software) => software.clocks(problem, plan, valid),
        }
    }
}

/// Tiles over all batches and parts of K. A cluster has all its tiles, even past the edge.
fn tiles(problem: &Problem, plan: &Plan) -> f64 {
    let down = problem.m.div_ceil(plan.tile.m * plan.cluster) * plan.cluster;
    let counts = [
        down,
        problem.n.div_ceil(plan.tile.n),
        problem.batches,
        plan.split_k,
    ];
    counts.into_iter().map(f64::from).product::<f64>().max(1.0)
}

/// Steps through K for one tile.
fn steps(problem: &Problem, plan: &Plan) -> f64 {
    f64::from(problem.k.div_ceil(plan.tile.k).div_ceil(plan.split_k))
}

/// Sums that each computing unit holds.
fn sums_per_unit(plan: &Plan, valid: &ValidPlan) -> f64 {
    f64::from(plan.tile.m * plan.tile.n / (valid.planes().compute * UNITS_PER_PLANE))
}

/// Tasks of the busiest unit.
fn tasks(load: &Loading) -> f64 {
    f64::from(match load.tasks {
        Tasks::Leader(count) => count,
        Tasks::Shared(pieces) => pieces.div_ceil(load.planes * UNITS_PER_PLANE),
    })
}

/// Instructions that all the loading planes issue to fill one stage.
fn instructions(load: &Loading) -> f64 {
    tasks(load) * f64::from(load.cost) * f64::from(load.planes)
}
