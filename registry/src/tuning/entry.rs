//! The plans that were timed on one problem.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use tilefeed_core::{Plan, Plugins, StrategyPair};

use super::record::linked;
use super::{Class, Kernels, Outcome, Record, blame};
use crate::Shape;
use crate::measure::Failure;

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub shape: Shape,
    pub(super) class: Class,
    pub kernels: Kernels,
    pub(super) plans: Vec<Record>,
    /// As it was last saved. A file is saved after each problem, and only one entry has changed.
    pub(super) text: OnceLock<Box<str>>,
}

impl Entry {
    pub(super) fn new(shape: Shape, class: Class, kernels: Kernels, plans: Vec<Record>) -> Self {
        let text = OnceLock::new();
        Self {
            shape,
            class,
            kernels,
            plans,
            text,
        }
    }

    /// What no two entries share.
    pub(super) fn key(&self) -> (&Class, Shape, &Kernels) {
        (&self.class, self.shape, &self.kernels)
    }

    /// The plans whose plug-ins are linked at the versions that were timed, and how they did.
    pub fn usable(
        &self,
        plugins: &Plugins,
    ) -> impl Iterator<Item = (Plan, Result<Duration, Failure>)> {
        let plan = |record: &Record| record.plan(plugins, self.class.tf32).ok();
        (self.plans.iter()).filter_map(move |record| Some((plan(record)?, record.outcome())))
    }

    /// Why the other plans are not usable.
    pub fn stale(&self, plugins: &Plugins) -> BTreeSet<String> {
        let plans = (self.plans.iter()).map(|record| record.plan(plugins, self.class.tf32));
        plans.filter_map(Result::err).collect()
    }

    /// The fastest plan, unless this program cannot make it as it was timed.
    pub fn winner(&self, plugins: &Plugins) -> Option<Plan> {
        let timed = (self.plans.iter()).filter_map(|record| Some((record.time()?, record)));
        let (_, fastest) = timed.min_by_key(|&(time, _)| time)?;
        fastest.plan(plugins, self.class.tf32).ok()
    }

    /// Whether these strategies were timed at other versions than are linked.
    pub fn is_outdated(&self, plugins: &Plugins, pair: StrategyPair) -> bool {
        let mut timed = self.plans.iter().map(Record::strategies);
        timed.any(|timed| timed.map(|(name, _)| name) == pair.0 && linked(plugins, timed).is_err())
    }

    /// Forgets the wrong results of plans that were right in `outcomes`, with later kernels.
    pub(super) fn acquit(&mut self, plugins: &Plugins, outcomes: &[&Outcome]) {
        for Outcome { plan, time, .. } in outcomes {
            let Ok(time) = time else { continue };
            let right = Record::new(plugins, plan, Ok(*time));
            (self.plans).retain(|known| known.blame.is_none() || !known.is_same_plan(&right));
        }
        self.text.take();
    }

    /// Records outcomes in place of any of the same plans, whatever their versions.
    pub(super) fn add(&mut self, plugins: &Plugins, outcomes: &[&Outcome]) {
        let mut new = Vec::new();
        for Outcome { plan, time, .. } in outcomes {
            let record = Record::new(plugins, plan, time.as_ref().copied());
            // Only a right result makes up for a wrong one; one that never came does not.
            let stands = |known: &Record| {
                matches!(time, Err(Failure::Declined(_) | Failure::Failed(_)))
                    && known.blame.is_some()
                    && (known.strategies(), known.rest()) == (record.strategies(), record.rest())
            };
            if !self.plans.iter().any(stands) {
                self.plans.retain(|known| !known.is_same_plan(&record));
                new.push((record, matches!(time, Err(Failure::Wrong(_)))));
            }
        }
        let mut wrong = Vec::new();
        for (record, is_wrong) in new {
            wrong.extend(is_wrong.then_some(self.plans.len()));
            self.plans.push(record);
        }
        blame::assign(&mut self.plans, &wrong);
        (self.plans).sort_by_key(|record| record.time().unwrap_or(Duration::MAX));
        self.text.take();
    }
}
