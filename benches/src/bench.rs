//! Who is measured on a case, and with what result.

use std::fmt;

use cubecl::prelude::Client;
use tilefeed::measure::{Contender, Failure, Method, Progress, Workload, WorkloadError};
use tilefeed::{DType, Device, Layout, Pins, Plan, Problem, Registry, Shape, StrategyPair};
use tilefeed_sim::Model;

#[cfg(feature = "peers")]
use crate::Peer;
use crate::{Case, Row, Suite};

/// The name of the entrant that runs whatever `matmul` would.
pub const AUTO: &str = "auto";

/// Measures a registry's strategies on one device.
#[derive(Clone)]
pub struct Bench {
    client: Client,
    device: Device,
    registry: Registry,
    /// Which of the simulator's devices it is, if any.
    model: Option<Model>,
    method: Method,
    #[cfg(feature = "peers")]
    peers: Vec<Peer>,
}

/// A strategy, the automatic choice or a peer, as it is entered for one problem.
pub struct Entrant<'a> {
    /// What reports call it.
    pub name: String,
    /// Whether it is another library.
    pub peer: bool,
    /// The plan that it runs, if it is ours.
    pub plan: Option<Plan>,
    /// Which of its kernels a peer runs, where it has names for them.
    pub variant: Option<String>,
    /// How to launch it, or why it cannot serve the problem.
    pub contender: Result<Contender<'a>, Failure>,
}

/// What [`Bench::run`] is about to do, for a progress bar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// Make the buffers and the reference.
    Preparing,
    /// Find the peers' fastest kernels.
    Sifting,
    /// Compile and verify this entrant.
    Verifying(&'a str),
    /// Time those that are right.
    Timing,
}

impl Bench {
    /// A benchmark of `registry`'s strategies, under its configuration and pins.
    pub fn new(client: &Client, registry: Registry) -> Self {
        let model = Model::of(client);
        Self {
            client: client.clone(),
            device: Device::new(client),
            registry,
            model,
            method: model.map_or_else(Method::default, |_| Method::QUICK),
            #[cfg(feature = "peers")]
            peers: Vec::new(),
        }
    }

    /// Times for longer or shorter.
    #[doc(hidden)]
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Measures these peers as well, each once.
    #[cfg(feature = "peers")]
    pub fn with_peers(self, peers: &[Peer]) -> Self {
        let named = Peer::ALL.into_iter().filter(|peer| peers.contains(peer));
        Self {
            peers: named.collect(),
            ..self
        }
    }

    /// Whether the device is the simulator, whose times say nothing of a GPU's.
    pub fn is_simulated(&self) -> bool {
        self.model.is_some()
    }

    /// The type that the device is best at: bf16 where there are tensor cores, else f32.
    pub fn default_dtype(&self) -> DType {
        self.device.sm().map_or(DType::F32, |_| DType::BF16)
    }

    /// Problems that the device gets through in a few minutes.
    pub fn default_cases(&self) -> Vec<Case> {
        let cube = |side| Shape::new(side, side, side);
        let shapes = match self.device.sm() {
            _ if self.is_simulated() => return Suite::SMOKE.cases(),
            Some(_) => vec![
                cube(1024),
                cube(2048),
                cube(4096),
                Shape::new(512, 6144, 4096),
                Shape::new(16, 6144, 4096),
            ],
            // This may be a software driver.
            None => vec![cube(256), cube(512), cube(1024), Shape::new(16, 2048, 2048)],
        };
        shapes
            .into_iter()
            .map(|shape| Case::new(shape, Layout::RC))
            .collect()
    }

    /// The automatic choice, then each linked strategy under its best valid plan. If the registry
    /// pins a strategy, only that one.
    pub fn entrants(&self, problem: &Problem) -> Vec<Entrant<'_>> {
        let (plugins, pins) = (self.registry.plugins(), self.registry.pins());
        let entrant = |(name, strategy)| {
            let registry = self.registry.clone().pinned(Pins { strategy, ..pins });
            let plan = registry
                .choose(&self.device, problem)
                .map_err(|error| match error {
                    tilefeed::Error::NoPlan(none) if !none.reasons.is_empty() => {
                        Failure::declined(&none.reasons[0].reason)
                    }
                    error => Failure::declined(error),
                });
            Entrant {
                name,
                peer: false,
                plan: plan.as_ref().ok().copied(),
                variant: None,
                contender: plan.map(|plan| Contender::plan(&self.client, plugins, plan)),
            }
        };
        self.line_up().into_iter().map(entrant).collect()
    }

    /// The peers, each at its best on `case`'s workload.
    #[cfg(feature = "peers")]
    #[doc(hidden)]
    pub fn peers(&self, case: &Case, workload: &mut Workload) -> Vec<Entrant<'_>> {
        use crate::peers::{cubek, cublas};

        // A peer multiplies as TF32 just where we do.
        let problem = workload.problem();
        let dtype = problem.dtype;
        let tf32 = self
            .registry
            .choose(&self.device, problem)
            .is_ok_and(|plan| plan.tf32);
        let enter = |peer: &Peer| match peer {
            Peer::CublasLt => cublas(&self.client, case, dtype, tf32),
            Peer::Cubek => cubek::fastest(&self.client, workload, tf32, self.is_simulated()),
        };
        self.peers.iter().map(enter).collect()
    }

    /// Verifies and times every entrant on a case, whose type is `dtype` unless it has its own.
    pub fn run(
        &self,
        case: &Case,
        dtype: DType,
        mut progress: impl FnMut(Step),
    ) -> Result<Vec<Row>, WorkloadError> {
        progress(Step::Preparing);
        let mut workload = Workload::new(&self.client, &case.matmul(dtype))?;
        let entrants = self.entrants(workload.problem());
        #[cfg(feature = "peers")]
        let entrants = {
            let mut all = entrants;
            if !self.peers.is_empty() {
                progress(Step::Sifting);
                all.extend(self.peers(case, &mut workload));
            }
            all
        };

        let row = |entrant: &Entrant| Row::new(case, dtype, entrant.name.clone());
        let mut rows: Vec<_> = entrants.iter().map(row).collect();
        let mut running = Vec::new();
        let mut contenders = Vec::new();
        for (row, entrant) in rows.iter_mut().zip(entrants) {
            (row.peer, row.plan, row.variant) = (entrant.peer, entrant.plan, entrant.variant);
            match entrant.contender {
                Ok(contender) => {
                    running.push(row);
                    contenders.push(contender);
                }
                Err(failure) => row.record(Err(failure)),
            }
        }
        let outcomes = workload.measure(&mut contenders, &self.method, |step| match step {
            Progress::Verifying(index) => progress(Step::Verifying(&running[index].name)),
            Progress::WarmingUp | Progress::Sampling(_) => progress(Step::Timing),
        });
        for ((row, contender), outcome) in running.into_iter().zip(&mut contenders).zip(outcomes) {
            if let (Some(model), Ok(_)) = (self.model, &outcome) {
                // Counting slows a launch, so it has one of its own.
                let (launched, counters) = model.count(|| contender.launch(&workload.sets()[0]));
                row.traffic = launched.ok().map(|()| counters.into());
            }
            row.record(outcome);
        }
        if !self.is_simulated() {
            Row::add_rates(&mut rows);
        }
        Ok(rows)
    }

    /// The rows of a case that cannot be run at all: each of our entrants declines it for `reason`.
    pub fn decline(&self, case: &Case, dtype: DType, reason: &str) -> Vec<Row> {
        let row = |(name, _)| {
            let mut row = Row::new(case, dtype, name);
            row.record(Err(Failure::declined(reason)));
            row
        };
        self.line_up().into_iter().map(row).collect()
    }

    /// Our entrants' names, and the strategy that each is held to.
    fn line_up(&self) -> Vec<(String, Option<StrategyPair>)> {
        let pinned = |strategy: StrategyPair| (strategy.to_string(), Some(strategy));
        if let Some(strategy) = self.registry.pins().strategy {
            return vec![pinned(strategy)];
        }
        let strategies = self.registry.plugins().strategies().iter();
        let each = strategies.map(|strategy| pinned(strategy.name().into()));
        [(AUTO.into(), None)].into_iter().chain(each).collect()
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preparing => write!(f, "preparing"),
            Self::Sifting => write!(f, "finding the peers' fastest kernels"),
            Self::Verifying(entrant) => write!(f, "verifying {entrant}"),
            Self::Timing => write!(f, "timing"),
        }
    }
}
