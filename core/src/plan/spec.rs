//! All that a kernel knows at compile time.

use super::Flow;
use super::registers::Registers;
use crate::backend::values::UNITS_PER_PLANE;
use crate::engine::{Arithmetic, Engine, Step};
use crate::loading::{Load, PartialLoadingStrategy, ScaleStream, Signal, Tasks};
use crate::output::bulk_store::BulkStore;
use crate::role::{Planes, Role};
use crate::schedule::Cut;
use crate::stage::ALIGNMENT;

/// A valid plan worked out for one class of problems. Equal specs share one compiled kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub engine: Engine,
    pub arithmetic: Arithmetic,
    pub cut: Cut,
    pub stages: u32,
    pub role: Role,
    pub planes: Planes,
    pub operands: [Stream; 2],
    /// The scales that are applied at each step.
    pub scales: [Option<ScaleStream>; 2],
    /// The compute capability, where the pipeline runs on mbarriers.
    pub sm: Option<u32>,
    pub bulk_store: bool,
    pub rebuild_jobs: bool,
}

/// One thing that every slot of the ring has a stage of, and how it gets there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stream {
    pub load: Load,
    pub signal: Signal,
    pub tasks: Tasks,
    pub flow: Flow,
    /// How many planes, from the first of the flow's, do the loading.
    pub planes: u32,
    /// Whether its stages are read through the async proxy.
    pub is_read_async: bool,
}

impl Stream {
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
    /// A, B, and then their scales.
    pub fn streams(&self) -> impl Iterator<Item = Stream> + use<> {
        let of_scales = |(operand, scales): (Stream, Option<ScaleStream>)| {
            Some(Stream {
                load: scales?.load(operand.load.side),
                signal: ScaleStream::SIGNAL,
                tasks: Tasks::Shared(scales?.entries),
                flow: operand.flow,
                planes: 1,
                is_read_async: false,
            })
        };
        let scales = self
            .operands
            .into_iter()
            .zip(self.scales)
            .filter_map(of_scales);
        self.operands.into_iter().chain(scales)
    }

    pub fn stream(&self, index: usize) -> Stream {
        self.streams().nth(index).expect("it counts the streams")
    }

    pub fn step(&self) -> Step {
        Step {
            engine: self.engine,
            arithmetic: self.arithmetic,
            tile: self.cut.tile,
            loads: self.operands.map(|stream| stream.load),
            scales: self.scales,
            is_interleaved: self.loading_planes(Flow::Main) > 0,
        }
    }

    pub fn registers(&self) -> Registers {
        Registers::deal(self)
    }

    pub fn bulk_store(&self) -> Option<BulkStore> {
        self.bulk_store.then(|| BulkStore {
            columns: self.cut.tile.n,
            planes: self.planes.compute,
            spare_registers: self.registers().spare(),
        })
    }

    pub fn units(&self) -> u32 {
        self.planes.total() * UNITS_PER_PLANE
    }

    pub fn has_barriers(&self) -> bool {
        self.sm.is_some()
    }

    /// An upper bound: CubeCL lays out shared memory in no fixed order, so any part may be padded, and
    /// each of the two sets of barriers may push a ring on to the next period.
    pub fn shared_bytes(&self) -> u32 {
        let rings = self
            .streams()
            .map(|stream| stream.load.stage.bytes() * self.stages);
        if !self.has_barriers() {
            return rings.sum();
        }
        let rings: u32 = rings.map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum();
        rings + 2 * ALIGNMENT + self.bulk_store().map_or(0, BulkStore::shared_bytes)
    }

    /// Arrivals in each phase of a `full` barrier.
    pub fn arrivals(&self) -> u32 {
        let arrivals = |stream: Stream| match stream.signal {
            Signal::Stores | Signal::Bytes => stream.planes,
            Signal::Copies => stream.units(),
        };
        self.streams().map(arrivals).sum()
    }

    /// How many planes of a flow load anything. Scales take the first of their operand's.
    pub fn loading_planes(&self, flow: Flow) -> u32 {
        let streams = self.operands.iter().filter(|stream| stream.flow == flow);
        streams.map(|stream| stream.planes).max().unwrap_or(0)
    }
}
