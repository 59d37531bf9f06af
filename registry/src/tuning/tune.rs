//! Timing the most promising plans for one problem.

use std::path::Path;
use std::time::Duration;

use cubecl::prelude::Client;
use tilefeed_core::{Device, Geometry, Matmul, Plan};

use super::Record;
use super::store::{Store, Whole};
use crate::measure::{Contender, Failure, Method, Progress, Workload, WorkloadError};
use crate::ranking::{Ranking, shortlist};
use crate::{FileError, NoPlan, Registry, Shape, TensorError};

/// How much is timed. Thousands of plans can be valid, so the cost model draws up a shortlist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effort {
    /// How many of the model's best plans are timed.
    pub best: usize,
    /// How many of each pair of strategies are timed, however low the model ranks them.
    pub per_pair: usize,
    /// Whether plans that the file has a time for are timed again.
    pub again: bool,
    /// How long the timing takes.
    pub method: Method,
}

impl Default for Effort {
    fn default() -> Self {
        Self {
            best: 12,
            per_pair: 2,
            again: false,
            method: Method::default(),
        }
    }
}

/// What tuning is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step<'a> {
    /// The plans that are being measured.
    pub plans: &'a [Plan],
    /// How far that has come.
    pub progress: Progress,
}

/// What tuning one problem came to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// How many plans can run the problem.
    pub valid: usize,
    /// The plan that would be chosen without tuning.
    pub untuned: Plan,
    /// The shortlist and what the file had: the fastest first, and the failures last.
    pub outcomes: Vec<Outcome>,
    /// Whether the file was cut short, and has been made whole without its broken entry.
    pub repaired: bool,
}

/// How one plan did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The plan.
    pub plan: Plan,
    /// The median time of a launch, or why the plan may not win.
    pub time: Result<Duration, Failure>,
    /// Whether it was measured now. Otherwise the file had its time.
    pub is_new: bool,
}

/// Why a problem was not tuned.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TuneError {
    /// The tensors do not describe a product.
    #[error(transparent)]
    Tensors(#[from] TensorError),
    /// There is no plan to time.
    #[error(transparent)]
    NoPlan(#[from] Box<NoPlan>),
    /// The problem is empty, or too large for the device.
    #[error(transparent)]
    Workload(#[from] WorkloadError),
    /// The tuning file cannot be read or written.
    #[error(transparent)]
    File(#[from] FileError),
}

impl Registry {
    /// Verifies and times a shortlist of the plans that this registry could choose for a product,
    /// and adds the outcomes to the tuning file at `path`. Only what the file lacks is timed.
    ///
    /// It works on buffers of its own: `matmul.map(Matrix::geometry)` describes a caller's tensors.
    /// C and the bias are left out, so that the times hold with and without them. This registry does
    /// not change; give the file to [`tuned`](Self::tuned).
    pub fn tune(
        &self,
        client: &Client,
        matmul: &Matmul<Geometry>,
        path: impl AsRef<Path>,
        effort: &Effort,
        mut report: impl FnMut(Step<'_>),
    ) -> Result<Tuned, TuneError> {
        let (path, plugins) = (path.as_ref(), self.plugins());
        let mut matmul = matmul.clone();
        (matmul.alpha, matmul.beta, matmul.c, matmul.bias) = (1.0, 0.0, None, None);
        let (device, problem) = (Device::new(client), matmul.problem()?);
        let ranking = Ranking {
            tuned: None,
            ..self.ranking(&device, &problem)
        };
        let (class, shape) = (ranking.class(), Shape::of(&problem));
        let untuned = ranking.best()?;
        let ranked = ranking.ranked();

        // The lock is not held while timing, so that runs on other devices can share the file.
        let store = Store::open(path)?;
        let (mut before, whole, _) = store.read()?;
        let repaired = whole == Whole::No;
        let known = before.entry(&class, shape).usable(plugins);
        let known = known.filter(|&(plan, _)| ranking.space.admits(plan));
        let outcome = |(plan, time): (_, Option<_>)| {
            let (time, is_new) = (Ok(time?), false);
            Some(Outcome { plan, time, is_new })
        };
        let mut outcomes: Vec<_> = known.filter_map(outcome).collect();
        drop(before);

        let places = shortlist(plugins, &ranked, effort.best.max(1), effort.per_pair);
        let mut plans: Vec<_> = places.into_iter().map(|place| ranked[place].plan).collect();
        plans.retain(|&plan| outcomes.iter().all(|known| known.plan != plan));
        if effort.again {
            plans.extend(outcomes.drain(..).map(|known| known.plan));
        }
        if !plans.is_empty() {
            let contender = |&plan| Contender::plan(client, plugins, plan);
            let mut contenders: Vec<_> = plans.iter().map(contender).collect();
            let step = |progress| {
                report(Step {
                    plans: &plans,
                    progress,
                })
            };
            let timings =
                Workload::new(client, &matmul)?.measure(&mut contenders, &effort.method, step);
            outcomes.extend(plans.iter().zip(timings).map(|(&plan, timing)| Outcome {
                plan,
                time: timing.map(|timing| timing.median()),
                is_new: true,
            }));
        }
        outcomes.sort_by_key(|outcome| *outcome.time.as_ref().unwrap_or(&Duration::MAX));

        if repaired || !plans.is_empty() {
            store.update(|tuning| {
                let entry = tuning.entry(&class, shape);
                for Outcome { plan, time, .. } in outcomes.iter().filter(|outcome| outcome.is_new) {
                    entry.insert(Record::new(plugins, plan, time.as_ref().copied()));
                }
            })?;
        }
        Ok(Tuned {
            valid: ranked.iter().filter(|each| each.cost.is_ok()).count(),
            untuned,
            outcomes,
            repaired,
        })
    }
}
