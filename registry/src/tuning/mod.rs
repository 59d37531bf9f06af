//! Timing plans on a device, and the file that keeps the times.
//!
//! Nothing is tuned unless [`Registry::tune`](crate::Registry::tune) is called, and no time counts
//! unless a registry is given the file, by its config or by [`Registry::tuned`](crate::Registry::tuned).
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let client = tilefeed_sim::Model::H100.client();
//! use tilefeed::tuning::{Effort, Tuning};
//! use tilefeed::{DType, Layout, Registry, Shape};
//!
//! let registry = Registry::new()?;
//! let matmul = Shape::new(1024, 3072, 768).matmul(Layout::RC, DType::BF16);
//! registry.tune(&client, &matmul, "h100.tuned.toml", &Effort::default(), |_| ())?;
//! let registry = registry.tuned(Tuning::load("h100.tuned.toml")?);
//! # Ok(()) }
//! ```

mod class;
mod record;
mod store;
mod tune;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use tilefeed_core::{Plan, Plugins};

pub(crate) use class::Class;
use record::Record;
pub use tune::{Effort, Outcome, Step, TuneError, Tuned};

use crate::Shape;

/// The times in a tuning file.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    entries: Vec<Entry>,
}

/// The plans that were timed on one problem.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub shape: Shape,
    class: Class,
    plans: Vec<Record>,
}

impl Tuning {
    /// The entry of this class that is nearest in size, among those whose every size rounds up to
    /// the same power of two as `shape`'s.
    pub(crate) fn nearest(&self, class: &Class, shape: Shape) -> Option<&Entry> {
        let sizes = |Shape { batch, m, n, k }| [batch, m, n, k];
        let octaves = |shape| sizes(shape).map(usize::next_power_of_two);
        let distance = |entry: &Entry| -> f64 {
            let pairs = sizes(entry.shape).into_iter().zip(sizes(shape));
            pairs
                .map(|(a, b)| a.max(b) as f64 / a.min(b).max(1) as f64)
                .product()
        };
        (self.entries.iter())
            .filter(|entry| entry.class == *class && octaves(entry.shape) == octaves(shape))
            .min_by(|left, right| distance(left).total_cmp(&distance(right)))
    }

    pub(crate) fn has_device(&self, class: &Class) -> bool {
        let mut classes = self.entries.iter().map(|entry| &entry.class);
        classes.any(|known| known.is_same_device(class))
    }

    /// The entry for just this problem, made if there is none.
    fn entry(&mut self, class: &Class, shape: Shape) -> &mut Entry {
        let is_it = |entry: &Entry| (&entry.class, entry.shape) == (class, shape);
        let place = self.entries.iter().position(is_it).unwrap_or_else(|| {
            let (class, plans) = (class.clone(), Vec::new());
            self.entries.push(Entry {
                shape,
                class,
                plans,
            });
            self.entries.len() - 1
        });
        &mut self.entries[place]
    }
}

impl Entry {
    /// The plans whose plug-ins are linked at the versions that were timed. One without a time
    /// failed its verification.
    pub fn usable(&self, plugins: &Plugins) -> impl Iterator<Item = (Plan, Option<Duration>)> {
        self.plans
            .iter()
            .filter_map(|record| Some((record.plan(plugins, self.class.tf32).ok()?, record.time())))
    }

    /// Why the other plans are not usable.
    pub fn stale(&self, plugins: &Plugins) -> BTreeSet<String> {
        let plans = (self.plans.iter()).map(|record| record.plan(plugins, self.class.tf32));
        plans.filter_map(Result::err).collect()
    }

    /// Adds a record in place of any of the same plan, whatever its versions.
    fn insert(&mut self, record: Record) {
        self.plans.retain(|known| !known.is_same_plan(&record));
        self.plans.push(record);
        self.plans
            .sort_by_key(|record| record.time().unwrap_or(Duration::MAX));
    }
}
