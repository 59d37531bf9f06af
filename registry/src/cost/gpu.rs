//! The cost of a plan on a GPU. Most constants are fitted to times on an H100 SXM, at 1755 clocks a
//! microsecond; what sets other cards apart comes from their published rates.

use tilefeed_core::{
    DType, Device, Engine, Flow, Loading, Plan, Problem, Side, Signal, Tasks, UNITS_PER_PLANE,
    ValidPlan, View,
};

use super::{instructions, steps, sums_per_unit, tasks, tiles};

/// Clocks from a request to global memory until its data arrive, on a busy device.
const LATENCY: f64 = 1350.0;
/// Clocks that one more kernel launch costs.
const LAUNCH: f64 = 5600.0;
/// A handicap in clocks, not a fitted one, for a strategy whose units share a stage. Without it,
/// near ties change the loader, and so the kernel, from one M to the next.
const ADDRESSING: f64 = 400.0;
/// Bytes of shared memory that add a clock to a launch: a ring takes time to fill and to drain.
const RING_RATE: f64 = 1500.0;
/// Bytes a clock out of one processor's shared memory.
const SHARED_RATE: f64 = 128.0;
/// Bytes a clock from L2: to one processor alone, and to each when all ask.
const L2_RATE: (f64, f64) = (118.0, 60.0);
/// Bytes a clock of zeros that TMA fills a box with, where it hangs over its tensor's edge.
const ZERO_FILL_RATE: f64 = 19.0;
/// Bytes a clock that leave a processor's sums: by the bulk store, and by plain stores.
const STORE_RATE: (f64, f64) = (42.0, 20.0);
/// Instructions that a processor issues in a clock, each for one plane.
const SCHEDULERS: f64 = 4.0;
/// Clocks that a loading plane takes over an instruction, as most wait for the one before.
const ISSUE: f64 = 8.5;
/// Clocks that a plane waits for each round of eight plain loads.
const PLAIN_LOADS: f64 = 330.0;
/// Clocks that a plane waits for `ldmatrix`, for each 32 bytes of K.
const FRAGMENTS: f64 = 24.0;
/// Clocks of waiting and signalling in each step.
const HANDOVER: f64 = 10.0;
/// A full device is held back by its power limit. This weighs a clock of multiplying, and one of
/// fetching, against it.
const POWER: (f64, f64) = (0.98, 0.08);
/// Registers in a processor. wgpu does not say, so it is NVIDIA's figure everywhere.
const REGISTERS: f64 = 65_536.0;
/// The factor for a step whose sums may not fit in registers.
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

/// How a launch's tiles lie on the processors.
#[derive(Clone, Copy)]
struct Occupancy {
    /// Tiles of the busiest processor, which sets the time however empty the last wave is.
    turns: f64,
    /// Cubes that share a processor.
    resident: f64,
    /// The share of the device that has work, over all turns.
    busy: f64,
}

impl Gpu {
    pub fn of(device: &Device) -> Self {
        let (tensor_rate, f32_rate, f64_rate, memory_rate, mma_share) = match device.sm() {
            Some(90 | 100) => (4096.0, 256.0, 128.0, 12.8, 0.51),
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
        let occupancy = self.occupancy(problem, plan, valid);
        let Occupancy {
            turns, resident, ..
        } = occupancy;
        let step = self.step(problem, plan, valid, occupancy);
        let out_size = if plan.split_k > 1 {
            problem.dtype.accumulator()
        } else {
            problem.out.dtype
        }
        .size();
        let out_bytes =
            f64::from(plan.tile.m.min(problem.m) * plan.tile.n.min(problem.n) * out_size);
        let store_rate = if plan.bulk_store {
            STORE_RATE.0
        } else {
            STORE_RATE.1
        };
        // Each plane stores its own sums, and it takes two on each scheduler to reach that rate.
        let storers = f64::from(valid.planes().compute) * resident / (2.0 * SCHEDULERS);
        let store = out_bytes / (store_rate * storers.min(1.0));
        // Load-only planes fill the ring for the next tile while this one is stored.
        let fills = if plan.engine == Engine::Wgmma && valid.planes().load_only > 0 {
            1.0
        } else {
            turns / resident
        };
        let on_chip = turns * (steps(problem, plan) * step + store) + (fills - 1.0) * LATENCY;

        let traffic: f64 = [&problem.a, &problem.b, &problem.out]
            .into_iter()
            .map(bytes)
            .sum();
        let memory_rate = self.memory_rate * f64::from(self.processors);
        let cluster_syncs = f64::from(plan.cluster - 1) * LATENCY / 2.0;
        let addressing = Side::BOTH.map(|side| match valid.loading(side).tasks {
            Tasks::Shared(_) => ADDRESSING,
            Tasks::Leader(_) => 0.0,
        });
        let ends = LATENCY
            + cluster_syncs
            + addressing.iter().sum::<f64>()
            + f64::from(valid.shared_bytes()) / RING_RATE;
        let main = overlapped([on_chip, traffic / memory_rate]) + ends;
        if plan.split_k == 1 {
            return main;
        }
        main + LAUNCH + tiles(problem, plan) * out_bytes / memory_rate
    }

    fn occupancy(&self, problem: &Problem, plan: &Plan, valid: &ValidPlan) -> Occupancy {
        let waves = tiles(problem, plan) / f64::from(self.processors);
        let turns = waves.ceil();
        let room = match plan.engine {
            Engine::Wgmma => 1.0,
            _ => (self.shared_bytes / f64::from(valid.shared_bytes()))
                .min(REGISTERS / cube_registers(valid)),
        };
        Occupancy {
            turns,
            resident: room.floor().clamp(1.0, turns),
            busy: waves / turns,
        }
    }

    /// The processor's time for one step of one of its cubes.
    fn step(&self, problem: &Problem, plan: &Plan, valid: &ValidPlan, occupancy: Occupancy) -> f64 {
        let Occupancy { resident, busy, .. } = occupancy;
        let loads = Side::BOTH.map(|side| valid.loading(side));
        let total = |term: &dyn Fn(&Loading) -> f64| loads.iter().map(term).sum::<f64>();
        let in_flow = |flow, term: &dyn Fn(&Loading) -> f64| {
            total(&|load| if load.flow == flow { term(load) } else { 0.0 })
        };

        let planes = f64::from(valid.planes().compute);
        let busy_schedulers = (planes * resident / SCHEDULERS).min(1.0);
        let math = self.math(problem.dtype, plan, planes) / busy_schedulers;
        // The other planes of a scheduler multiply while one waits.
        let fragments = match plan.engine {
            Engine::Mma => FRAGMENTS * f64::from(plan.tile.k * problem.dtype.size() / 32),
            _ => 0.0,
        } / (resident * (planes / SCHEDULERS).ceil());
        let shared = fragment_bytes(problem.dtype, plan, planes) / SHARED_RATE;
        let fetching = total(&|load| fetching(problem, load, occupancy));

        let producing = in_flow(Flow::LoadOnly, &issuing);
        let interrupted = in_flow(Flow::Main, &|load| issuing(load) + HANDOVER);
        let slots = total(&instructions) / SCHEDULERS;
        // wgmma holds a stage until the next is under way.
        let held = if plan.engine == Engine::Wgmma {
            1.5
        } else {
            1.0
        };

        let step = overlapped([
            math + fragments + slots + (interrupted + HANDOVER) / resident,
            POWER.0 * math * busy + POWER.1 * fetching,
            shared,
            fetching,
            producing / resident,
            LATENCY / (f64::from(plan.stages) - held) / resident,
        ]);
        let spills =
            sums_per_unit(plan, valid) > self.most_sums || cube_registers(valid) > REGISTERS;
        if spills { step * SPILLING } else { step }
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
            (Engine::Unit, 2) => 5.3,
            (Engine::Unit, _) => 1.8,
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
        .map(|time| time.powi(6))
        .sum::<f64>()
        .powf(1.0 / 6.0)
}

/// Clocks that a loading plane spends on a stage. Asynchronous copies land while it moves on.
fn issuing(load: &Loading) -> f64 {
    let stalls = match load.signal {
        Signal::Stores => {
            let reads = tasks(load) * f64::from(load.load.stage.width / load.load.width);
            PLAIN_LOADS * (reads / 8.0).ceil()
        }
        // Every unit arrives on the barrier, one after another.
        Signal::Copies => f64::from(UNITS_PER_PLANE),
        Signal::Bytes => 0.0,
    };
    ISSUE * tasks(load) * f64::from(load.cost) + stalls
}

/// Clocks to bring a stage from L2. What hangs over the edge is not read, but TMA takes longer
/// over its zeros than over data.
fn fetching(problem: &Problem, loading: &Loading, occupancy: Occupancy) -> f64 {
    let load = loading.load;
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
    let bytes = |lines: u32| f64::from(lines * depth * load.dtype.size());
    let zeros = match loading.signal {
        Signal::Bytes => bytes(outer.saturating_sub(extent)),
        Signal::Copies | Signal::Stores => 0.0,
    };
    // In a single wave, multicast does not repay the cubes' waiting for each other.
    let sharers = if occupancy.turns > 1.0 {
        load.multicast
    } else {
        1
    };
    let rate = (L2_RATE.1 / occupancy.busy).min(L2_RATE.0);
    bytes(outer.min(extent)) / f64::from(sharers) / rate + zeros / ZERO_FILL_RATE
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
