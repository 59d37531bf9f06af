//! Puts the candidates in order: by a rule's preferences, then by tuned times, then by the model.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::Serialize;
use tilefeed_core::{Decline, Plan, Plugins, Role};

use crate::candidates::Space;
use crate::config::Rule;
use crate::tuning::{Class, Entry};
use crate::{Candidate, NoPlan};

/// Where a choice came from: the first of these that had a say in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The caller's [`Pins`](crate::Pins).
    Pinned,
    /// The pins or a preference of a rule in the config file.
    Rule,
    /// The tuning file.
    Tuned,
    /// The cost model alone.
    Model,
}

/// All that bears on the choice for one problem on one device.
#[derive(Clone, Copy)]
pub(crate) struct Ranking<'a> {
    /// Its pins are the caller's over the rule's.
    pub space: Space<'a>,
    pub is_pinned_by_caller: bool,
    pub rule: Option<&'a Rule>,
    pub tuned: Option<&'a Entry>,
}

impl Ranking<'_> {
    /// The valid candidates from best to worst, then the rest.
    pub fn ranked(&self) -> Vec<Candidate> {
        let mut candidates = self.with_times(self.space.candidates());
        candidates.sort_by(|left, right| self.compare(left, right));
        candidates
    }

    /// The first of [`ranked`](Self::ranked). The most promising family sets a bar, and only those
    /// that might clear it are gone through.
    pub fn best(&self) -> Result<Plan, Box<NoPlan>> {
        let space = &self.space;
        let first_valid = |candidates| {
            let valid = self
                .with_times(candidates)
                .into_iter()
                .filter(|each| each.cost.is_ok());
            valid.min_by(|left, right| self.compare(left, right))
        };
        let families = space.families();
        let with_ideal = |family| Some((family, space.ideal(family)?));
        let mut hopes: Vec<_> = families.iter().filter_map(with_ideal).collect();

        let leader = hopes
            .iter()
            .min_by(|left, right| self.compare(&left.1, &right.1));
        if let Some(bar) = first_valid(space.members(leader.map(|&(family, _)| family))) {
            hopes.retain(|(_, ideal)| self.compare(ideal, &bar).is_le());
        }
        match first_valid(space.members(hopes.iter().map(|&(family, _)| family))) {
            Some(best) => Ok(best.plan),
            None => Err(NoPlan::new(self, &self.ranked()).into()),
        }
    }

    pub fn source(&self, best: Option<&Candidate>) -> Source {
        let is_preferred = best.is_some_and(|best| self.preference(&best.plan).is_some());
        if self.is_pinned_by_caller {
            Source::Pinned
        } else if is_preferred || !self.space.pins.is_empty() {
            Source::Rule
        } else if best.is_some_and(|best| best.tuned.is_some()) {
            Source::Tuned
        } else {
            Source::Model
        }
    }

    pub fn class(&self) -> Class {
        Class::of(self.space.device, self.space.problem, self.space.is_tf32())
    }

    /// Adds the tuning file's plans to the model's. They are judged like any other, so a winner
    /// on one problem is not taken on trust for the next.
    fn with_times(&self, mut candidates: Vec<Candidate>) -> Vec<Candidate> {
        let space = &self.space;
        let records = self
            .tuned
            .iter()
            .flat_map(|entry| entry.usable(space.plugins));
        for (plan, time) in records.filter(|&(plan, _)| space.pins.applied_to(plan) == plan) {
            let mut tuned = space.judge(plan);
            if tuned.cost.is_ok() {
                tuned.tuned = time;
                if time.is_none() {
                    tuned.cost = Err(Decline::Plan("it failed its verification in tuning"));
                }
            }
            candidates.retain(|known| known.plan != plan);
            candidates.push(tuned);
        }
        candidates
    }

    fn preference(&self, plan: &Plan) -> Option<usize> {
        let mut preferred = self.rule?.prefer.iter();
        preferred.position(|&pair| pair == plan.strategy)
    }

    fn compare(&self, left: &Candidate, right: &Candidate) -> Ordering {
        let (Ok(left_cost), Ok(right_cost)) = (&left.cost, &right.cost) else {
            return left.cost.is_err().cmp(&right.cost.is_err());
        };
        let before_cost = |candidate: &Candidate| {
            (
                self.preference(&candidate.plan).unwrap_or(usize::MAX),
                candidate.tuned.unwrap_or(Duration::MAX),
            )
        };
        (before_cost(left).cmp(&before_cost(right))).then(left_cost.total_cmp(right_cost))
    }
}

/// The places in `ranked` of the `best` first plans, and of the first `per_pair` of each pair of
/// strategies. Of plans that differ only in depth, store or the place of the load-only planes, the
/// first stands for all: the rest would crowd out those that really differ.
pub(crate) fn shortlist(
    plugins: &Plugins,
    ranked: &[Candidate],
    best: usize,
    per_pair: usize,
) -> Vec<usize> {
    let (mut kinds, mut pairs) = (HashSet::new(), HashMap::new());
    let mut places = Vec::new();
    let valid = ranked.iter().take_while(|candidate| candidate.cost.is_ok());
    for (place, Candidate { plan, .. }) in valid.enumerate() {
        let is_specialized = plugins.role(plan.role).map(Role::has_load_only_planes);
        let shape = (plan.tile, plan.split_k, plan.cluster);
        if kinds.insert((plan.strategy, plan.engine, is_specialized, shape)) {
            let of_pair = pairs.entry(plan.strategy).or_insert(0);
            *of_pair += 1;
            if kinds.len() <= best || *of_pair <= per_pair {
                places.push(place);
            }
        }
    }
    places
}
