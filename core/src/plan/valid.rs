//! The checks that turn a plan into the spec of a kernel.

use super::{FeedSpec, Spec};
use crate::engine::WARPGROUP;
use crate::kernel::{bulk_store, ring};
use crate::{
    DType, Decline, Device, Engine, Flow, Load, MAX_EXTENT, Operand, Plan, Planes, Plugins,
    Problem, ReaderMode, Role, Side, Signal, Tasks, UNITS_PER_PLANE,
};

/// The most slots that a ring can have.
pub const MAX_STAGES: u32 = 16;
/// The most parts that K can be cut into.
pub const MAX_SPLIT_K: u32 = 1024;
/// The most planes that only load. One warpgroup keeps any loader's memory requests in flight.
const MAX_LOAD_ONLY_PLANES: u32 = WARPGROUP;

/// A plan that has passed every check for one problem on one device, and what follows from it.
#[derive(Clone, Debug)]
pub struct ValidPlan {
    pub(crate) spec: Spec,
    work_items: u32,
    cubes: u32,
    costs: [f32; 2],
}

impl ValidPlan {
    /// Checks `plan`, and gives the first reason for which it cannot run.
    pub fn new(
        plugins: &Plugins,
        device: &Device,
        problem: &Problem,
        plan: &Plan,
    ) -> Result<Self, Decline> {
        device.check(problem)?;
        check_ranges(device, problem, plan)?;
        let role = plugins.role(plan.role).ok_or(Decline::Unknown {
            kind: "role rule",
            name: plan.role,
        })?;
        plan.engine.check(device, problem.dtype, plan)?;

        let [a, b] = Side::BOTH.map(|side| {
            let ask = || feed(plugins, device, problem, plan, role, side);
            Decline::if_panics(plan.strategy.0[side as usize], ask)
        });
        let ((a, a_cost), (b, b_cost)) = (a?, b?);
        let mut feeds = [a, b];
        let compute = plan.engine.planes(plan.tile, [a.load, b.load])?;
        let planes = share_planes(device, plan, role, compute, &mut feeds)?;
        Decline::if_panics(role.name(), || role.check(planes, plan.engine.group()))?;

        let spec = Spec {
            engine: plan.engine,
            dtype: problem.dtype,
            tile: plan.tile,
            stages: plan.stages,
            role,
            planes,
            feeds,
            sm: device.sm(),
            cluster: plan.cluster,
            split_k: plan.split_k > 1,
            bulk_store: plan.bulk_store,
            rebuild_jobs: plan.rebuild_jobs,
        };
        if plan.bulk_store {
            bulk_store::check(problem, &spec)?;
        }
        let (work_items, cubes) = grid(device, problem, plan)?;
        if let Some(limit) = device.loop_limit() {
            let tiles = work_items.div_ceil(cubes.max(1));
            let steps = problem.k.div_ceil(plan.tile.k).div_ceil(plan.split_k);
            let iterations = u64::from(tiles)
                * u64::from(steps + 2)
                * u64::from(iterations_per_step(device, problem, plan));
            Decline::unless_within("loop iterations in a unit", iterations, limit)?;
        }
        let valid = Self {
            spec,
            work_items,
            cubes,
            costs: [a_cost, b_cost],
        };
        Decline::unless_within("units in a cube", spec.units(), device.max_units())?;
        Decline::unless_within(
            "bytes of shared memory",
            valid.shared_bytes(),
            device.shared_bytes(),
        )?;
        if spec.has_barriers() {
            Decline::unless_within("registers a unit", valid.registers(), spec.register_limit())?;
        }
        Ok(valid)
    }

    /// How many planes only load, and how many compute.
    pub fn planes(&self) -> Planes {
        self.spec.planes
    }

    /// The shared memory of one cube in bytes, with room for alignment.
    pub fn shared_bytes(&self) -> u32 {
        ring::shared_bytes(&self.spec) + bulk_store::shared_bytes(&self.spec)
    }

    /// An estimate of the registers that a computing unit needs so as not to spill.
    pub fn registers(&self) -> u32 {
        self.spec.registers()
    }

    /// Tiles of the output over all batches, times the parts of K. A cluster's tiles count as one.
    pub(crate) fn work_items(&self) -> u32 {
        self.work_items
    }

    /// How many cubes are launched. Each takes work items until none is left.
    pub fn cubes(&self) -> u32 {
        self.cubes
    }

    /// How one operand is loaded.
    pub fn loading(&self, side: Side) -> Loading {
        let FeedSpec {
            load,
            signal,
            tasks,
            flow,
            planes,
        } = self.spec.feeds[side as usize];
        Loading {
            load,
            signal,
            tasks,
            flow,
            planes,
            cost: self.costs[side as usize],
        }
    }
}

/// How a valid plan loads one operand.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Loading {
    /// What the strategy is asked to do.
    pub load: Load,
    /// How it says that a stage is full.
    pub signal: Signal,
    /// How it cuts up a stage.
    pub tasks: Tasks,
    /// Which planes run its tasks.
    pub flow: Flow,
    /// How many of them do.
    pub planes: u32,
    /// Its own estimate of the instructions in one task.
    pub cost: f32,
}

impl Device {
    /// Declines a problem that no plan can run here.
    pub fn check(&self, problem: &Problem) -> Result<(), Decline> {
        if problem.dtype.is_quantized()
            || Side::BOTH
                .iter()
                .flat_map(|&side| problem.scales(side))
                .any(|it| it.block != [1, 1])
        {
            return Err(Decline::Plan(
                "no engine takes two 8-bit operands or blocks of scales yet",
            ));
        }
        self.require(problem.dtype)?;
        problem
            .views()
            .try_for_each(|view| self.require(view.dtype))?;
        self.address_type(problem.span).map(drop)
    }
}

impl Plan {
    /// In which types it multiplies a problem, and where it applies the scales.
    pub fn arithmetic(
        &self,
        device: &Device,
        problem: &Problem,
    ) -> Result<crate::Arithmetic, Decline> {
        self.engine.arithmetic(device, problem, self.tf32)
    }

    /// The fewest parts that K has to be cut into: one, unless the device limits how long a unit loops.
    pub fn least_split_k(&self, device: &Device, problem: &Problem) -> u32 {
        device.loop_limit().map_or(1, |limit| {
            let most_steps = limit / iterations_per_step(device, problem, self) - 2;
            problem
                .k
                .div_ceil(self.tile.k.max(1))
                .div_ceil(most_steps)
                .clamp(1, MAX_SPLIT_K)
        })
    }
}

/// An upper bound: the step itself, the `unit` engine's rounds, and the exit from each of its parts.
fn iterations_per_step(device: &Device, problem: &Problem, plan: &Plan) -> u32 {
    plan.tile.k.min(256) / device.vector_width(problem.dtype) + 3
}

fn check_ranges(device: &Device, problem: &Problem, plan: &Plan) -> Result<(), Decline> {
    let tile = plan.tile;
    let steps = problem.k.div_ceil(tile.k.max(1)).max(1);
    if !tile.is_in_range() {
        let rule = "each side must be a multiple of 8, up to 256";
        Err(Decline::Tile {
            engine: plan.engine,
            tile,
            rule,
        })
    } else if !(2..=MAX_STAGES).contains(&plan.stages) {
        Err(Decline::Plan("a ring has from 2 to 16 stages"))
    } else if plan.stages > 2 && !device.has_barriers() {
        Err(Decline::Lacks("barriers, which more than 2 stages need"))
    } else if !(1..=MAX_SPLIT_K).contains(&plan.split_k) {
        Err(Decline::Plan("K is cut into 1 to 1024 parts"))
    } else if plan.split_k > steps {
        Err(Decline::Plan("K has fewer steps than split-K has parts"))
    } else if !(1..=2).contains(&plan.cluster) {
        Err(Decline::Plan("a cluster has 1 or 2 cubes"))
    } else if plan.cluster > 1 && !device.has_tma() {
        Err(Decline::Lacks("clusters"))
    } else if plan.tf32 && (problem.dtype != DType::F32 || plan.engine == Engine::Unit) {
        Err(Decline::Plan("TF32 is for f32 operands on tensor cores"))
    } else {
        Ok(())
    }
}

/// Asks one operand's strategy. The planes that it gives are those that it could keep busy.
fn feed(
    plugins: &Plugins,
    device: &Device,
    problem: &Problem,
    plan: &Plan,
    role: Role,
    side: Side,
) -> Result<(FeedSpec, f32), Decline> {
    let strategy = plugins.strategy_for(plan, side)?;
    let operand = Operand::new(problem, plan, side);
    let mut load = Load::new(device, problem, plan, &operand);
    let loader = strategy.erased();
    loader.check(device, &operand, &load)?;
    match strategy.signal() {
        Signal::Copies if !device.has_barriers() => return Err(Decline::Lacks("cp.async")),
        Signal::Bytes if !device.has_tma() => return Err(Decline::Lacks("bulk copies")),
        _ if load.multicast > 1 && !strategy.can_multicast() => {
            return Err(Decline::NoMulticast {
                strategy: strategy.name(),
            });
        }
        _ => {}
    }
    // M changes from call to call, and TMA checks edges anyway, so one kernel serves every M.
    if (side, strategy.signal()) == (Side::A, Signal::Bytes)
        && loader
            .check(device, &operand, &load.checking_outer())
            .is_ok()
    {
        load = load.checking_outer();
    }
    let feed = FeedSpec {
        load,
        signal: strategy.signal(),
        tasks: loader.tasks(&load),
        flow: if role.has_load_only_planes() {
            plan.flow[side as usize]
        } else {
            Flow::Main
        },
        planes: loader.planes(&load).max(1),
    };
    let cost = loader.cost(&load);
    check_hints(&feed, cost).map_err(|hint| Decline::Hint {
        strategy: strategy.name(),
        side,
        hint,
    })?;
    Ok((feed, cost))
}

/// A hint that cannot be true would rank its strategy first, or unroll tasks without end.
fn check_hints(feed: &FeedSpec, cost: f32) -> Result<(), String> {
    let (Tasks::Shared(pieces) | Tasks::Leader(pieces)) = feed.tasks;
    let bytes = feed.load.stage.bytes();
    if !(1..=bytes).contains(&pieces) {
        Err(format!(
            "{pieces} tasks; its stage needs at least one, and at most one for each of its {bytes} bytes"
        ))
    } else if !(0.0..f32::INFINITY).contains(&cost) {
        Err(format!(
            "a cost of {cost}; a cost is a finite count of instructions, zero or more"
        ))
    } else {
        Ok(())
    }
}

/// Sizes the load-only group from the strategies' hints, and caps each hint at its group.
fn share_planes(
    device: &Device,
    plan: &Plan,
    role: Role,
    compute: u32,
    feeds: &mut [FeedSpec; 2],
) -> Result<Planes, Decline> {
    let hints = feeds
        .iter()
        .filter(|feed| feed.flow == Flow::LoadOnly)
        .map(|feed| feed.planes);
    let room = (device.max_units() / UNITS_PER_PLANE).saturating_sub(compute);
    let load_only = match hints.max() {
        Some(hint) => hint
            .min(room.clamp(1, MAX_LOAD_ONLY_PLANES))
            .next_multiple_of(plan.engine.group()),
        None if role.has_load_only_planes() => {
            return Err(Decline::Role {
                role: role.name(),
                fault: "has load-only planes, but no operand is given to them",
            });
        }
        None => 0,
    };
    for feed in feeds {
        feed.planes = feed.planes.min(if feed.flow == Flow::Main {
            compute
        } else {
            load_only
        });
        if let (ReaderMode::Strict, Tasks::Shared(pieces)) = (plan.reader_mode, feed.tasks)
            && !pieces.is_multiple_of(feed.units())
        {
            return Err(Decline::Uneven {
                side: feed.load.side,
                pieces,
                units: feed.units(),
            });
        }
    }
    Ok(Planes { load_only, compute })
}

/// The work items, and the cubes that share them.
fn grid(device: &Device, problem: &Problem, plan: &Plan) -> Result<(u32, u32), Decline> {
    let counts = [
        problem.m.div_ceil(plan.tile.m * plan.cluster),
        problem.n.div_ceil(plan.tile.n),
        problem.batches,
        plan.split_k,
    ];
    let items = counts
        .into_iter()
        .map(u64::from)
        .fold(1, u64::saturating_mul);
    Decline::unless_within("tiles", items, MAX_EXTENT as u64)?;
    if plan.split_k > 1 {
        let partial = [
            problem.m,
            problem.n,
            problem.batches,
            plan.split_k,
            problem.dtype.accumulator().size(),
        ];
        let bytes = partial
            .into_iter()
            .map(u64::from)
            .fold(1, u64::saturating_mul);
        let limit = device
            .properties()
            .memory
            .max_page_size
            .min(i32::MAX as u64);
        Decline::unless_within("bytes of partial sums", bytes, limit)?;
    }
    // A wgmma cube fills its processor, so it stays there and loads its next tile while it stores
    // this one. Other cubes overlap with their neighbours, and the hardware deals them out.
    let resident = match (plan.engine, device.processors()) {
        (Engine::Wgmma, Some(processors)) => processors,
        _ => device
            .properties()
            .hardware
            .max_cube_count
            .0
            .min(i32::MAX as u32),
    };
    let items = items as u32;
    // No more cubes than it takes to finish in as few turns: an idle processor leaves its power
    // to the others.
    let turns = items.div_ceil((resident / plan.cluster).max(1));
    let clusters = items.div_ceil(turns.max(1));
    Ok((items, clusters * plan.cluster))
}
