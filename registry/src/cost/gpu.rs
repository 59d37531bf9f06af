//! The cost of a plan on a GPU, from published rates.

use tilefeed_core::{
    DType, Device, Engine, Flow, Loading, Plan, Problem, Side, Signal, UNITS_PER_PLANE, ValidPlan,
    View,
};

use super::{instructions, steps, sums_per_unit, tasks, tiles};

/// Clocks from a request to global memory until its data arrive, on a busy device.
const LATENCY: f64 = 900.0;
/// Clocks that one more kernel launch costs.
const LAUNCH: f64 = 4000.0;
/// Bytes a clock in and out of one processor's shared memory.
const SHARED_RATE: f64 = 128.0;
/// Bytes a clock from L2: to one processor alone, and to each when all ask.
const L2_RATE: (f64, f64) = (64.0, 44.0);
/// Instructions that a processor issues in a clock, each for one plane.
const SCHEDULERS: f64 = 4.0;
/// Clocks of waiting and signalling in each step.
const HANDOVER: f64 = 40.0;
/// Registers in a processor. wgpu does not say, so it is NVIDIA's figure everywhere.
const REGISTERS: f64 = 65_536.0;
/// The factor for multiplying into sums that may not fit in registers.
const SPILLING: f64 = 2.0;

/// A device's rates, for each processor and clock.
#[derive(Clone, Copy)]
pub(crate) struct Gpu {
    pub processors: u32,
    shared_bytes: f64,
    /// FLOP on 16-bit types.
    tensor_rate: f64,
    f32_rate: f64,
    f64_rate: f64,
    /// Bytes from DRAM.
    memory_rate: f64,
    /// What `mma.sync` reaches of `tensor_rate`.
    mma_share: f64,
    /// Sums that a unit is sure to hold.
    most_sums: f64,
}

impl Gpu {
    pub fn of(device: &Device) -> Self {
        let (tensor_rate, f32_rate, f64_rate, memory_rate, mma_share) = match device.sm() {
            Some(90 | 100) => (4096.0, 256.0, 128.0, 14.0, 0.55),
            Some(80) => (2048.0, 128.0, 64.0, 10.0, 0.9),
            _ => (512.0, 256.0, 4.0, 4.0, 0.9),
        };
        Self {
            // wgpu does not say; this is a small integrated GPU.
            processors: device.processors().unwrap_or(16),
            shared_bytes: f64::from(device.shared_bytes().max(64 << 10)),
            tensor_rate,
            f32_rate,
            f64_rate,
            memory_rate,
            mma_share,
            // Plans for CUDA are checked against its registers. wgpu does not say how many there are.
            most_sums: device.sm().map_or(64.0, |_| f64::INFINITY),
        }
    }

    pub fn clocks(&self, problem: &Problem, plan: &Plan, valid: &ValidPlan) -> f64 {
        let processors = f64::from(self.processors);
        let tiles = tiles(problem, plan);
        // The busiest processor sets the time, however empty the last wave is.
        let turns = (tiles / processors).ceil();
        let resident = self.resident(plan, valid).min(turns);
        let l2_rate = (L2_RATE.1 * processors / tiles.min(processors)).min(L2_RATE.0);
        // In a single wave, multicast is known not to repay the cubes' waiting for each other.
        let fetching = |side| {
            let load = valid.loading(side);
            let sharers = if turns > 1.0 { load.load.multicast } else { 1 };
            fetched_bytes(problem, &load) / f64::from(sharers) / l2_rate
        };
        let fetching = fetching(Side::A) + fetching(Side::B);

        let step = self.step(problem, plan, valid, resident, fetching);
        let out_size = if plan.split_k > 1 {
            problem.dtype.accumulator()
        } else {
            problem.out.dtype
        }
        .size();
        let out_bytes =
            f64::from(plan.tile.m.min(problem.m) * plan.tile.n.min(problem.n) * out_size);
        let store = out_bytes
            / if plan.bulk_store {
                SHARED_RATE / 2.0
            } else {
                L2_RATE.1 / 2.0
            };
        // Load-only planes fill the ring for the next tile while this one is stored.
        let fills = if plan.engine == Engine::Wgmma && valid.planes().load_only > 0 {
            1.0
        } else {
            turns / resident
        };
        let cluster_syncs = f64::from(plan.cluster - 1) * LATENCY;
        let on_chip =
            turns * (steps(problem, plan) * step + store) + fills * LATENCY + cluster_syncs;

        let traffic: f64 = [&problem.a, &problem.b, &problem.out]
            .into_iter()
            .map(bytes)
            .sum();
        let main = overlapped([on_chip, traffic / (self.memory_rate * processors)]);
        if plan.split_k == 1 {
            return main;
        }
        let partial_sums = tiles * out_bytes;
        main + LAUNCH + partial_sums / (self.memory_rate * processors)
    }

    /// How many cubes share a processor.
    fn resident(&self, plan: &Plan, valid: &ValidPlan) -> f64 {
        if plan.engine == Engine::Wgmma {
            return 1.0;
        }
        (self.shared_bytes / f64::from(valid.shared_bytes()))
            .min(REGISTERS / cube_registers(valid))
            .floor()
            .max(1.0)
    }

    /// The processor's time for one step of one of its `resident` cubes, of which `fetching`
    /// is what L2 takes.
    fn step(
        &self,
        problem: &Problem,
        plan: &Plan,
        valid: &ValidPlan,
        resident: f64,
        fetching: f64,
    ) -> f64 {
        let loads = Side::BOTH.map(|side| valid.loading(side));
        let total = |term: &dyn Fn(&Loading) -> f64| loads.iter().map(term).sum::<f64>();
        let in_flow = |flow, term: &dyn Fn(&Loading) -> f64| {
            total(&|load| if load.flow == flow { term(load) } else { 0.0 })
        };

        let planes = f64::from(valid.planes().compute);
        let busy_schedulers = (planes * resident / SCHEDULERS).min(1.0);
        let mut math = self.math(problem.dtype, plan, planes) / busy_schedulers;
        if sums_per_unit(plan, valid) > self.most_sums || cube_registers(valid) > REGISTERS {
            math *= SPILLING;
        }
        let staged = total(&|load| f64::from(load.load.stage.bytes()));
        let shared = (staged + fragment_bytes(problem.dtype, plan, planes)) / SHARED_RATE;

        // A plane issues an instruction every other clock at best, and waits out each round of
        // plain loads. Asynchronous ones are hidden by the depth of the ring.
        let issuing = |load: &Loading| 2.0 * tasks(load) * f64::from(load.cost);
        let stalls = |load: &Loading| match load.signal {
            Signal::Stores => LATENCY * (tasks(load) / 8.0).ceil(),
            // Every unit arrives on the barrier, one after another.
            Signal::Copies => f64::from(UNITS_PER_PLANE),
            Signal::Bytes => 0.0,
        };
        let producing = in_flow(Flow::LoadOnly, &|load| issuing(load) + stalls(load));
        let interrupted = in_flow(Flow::Main, &|load| issuing(load) + stalls(load) + HANDOVER);
        let ahead = f64::from(plan.stages - 1);
        let slots = total(&instructions) / SCHEDULERS;

        let computing = math + slots + (interrupted + HANDOVER) / resident;
        overlapped([
            computing,
            shared,
            fetching,
            producing / resident,
            LATENCY / ahead / resident,
        ])
    }

    fn math(&self, dtype: DType, plan: &Plan, planes: f64) -> f64 {
        let tensor_rate = self.tensor_rate * 2.0 / f64::from(dtype.size());
        let rate = match (plan.engine, dtype) {
            (Engine::Wgmma, _) => tensor_rate,
            (Engine::Mma, _) => tensor_rate * self.mma_share,
            (Engine::Unit, DType::F64) => self.f64_rate,
            (Engine::Unit, _) => self.f32_rate,
        };
        let sums = f64::from(plan.tile.m * plan.tile.n);
        // A unit's reads, and the widening of 16-bit elements, take issue slots from its multiplies.
        // The smaller its register tile, the more of them there are to each.
        let slots_an_element = match (plan.engine, dtype.size()) {
            (Engine::Unit, 2) => 4.0,
            (Engine::Unit, _) => 0.5,
            _ => 0.0,
        };
        let elements_a_sum = 2.0 * (planes * f64::from(UNITS_PER_PLANE) / sums).sqrt();
        2.0 * sums * f64::from(plan.tile.k) / rate * (1.0 + slots_an_element * elements_a_sum)
    }
}

fn cube_registers(valid: &ValidPlan) -> f64 {
    f64::from(valid.registers() * valid.planes().total() * UNITS_PER_PLANE)
}

/// The time of things that happen at once: a little over the longest, so that none is ever free.
fn overlapped<const N: usize>(times: [f64; N]) -> f64 {
    times
        .iter()
        .map(|time| time.powi(4))
        .sum::<f64>()
        .sqrt()
        .sqrt()
}

/// Bytes of a stage that come from L2. What hangs over the edge is not read.
fn fetched_bytes(problem: &Problem, load: &Loading) -> f64 {
    let load = load.load;
    let (outer, depth) = if load.k_major {
        (load.stage.rows, load.stage.columns)
    } else {
        (load.stage.columns, load.stage.rows)
    };
    let extent = if load.side == Side::A {
        problem.m
    } else {
        problem.n
    };
    f64::from(outer.min(extent) * depth * load.dtype.size())
}

/// Bytes that the engine reads from shared memory in a step.
fn fragment_bytes(dtype: DType, plan: &Plan, planes: f64) -> f64 {
    let (m, n) = (f64::from(plan.tile.m), f64::from(plan.tile.n));
    // Each reader takes the two sides of its share of the tile, here taken for a square.
    let sides = |readers: f64| 2.0 * (m * n * readers).sqrt();
    let rows = match plan.engine {
        Engine::Wgmma => m + n * m / 64.0,
        Engine::Mma => sides(planes),
        // Half of a plane's reads are broadcasts.
        Engine::Unit => sides(planes * f64::from(UNITS_PER_PLANE)) / 2.0,
    };
    rows * f64::from(plan.tile.k * dtype.size())
}

/// Bytes in a tensor, counting what is broadcast once.
fn bytes(view: &View) -> f64 {
    let batches: f64 = view
        .batch
        .iter()
        .filter(|&&(_, stride)| stride > 0)
        .map(|&(extent, _)| f64::from(extent))
        .product();
    batches * f64::from(view.rows) * f64::from(view.columns) * f64::from(view.dtype.size())
}
