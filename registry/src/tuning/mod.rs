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

mod blame;
mod class;
mod entry;
mod format;
mod kernels;
mod open;
mod record;
mod store;
mod tune;
mod version_1;

use tilefeed_core::{Plugins, StrategyPair};

use blame::Bar;
pub(crate) use class::Class;
pub(crate) use entry::Entry;
pub(crate) use kernels::Kernels;
use record::Record;
pub use store::TuningFile;
pub use tune::{Effort, Outcome, Step, TuneError, Tuned};

use crate::Shape;

/// The times in a tuning file, and the strategies that it bars.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    entries: Vec<Entry>,
    /// What the entries blame, gathered so that a choice need not go through them all.
    bars: Vec<Bar>,
}

impl Tuning {
    fn new(entries: Vec<Entry>) -> Self {
        let bars = Bar::all(&entries);
        Self { entries, bars }
    }

    /// The entry of this class that is nearest in size, among those whose every size rounds up to
    /// the same power of two as `shape`'s. One of other kernels is taken only for want of any else.
    pub(crate) fn nearest(&self, class: &Class, shape: Shape, kernels: &Kernels) -> Option<&Entry> {
        let sizes = |Shape { batch, m, n, k }| [batch, m, n, k];
        let octaves = |shape| sizes(shape).map(usize::next_power_of_two);
        let distance = |entry: &Entry| -> f64 {
            let pairs = sizes(entry.shape).into_iter().zip(sizes(shape));
            pairs
                .map(|(a, b)| a.max(b) as f64 / a.min(b).max(1) as f64)
                .product()
        };
        (self.entries.iter())
            .filter(|entry| octaves(entry.shape) == octaves(shape) && entry.class == *class)
            .min_by(|left, right| {
                ((left.kernels != *kernels).cmp(&(right.kernels != *kernels)))
                    .then(distance(left).total_cmp(&distance(right)))
            })
    }

    pub(crate) fn has_device(&self, class: &Class) -> bool {
        (self.entries.iter()).any(|entry| entry.class.device() == class.device())
    }

    /// What may not be chosen on the device of `class`, and why.
    pub(crate) fn bars(
        &self,
        class: &Class,
        plugins: &Plugins,
    ) -> impl Iterator<Item = (StrategyPair, &Bar)> {
        (self.bars.iter()).filter_map(|bar| Some((bar.holds(class, plugins)?, bar)))
    }

    /// The entries for just this problem, whatever their kernels.
    fn entries(&self, class: &Class, shape: Shape) -> impl Iterator<Item = &Entry> {
        (self.entries.iter()).filter(move |entry| (entry.shape, &entry.class) == (shape, class))
    }

    /// Records how plans did on one problem.
    fn add(&mut self, key: (&Class, Shape, &Kernels), plugins: &Plugins, outcomes: &[&Outcome]) {
        let (class, shape, kernels) = key;
        if self.entries.iter().all(|entry| entry.key() != key) {
            (self.entries).push(Entry::new(
                shape,
                class.clone(),
                kernels.clone(),
                Vec::new(),
            ));
        }
        for entry in &mut self.entries {
            if entry.key() == key {
                entry.add(plugins, outcomes);
            } else if (entry.shape, &entry.class) == (shape, class) {
                entry.acquit(plugins, outcomes);
            }
        }
        self.bars = Bar::all(&self.entries);
    }
}
