//! The outcomes of a run of the suite.

use std::fmt;

use crate::Outcome;

/// What became of each case, by name.
#[derive(Clone, Debug)]
pub struct Report {
    /// In the order in which they ran.
    pub outcomes: Vec<(String, Outcome)>,
}

impl Report {
    /// How many cases ran and were right.
    pub fn passed(&self) -> usize {
        self.outcomes
            .iter()
            .filter(|(_, outcome)| matches!(outcome, Outcome::Passed(_)))
            .count()
    }

    /// How many cases had no valid plan.
    pub fn declined(&self) -> usize {
        self.outcomes.len() - self.passed() - self.failures().count()
    }

    /// The name of each case that failed, and how it did.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        self.outcomes
            .iter()
            .filter_map(|(name, outcome)| match outcome {
                Outcome::Failed(how) => Some((name.as_str(), how.as_str())),
                _ => None,
            })
    }

    /// Whether nothing failed and something ran.
    pub fn conforms(&self) -> bool {
        self.passed() > 0 && self.failures().next().is_none()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// One fault tends to fail many cases in the same words.
        const SHOWN: usize = 5;
        write!(
            f,
            "{} passed, {} declined, {} failed",
            self.passed(),
            self.declined(),
            self.failures().count()
        )?;
        self.failures()
            .take(SHOWN)
            .try_for_each(|(name, how)| write!(f, "\n\n{name}: {how}"))
    }
}
