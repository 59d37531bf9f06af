//! The plans worth considering for a problem.

use tilefeed_core::{
    DType, Decline, Device, Engine, Plan, Plugins, Problem, StrategyPair, Tile, ValidPlan,
};

use crate::Pins;
use crate::cost::Machine;

/// A plan that was considered.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// The plan.
    pub plan: Plan,
    /// The cost model's figure, which only ranks, or why the plan cannot run.
    pub cost: Result<f64, Decline>,
}

/// All candidates: the valid ones from best to worst, then the rest.
pub(crate) fn ranked(
    plugins: &Plugins,
    device: &Device,
    problem: &Problem,
    pins: &Pins,
    allow_tf32: bool,
) -> Vec<Candidate> {
    let machine = Machine::of(device);
    let judge = |plan: Plan| {
        let valid = ValidPlan::new(plugins, device, problem, &plan);
        Candidate {
            plan,
            cost: valid.map(|valid| machine.clocks(problem, &plan, &valid)),
        }
    };
    let mut candidates = Vec::new();
    for plain in plain_plans(plugins, problem.dtype, pins, allow_tf32) {
        // What rules out a plain plan rules out all its refinements, so one reason stands for them.
        let mut family = vec![judge(plain)];
        let refine = |family: &mut Vec<Candidate>, change: &dyn Fn(&Plan) -> Vec<Plan>| {
            let valid = family.iter().filter(|candidate| candidate.cost.is_ok());
            let refined: Vec<_> = valid
                .flat_map(|candidate| change(&candidate.plan))
                .map(judge)
                .collect();
            family.extend(refined);
        };
        if pins.cluster.is_none() && plain.engine == Engine::Wgmma && problem.m > plain.tile.m {
            refine(&mut family, &|plan| {
                vec![with(plan, |plan| plan.cluster = 2)]
            });
        }
        if pins.bulk_store.is_none() && plain.engine == Engine::Wgmma {
            refine(&mut family, &|plan| {
                vec![with(plan, |plan| plan.bulk_store = true)]
            });
        }
        if pins.split_k.is_none() {
            let parts = splits(problem, plain.tile, machine.processors);
            refine(&mut family, &|plan| {
                let parts = parts.iter().filter(|_| !plan.bulk_store);
                parts
                    .map(|&parts| with(plan, |plan| plan.split_k = parts))
                    .collect()
            });
        }
        if pins.stages.is_none() && device.has_barriers() {
            refine(&mut family, &|plan| {
                [3, 4, 6, 8]
                    .map(|stages| with(plan, |plan| plan.stages = stages))
                    .into()
            });
        }
        candidates.append(&mut family);
    }
    let key = |candidate: &Candidate| *candidate.cost.as_ref().unwrap_or(&f64::INFINITY);
    candidates.sort_by(|left, right| key(left).total_cmp(&key(right)));
    candidates
}

fn with(plan: &Plan, change: impl FnOnce(&mut Plan)) -> Plan {
    let mut plan = *plan;
    change(&mut plan);
    plan
}

/// Every strategy pair, engine, role rule and tile, with the least of everything else.
fn plain_plans(plugins: &Plugins, dtype: DType, pins: &Pins, allow_tf32: bool) -> Vec<Plan> {
    let names = || plugins.strategies().iter().map(|strategy| strategy.name());
    let pairs = pinned_or(
        pins.strategy,
        names().flat_map(|a| names().map(move |b| StrategyPair([a, b]))),
    );
    let roles = pinned_or(pins.role, plugins.roles().iter().map(|role| role.name()));
    let mut plans = Vec::new();
    for engine in pinned_or(pins.engine, Engine::ALL) {
        for tile in pinned_or(pins.tile, tiles(engine, dtype)) {
            for (&strategy, &role) in pairs
                .iter()
                .flat_map(|pair| roles.iter().map(move |role| (pair, role)))
            {
                let mut plan = Plan::new(strategy, role, engine, tile, pins.stages.unwrap_or(2));
                plan.tf32 = allow_tf32 && dtype == DType::F32 && engine != Engine::Unit;
                plans.push(pins.applied_to(plan));
            }
        }
    }
    plans
}

fn pinned_or<T>(pin: Option<T>, all: impl IntoIterator<Item = T>) -> Vec<T> {
    pin.map_or_else(|| all.into_iter().collect(), |pin| vec![pin])
}

/// An engine's tiles. Depths are in bytes, as a stage's row is one swizzle span whatever its type.
fn tiles(engine: Engine, dtype: DType) -> impl Iterator<Item = Tile> {
    #[rustfmt::skip]
    let tiles: &[[u32; 3]] = match engine {
        Engine::Unit => &[
            [128, 128, 64], [128, 128, 32], [64, 128, 64], [64, 64, 64], [64, 64, 32], [32, 64, 64],
            [32, 32, 64], [16, 64, 64],
        ],
        Engine::Mma => &[
            [128, 256, 64], [128, 128, 128], [128, 128, 64], [64, 128, 128], [64, 64, 128],
            [32, 64, 128], [16, 128, 128],
        ],
        // The odd widths are there to fill the last wave.
        Engine::Wgmma => &[
            [128, 256, 128], [128, 224, 128], [128, 192, 128], [128, 160, 128], [128, 128, 128],
            [128, 96, 128], [128, 64, 128], [64, 256, 128], [64, 128, 128], [64, 64, 128], [64, 32, 128],
        ],
    };
    tiles
        .iter()
        .map(move |&[m, n, bytes]| Tile::new(m, n, (bytes / dtype.size()).max(8)))
}

/// Numbers of parts for K that would fill a device that the tiles alone leave half empty.
fn splits(problem: &Problem, tile: Tile, processors: u32) -> Vec<u32> {
    /// A shorter part spends its time filling the ring.
    const LEAST_STEPS: u32 = 4;
    let tiles = [
        problem.m.div_ceil(tile.m),
        problem.n.div_ceil(tile.n),
        problem.batches,
    ];
    let fill = processors / tiles.into_iter().fold(1, u32::saturating_mul).max(1);
    let most = problem.k.div_ceil(tile.k) / LEAST_STEPS;
    let mut parts: Vec<_> = [fill / 2, fill, 2 * fill]
        .map(|parts| parts.min(most))
        .into();
    parts.retain(|&parts| fill > 1 && parts > 1);
    parts.dedup();
    parts
}
