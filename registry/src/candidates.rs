//! The plans worth considering for a problem.

use std::time::Duration;

use serde::{Serialize, Serializer};
use tilefeed_core::{
    DType, Decline, Device, Engine, Plan, Plugins, Problem, Strategy, StrategyPair, Tile, ValidPlan,
};

use crate::Pins;
use crate::cost::Machine;

/// The depths of ring that are tried beyond two.
const DEEPER_RINGS: [u32; 5] = [3, 4, 5, 6, 8];

/// A plan that was considered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The plan.
    pub plan: Plan,
    /// The cost model's figure, which only ranks, or why the plan cannot run.
    pub cost: Result<f64, Decline>,
    /// Its time in the tuning file, on the nearest problem of this class.
    pub tuned: Option<Duration>,
}

impl Serialize for Candidate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Flat {
            #[serde(flatten)]
            plan: Plan,
            cost: Option<f64>,
            tuned_s: Option<f64>,
            rejected: Option<String>,
        }
        let flat = Flat {
            plan: self.plan,
            cost: self.cost.as_ref().ok().copied(),
            tuned_s: self.tuned.map(|time| time.as_secs_f64()),
            rejected: self.cost.as_ref().err().map(Decline::to_string),
        };
        flat.serialize(serializer)
    }
}

/// The plans that may be made for one problem on one device.
#[derive(Clone, Copy)]
pub(crate) struct Space<'a> {
    pub plugins: &'a Plugins,
    pub device: &'a Device,
    pub problem: &'a Problem,
    pub pins: Pins,
    pub denied: &'a [&'static str],
    pub allow_tf32: bool,
}

impl Space<'_> {
    /// Every candidate, in an order that depends on names alone.
    pub fn candidates(&self) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for plain in self.plain_plans() {
            self.add_family(plain, &mut candidates);
        }
        candidates
    }

    pub fn judge(&self, plan: Plan) -> Candidate {
        let mut strategies = plan.strategy.0.into_iter();
        let cost = match strategies.find(|name| self.denied.contains(name)) {
            Some(strategy) => Err(Decline::Denied { strategy }),
            None => ValidPlan::new(self.plugins, self.device, self.problem, &plan)
                .map(|valid| Machine::of(self.device).clocks(self.problem, &plan, &valid)),
        };
        Candidate {
            plan,
            cost,
            tuned: None,
        }
    }

    /// Whether a plan from elsewhere agrees with the pins, and can run.
    pub fn admits(&self, plan: Plan) -> bool {
        self.pins.applied_to(plan) == plan && self.judge(plan).cost.is_ok()
    }

    /// Whether tensor cores may take this problem's f32 as TF32.
    pub fn is_tf32(&self) -> bool {
        self.allow_tf32 && self.problem.dtype == DType::F32
    }

    /// Every strategy pair, engine, role rule and tile, with the least of everything else.
    fn plain_plans(&self) -> Vec<Plan> {
        let Self { plugins, pins, .. } = self;
        let names = || plugins.strategies().iter().map(Strategy::name);
        let pairs = names().flat_map(|a| names().map(move |b| StrategyPair([a, b])));
        let pairs = pinned_or(pins.strategy, pairs);
        let roles = pinned_or(pins.role, plugins.roles().iter().map(|role| role.name()));
        let mut plans = Vec::new();
        for engine in pinned_or(pins.engine, Engine::ALL) {
            for tile in pinned_or(pins.tile, tiles(engine, self.problem.dtype)) {
                for &strategy in &pairs {
                    plans.extend(roles.iter().map(|role| {
                        let mut plan = Plan::new(strategy, role, engine, tile, 2);
                        plan.tf32 = self.is_tf32() && engine != Engine::Unit;
                        pins.applied_to(plan)
                    }));
                }
            }
        }
        plans
    }

    /// Adds a plain plan and its refinements. What rules out a plan rules out all that refine it,
    /// so its reason stands for them.
    fn add_family(&self, plain: Plan, candidates: &mut Vec<Candidate>) {
        let Self { pins, problem, .. } = self;
        let first = candidates.len();
        candidates.push(self.judge(plain));
        // Takes each valid plan so far through `values`, until one is declined.
        let mut refine = |values: &[u32], change: fn(&mut Plan, u32) -> bool| {
            for parent in first..candidates.len() {
                let mut last = parent;
                for &value in values {
                    let mut plan = candidates[last].plan;
                    if candidates[last].cost.is_err() || !change(&mut plan, value) {
                        break;
                    }
                    last = candidates.len();
                    candidates.push(self.judge(plan));
                }
            }
        };

        let is_wgmma = plain.engine == Engine::Wgmma;
        if pins.cluster.is_none() && is_wgmma && problem.m > plain.tile.m {
            refine(&[2], |plan, cubes| {
                plan.cluster = cubes;
                true
            });
        }
        if pins.split_k.is_none() {
            let processors = Machine::of(self.device).processors;
            refine(&splits(problem, plain.tile, processors), |plan, parts| {
                plan.split_k = parts;
                true
            });
        }
        if pins.bulk_store.is_none() && is_wgmma {
            refine(&[1], |plan, _| {
                plan.bulk_store = true;
                plan.split_k == 1
            });
        }
        if pins.stages.is_none() && self.device.has_barriers() {
            refine(&DEEPER_RINGS, |plan, stages| {
                plan.stages = stages;
                true
            });
        }
    }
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
