//! All that a kernel knows at compile time.

use crate::engine::WARPGROUP;
use crate::{DType, Engine, Flow, Load, Planes, Role, Signal, Tasks, Tile, UNITS_PER_PLANE};

/// A valid plan worked out for one class of problems. Equal specs share one compiled kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub engine: Engine,
    pub dtype: DType,
    pub tile: Tile,
    pub stages: u32,
    pub role: Role,
    pub planes: Planes,
    pub feeds: [FeedSpec; 2],
    /// The compute capability, where the pipeline runs on mbarriers.
    pub sm: Option<u32>,
    pub cluster: u32,
    pub split_k: bool,
    pub bulk_store: bool,
    pub rebuild_jobs: bool,
}

/// How one operand is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FeedSpec {
    pub load: Load,
    pub signal: Signal,
    pub tasks: Tasks,
    pub flow: Flow,
    /// How many planes, from the first of the flow's, do the loading.
    pub planes: u32,
}

impl FeedSpec {
    pub fn units(&self) -> u32 {
        self.planes * UNITS_PER_PLANE
    }

    /// How many tasks the busiest unit has.
    pub fn task_count(&self) -> u32 {
        match self.tasks {
            Tasks::Leader(count) => count,
            Tasks::Shared(pieces) => pieces.div_ceil(self.units()),
        }
    }

    /// How many units, from the first, have a piece in a task. Only the last task can have too few.
    pub fn busy_units(&self, task: u32) -> u32 {
        match self.tasks {
            Tasks::Leader(_) => self.units(),
            Tasks::Shared(pieces) => (pieces - task * self.units()).min(self.units()),
        }
    }
}

impl Spec {
    pub fn units(&self) -> u32 {
        self.planes.total() * UNITS_PER_PLANE
    }

    pub fn loads(&self) -> [Load; 2] {
        self.feeds.map(|feed| feed.load)
    }

    pub fn has_barriers(&self) -> bool {
        self.sm.is_some()
    }

    /// Arrivals in each phase of a `full` barrier.
    pub fn arrivals(&self) -> u32 {
        let arrivals = |feed: &FeedSpec| match feed.signal {
            Signal::Stores | Signal::Bytes => feed.planes,
            Signal::Copies => feed.units(),
        };
        self.feeds.iter().map(arrivals).sum()
    }

    /// Whether either operand is signalled so.
    pub fn signals(&self, signal: Signal) -> bool {
        self.feeds.iter().any(|feed| feed.signal == signal)
    }

    /// How many planes of a flow load anything.
    pub fn loading_planes(&self, flow: Flow) -> u32 {
        let feeds = self.feeds.iter().filter(|feed| feed.flow == flow);
        feeds.map(|feed| feed.planes).max().unwrap_or(0)
    }

    /// Sums that each computing unit holds.
    pub fn sums_per_unit(&self) -> u32 {
        self.tile.m * self.tile.n / (self.planes.compute * UNITS_PER_PLANE)
    }

    /// An estimate of the registers that a computing unit needs so as not to spill.
    pub fn registers(&self) -> u32 {
        let sums = self.sums_per_unit() * self.dtype.accumulator().size() / 4;
        let is_main =
            |feed: &&FeedSpec| feed.flow == Flow::Main && matches!(feed.tasks, Tasks::Shared(_));
        let loading = 16 * self.feeds.iter().filter(is_main).count() as u32;
        sums + self.engine.working_registers(self.dtype) + loading
    }

    /// What the compiler can give each unit of the cube: registers are dealt to planes in fours.
    pub fn register_limit(&self) -> u32 {
        (65_536 / self.units().next_multiple_of(WARPGROUP * UNITS_PER_PLANE) / 8 * 8).min(255)
    }
}
