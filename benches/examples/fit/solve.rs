//! Least squares on the logarithms of times, over the logarithms of the constants.
//!
//! The model only has to order one problem's plans, so what counts most is each plan's error beside
//! the others of its problem, and most of all that of the fast ones.

use rmpfit::{MPError, MPFitter, MPPar, MPResult};
use tilefeed::Constants;

use crate::timings::Timed;

/// Where two more unknowns start, which turn a cost into a time and change no rank: the clocks in a
/// second, and those of a launch that does nothing.
const CLOCK: [f64; 2] = [1.755e9, 3000.0];
/// The weight of the error that all of a problem's plans share, beside one plan's own.
const SHARED_ERROR: f64 = 0.5;
/// A greater error than this counts less than its square, as the model explains some plans badly.
const OUTLIER: f64 = 0.05;
/// The weight of a constant's change. It holds in place one of which the times say nothing.
const INERTIA: f64 = 0.01;

/// The constants near `start` that best explain the times, to three digits.
pub fn fit(mut start: Constants, problems: &[Timed]) -> Result<Constants, MPError> {
    // The logarithm of each unknown over its start, which keeps it positive.
    let mut changes = vec![0.0; start.each().len() + CLOCK.len()];
    let nudged = |_| MPPar {
        step: 1e-5,
        ..MPPar::new()
    };
    let unknowns = changes.iter().map(nudged).collect();
    let mut fit = Fit {
        start,
        problems,
        unknowns,
    };
    fit.mpfit(&mut changes)?;

    let (mut constants, _) = fit.at(&changes);
    for (_, value) in constants.each() {
        *value = format!("{value:.2e}").parse().expect("it is a number");
    }
    Ok(constants)
}

struct Fit<'a> {
    start: Constants,
    problems: &'a [Timed],
    unknowns: Vec<MPPar>,
}

impl Fit<'_> {
    fn at(&self, changes: &[f64]) -> (Constants, [f64; 2]) {
        let (mut constants, mut clock) = (self.start, CLOCK);
        let unknowns = constants.each().into_iter().map(|(_, value)| value);
        for (value, change) in unknowns.chain(&mut clock).zip(changes) {
            *value *= change.exp();
        }
        (constants, clock)
    }

    fn errors(&self, changes: &[f64]) -> Vec<f64> {
        let (constants, [rate, idle]) = self.at(changes);
        let mut errors: Vec<_> = changes.iter().map(|change| INERTIA * change).collect();
        for timed in self.problems {
            let fastest = timed.fastest();
            let weighed = |(clocks, seconds): (f64, f64)| {
                (fastest / seconds, ((clocks + idle) / rate / seconds).ln())
            };
            let plans: Vec<_> = timed.costs(&constants).map(weighed).collect();
            let total: f64 = plans.iter().map(|(weight, _)| weight).sum();
            let shared = plans
                .iter()
                .map(|(weight, error)| weight * error)
                .sum::<f64>()
                / total;
            errors.push(SHARED_ERROR * softened(shared));
            errors.extend(
                plans
                    .iter()
                    .map(|(weight, error)| weight * softened(error - shared)),
            );
        }
        errors
    }
}

/// An error whose square is that of `error` near zero, and grows only in proportion far from it.
fn softened(error: f64) -> f64 {
    error / (1.0 + (error / OUTLIER).powi(2)).powf(0.25)
}

impl MPFitter for Fit<'_> {
    fn eval(&mut self, changes: &[f64], errors: &mut [f64]) -> MPResult<()> {
        errors.copy_from_slice(&self.errors(changes));
        Ok(())
    }

    fn number_of_points(&self) -> usize {
        self.errors(&vec![0.0; self.unknowns.len()]).len()
    }

    fn parameters(&self) -> &[MPPar] {
        &self.unknowns
    }
}
