//! One line of a tuning file: a plan, and how it did.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tilefeed_core::{Engine, Flow, Plan, Plugins, ReaderMode, Strategy, Swizzle, Tile};

use super::class::is_default;
use crate::Pins;
use crate::measure::Failure;

/// Names are text here, as the file outlives the plug-ins that one program links. What is left out
/// is as in [`Plan::new`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Record {
    /// The median time of a launch, unless it failed.
    nanoseconds: Option<u64>,
    strategy: String,
    /// Of A's strategy and of B's.
    versions: [u32; 2],
    engine: Engine,
    role: String,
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
    failure: Option<String>,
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
        let headline = |failure: &Failure| failure.to_string().lines().take(1).collect();
        Self {
            nanoseconds: time.ok().map(|time| time.as_nanos() as u64),
            strategy: plan.strategy.to_string(),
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
        }
    }

    pub fn time(&self) -> Option<Duration> {
        let nanoseconds = self.nanoseconds.filter(|_| self.failure.is_none());
        nanoseconds.map(Duration::from_nanos)
    }

    /// The plan that was timed, or why this program cannot make it.
    pub fn plan(&self, plugins: &Plugins, tf32: bool) -> Result<Plan, String> {
        let unlinked = |name: &str| format!("{name} is not linked");
        let strategy = |name, timed| match plugins.strategy(name) {
            Some(linked) if linked.version() == timed => Ok(linked.name()),
            Some(linked) => Err(format!(
                "{name} was timed at version {timed} and is now at {}",
                linked.version()
            )),
            None => Err(unlinked(name)),
        };
        let both = &*self.strategy;
        let (a, b) = both.split_once('+').unwrap_or((both, both));
        let pair = [
            strategy(a, self.versions[0])?,
            strategy(b, self.versions[1])?,
        ];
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

    pub fn is_same_plan(&self, other: &Self) -> bool {
        let plan = |record: &Self| Self {
            nanoseconds: None,
            versions: [0; 2],
            failure: None,
            ..record.clone()
        };
        plan(self) == plan(other)
    }
}
