//! What a contender's samples come to.

use std::time::Duration;

/// One launch, as the mean of those in a window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub seconds: f64,
    /// What the host took to queue it.
    pub host: Duration,
}

/// A contender's samples, each the time of one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Timing {
    /// In seconds, from the shortest up. Never empty.
    sorted: Vec<f64>,
    host: Duration,
    launches: u32,
}

impl Timing {
    /// Of one sample or more.
    pub(super) fn new(samples: &[Sample], launches: u32) -> Self {
        let sorted = |seconds: fn(&Sample) -> f64| {
            let mut all: Vec<_> = samples.iter().map(seconds).collect();
            all.sort_by(f64::total_cmp);
            all
        };
        let host = quantile(&sorted(|sample| sample.host.as_secs_f64()), 0.5);
        Self {
            sorted: sorted(|sample| sample.seconds),
            host: Duration::from_secs_f64(host),
            launches,
        }
    }

    /// The median time of a launch.
    pub fn median(&self) -> Duration {
        Duration::from_secs_f64(quantile(&self.sorted, 0.5))
    }

    /// The median time that the host took to queue a launch.
    ///
    /// Under [`Pace::Kernels`](super::Pace::Kernels) that is all of its work, the driver's included:
    /// CubeCL runs a timed window on the device's own thread, so nothing is left in its queue.
    pub fn host(&self) -> Duration {
        self.host
    }

    /// The width of the middle half of the samples, as a share of the median.
    pub fn spread(&self) -> f64 {
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| quantile(&self.sorted, share));
        (high - low) / median.max(f64::MIN_POSITIVE)
    }

    /// How many samples were taken.
    pub fn samples(&self) -> usize {
        self.sorted.len()
    }

    /// How many launches each sample is the mean of.
    pub fn launches(&self) -> u32 {
        self.launches
    }
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * (sorted.len() - 1) as f64;
    let [below, above] = [position.floor(), position.ceil()].map(|i| sorted[i as usize]);
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_sample_moves_neither_median_nor_spread() {
        for slowest in [12, 9000] {
            let samples = [11, slowest, 8, 10, 9].map(|seconds| Sample {
                seconds: seconds as f64,
                host: Duration::from_millis(seconds),
            });
            let timing = Timing::new(&samples, 2);
            assert_eq!(timing.median(), Duration::from_secs(10));
            assert_eq!(timing.host(), Duration::from_millis(10));
            assert_eq!(timing.spread(), 0.2);
        }
    }
}
