//! One line of a tuning file: a plan, and how it did.

use std::hash::Hash;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tilefeed_core::{
    Engine, Flow, Plan, Plugins, ReaderMode, Strategy, StrategyPair, Swizzle, Tile,
};

use super::blame::Blame;
use super::class::is_default;
use crate::Pins;
use crate::file::abridged;
use crate::measure::Failure;

/// A strategy's name and its version.
pub(super) type Versioned<'a> = (&'a str, u32);

/// Names are text here, as the file outlives the plug-ins that one program links. What is left out
/// is as in [`Plan::new`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Record {
    /// The median time of a launch, unless it failed.
    nanoseconds: Option<u64>,
    strategy: Box<str>,
    /// Of A's strategy and of B's.
    versions: [u32; 2],
    engine: Engine,
    role: Box<str>,
    tile: Tile,
    stages: u32,
    split_k: Option<u32>,
    cluster: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    bulk_store: bool,
    flow: Option<[Flow; 2]>,
    swizzle: Option<Swizzle>,
    reader_mode: Option<ReaderMode>,
    #[serde(default, skip_serializing_if = "is_default")]
    rebuild_jobs: bool,
    /// How it failed, for people to read.
    pub failure: Option<Box<str>>,
    /// Whose fault it is, if the failure was a wrong result.
    pub blame: Option<Blame>,
}

impl Record {
    pub fn new(plugins: &Plugins, plan: &Plan, time: Result<Duration, &Failure>) -> Self {
        fn changed<T: PartialEq>(value: T, plain: T) -> Option<T> {
            (value != plain).then_some(value)
        }
        let plain = Plan::new(
            plan.strategy,
            plan.role,
            plan.engine,
            plan.tile,
            plan.stages,
        );
        let version = |name| plugins.strategy(name).map_or(0, Strategy::version);
        let headline = |failure: &Failure| {
            let text = failure.to_string();
            abridged(text.lines().next().unwrap_or_default()).into()
        };
        Self {
            nanoseconds: time.ok().map(|time| time.as_nanos() as u64),
            strategy: plan.strategy.to_string().into(),
            versions: plan.strategy.0.map(version),
            engine: plan.engine,
            role: plan.role.into(),
            tile: plan.tile,
            stages: plan.stages,
            split_k: changed(plan.split_k, plain.split_k),
            cluster: changed(plan.cluster, plain.cluster),
            bulk_store: plan.bulk_store,
            flow: changed(plan.flow, plain.flow),
            swizzle: changed(plan.swizzle, plain.swizzle),
            reader_mode: changed(plan.reader_mode, plain.reader_mode),
            rebuild_jobs: plan.rebuild_jobs,
            failure: time.err().map(headline),
            blame: None,
        }
    }

    pub fn time(&self) -> Option<Duration> {
        let nanoseconds = self.nanoseconds.filter(|_| self.failure.is_none());
        nanoseconds.map(Duration::from_nanos)
    }

    pub fn outcome(&self) -> Result<Duration, Failure> {
        let message = || self.failure.as_deref().unwrap_or_default().into();
        self.time().ok_or_else(|| match self.blame {
            Some(_) => Failure::Wrong(message()),
            None => Failure::Failed(message()),
        })
    }

    /// A's and B's.
    pub fn strategies(&self) -> [Versioned<'_>; 2] {
        let both = &*self.strategy;
        let (a, b) = both.split_once('+').unwrap_or((both, both));
        [(a, self.versions[0]), (b, self.versions[1])]
    }

    /// All of the plan but its strategies.
    pub fn rest(&self) -> impl Copy + Eq + Hash {
        (
            (self.engine, &*self.role, self.tile, self.stages),
            (self.split_k, self.cluster, self.bulk_store),
            (self.flow, self.swizzle, self.reader_mode, self.rebuild_jobs),
        )
    }

    pub fn needs_barriers(&self) -> bool {
        self.stages > 2 || self.engine != Engine::Unit
    }

    /// The plan that was timed, or why this program cannot make it.
    pub fn plan(&self, plugins: &Plugins, tf32: bool) -> Result<Plan, String> {
        let pair = linked(plugins, self.strategies())?;
        let role = plugins
            .role(&self.role)
            .ok_or_else(|| unlinked(&self.role))?;

        let mut plan = Plan::new(pair, role.name(), self.engine, self.tile, self.stages);
        plan.tf32 = tf32 && self.engine != Engine::Unit;
        (plan.bulk_store, plan.rebuild_jobs) = (self.bulk_store, self.rebuild_jobs);
        let changed = Pins {
            split_k: self.split_k,
            cluster: self.cluster,
            flow: self.flow,
            swizzle: self.swizzle,
            reader_mode: self.reader_mode,
            ..Pins::default()
        };
        Ok(changed.applied_to(plan))
    }

    /// Whatever the versions.
    pub fn is_same_plan(&self, other: &Self) -> bool {
        (&self.strategy, self.rest()) == (&other.strategy, other.rest())
    }
}

/// These strategies, if they are linked at these versions; or why not.
pub(super) fn linked(
    plugins: &Plugins,
    [a, b]: [Versioned<'_>; 2],
) -> Result<StrategyPair, String> {
    let strategy = |(name, timed)| match plugins.strategy(name) {
        Some(linked) if linked.version() == timed => Ok(linked.name()),
        Some(linked) => Err(format!(
            "{name} was timed at version {timed} and is now at {}",
            linked.version()
        )),
        None => Err(unlinked(name)),
    };
    Ok(StrategyPair([strategy(a)?, strategy(b)?]))
}

fn unlinked(name: &str) -> String {
    format!("{name} is not linked")
}
