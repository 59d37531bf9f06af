//! What a contender's samples come to.

use std::time::Duration;

/// A contender's samples, each the time of one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Timing {
    /// In seconds, from the shortest up. Never empty.
    sorted: Vec<f64>,
    launches: u32,
}

impl Timing {
    /// From the lengths of windows that held `launches` launches each, unless there are none.
    #[doc(hidden)]
    pub fn new(windows: &[Duration], launches: u32) -> Option<Self> {
        let each = |window: &Duration| window.as_secs_f64() / f64::from(launches);
        let mut sorted: Vec<_> = windows.iter().map(each).collect();
        sorted.sort_by(f64::total_cmp);
        (!sorted.is_empty() && launches > 0).then_some(Self { sorted, launches })
    }

    /// The median time of a launch.
    pub fn median(&self) -> Duration {
        Duration::from_secs_f64(self.quantile(0.5))
    }

    /// The width of the middle half of the samples, as a share of the median.
    pub fn spread(&self) -> f64 {
        (self.quantile(0.75) - self.quantile(0.25)) / self.quantile(0.5).max(f64::MIN_POSITIVE)
    }

    /// How many samples were taken.
    pub fn samples(&self) -> usize {
        self.sorted.len()
    }

    /// How many launches each sample is the mean of.
    pub fn launches(&self) -> u32 {
        self.launches
    }

    fn quantile(&self, share: f64) -> f64 {
        let position = share * (self.sorted.len() - 1) as f64;
        let [below, above] = [position.floor(), position.ceil()].map(|i| self.sorted[i as usize]);
        below + (above - below) * position.fract()
    }
}
