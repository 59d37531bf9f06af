//! Verify, warm up, then take turns.

use std::time::{Duration, Instant};

use super::{Contender, Failure, Timing, Workload};

/// A sample holds as many launches as make it this long, so that the timer's own cost is lost in it.
const WINDOW: Duration = Duration::from_millis(2);
/// More launches would not fit one of wgpu's submissions.
const MOST_LAUNCHES: u32 = 16;

/// How long contenders are timed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    /// How long they take untimed turns, for the device's clock to settle under load.
    pub warm_up: Duration,
    /// How many samples each gets, if the budget lasts.
    pub samples: usize,
    /// How many each gets even if it does not. Zero counts as one.
    pub least_samples: usize,
    /// How long all of them together are sampled for.
    pub budget: Duration,
}

impl Default for Method {
    fn default() -> Self {
        Self {
            warm_up: Duration::from_millis(200),
            samples: 30,
            least_samples: 3,
            budget: Duration::from_secs(5),
        }
    }
}

impl Method {
    /// For a first sifting of many contenders, or a device whose times mean little.
    pub const QUICK: Self = Self {
        warm_up: Duration::ZERO,
        samples: 5,
        least_samples: 1,
        budget: Duration::from_secs(1),
    };
}

/// What a measurement is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Compile and verify the contender at this index.
    Verifying(usize),
    /// Run every contender that is right, untimed.
    WarmingUp,
    /// Take every contender's sample with this index.
    Sampling(usize),
}

/// A verified contender's part in the turns.
struct Turns {
    launches: u32,
    /// How long the host takes to queue one launch.
    queueing: Duration,
    windows: Vec<Duration>,
}

impl Workload {
    /// Verifies the contenders and times those that are right. Each has one outcome, in order.
    pub fn measure(
        &mut self,
        contenders: &mut [Contender],
        method: &Method,
        mut progress: impl FnMut(Progress),
    ) -> Vec<Result<Timing, Failure>> {
        let mut field = Vec::new();
        for (index, contender) in contenders.iter_mut().enumerate() {
            progress(Progress::Verifying(index));
            let turns = self.admit(contender);
            field.push((contender, turns));
        }

        progress(Progress::WarmingUp);
        let start = Instant::now();
        while start.elapsed() < method.warm_up && self.round(&mut field, 0) {}
        for turns in field.iter_mut().flat_map(|(_, turns)| turns) {
            turns.windows.clear();
        }

        let (start, least) = (Instant::now(), method.least_samples.max(1));
        for sample in 0..method.samples.max(least) {
            if sample >= least && start.elapsed() >= method.budget {
                break;
            }
            progress(Progress::Sampling(sample));
            self.round(&mut field, sample);
        }
        let timing = |turns: Turns| {
            Timing::new(&turns.windows, turns.launches).expect("every round gives a sample")
        };
        field
            .into_iter()
            .map(|(_, turns)| turns.map(timing))
            .collect()
    }

    /// The time of `launches` launches together, for a harness with statistics of its own.
    /// [`verify`](Self::verify) the contender first.
    pub fn time(&mut self, contender: &mut Contender, launches: u64) -> Result<Duration, Failure> {
        let queueing = self.run(contender, 1, Duration::ZERO)?.queued;
        let window = |done: u64| {
            let launches = (launches - done).min(MOST_LAUNCHES.into()) as u32;
            self.run(contender, launches, head_start(queueing, launches))?
                .ran
        };
        (0..launches)
            .step_by(MOST_LAUNCHES as usize)
            .map(window)
            .sum()
    }

    /// Verifies a contender, and sizes its samples by the last launch, which compiled nothing.
    fn admit(&self, contender: &mut Contender) -> Result<Turns, Failure> {
        let last = self.verified_run(contender)?;
        let launches = WINDOW.div_duration_f64(last.ran?).ceil() as u32;
        Ok(Turns {
            launches: launches.clamp(1, MOST_LAUNCHES),
            queueing: last.queued,
            windows: Vec::new(),
        })
    }

    /// Gives a turn to each contender that has not failed, and says whether any is left. Each round
    /// starts at another, so that none is always first.
    fn round(
        &mut self,
        field: &mut [(&mut Contender, Result<Turns, Failure>)],
        index: usize,
    ) -> bool {
        let (late, early) = field.split_at_mut(index % field.len().max(1));
        for (contender, entry) in early.iter_mut().chain(late) {
            let Ok(turns) = entry else { continue };
            let head_start = head_start(turns.queueing, turns.launches);
            let window = self
                .run(contender, turns.launches, head_start)
                .and_then(|run| {
                    turns.queueing = run.queued / turns.launches;
                    run.ran
                });
            match window {
                Ok(window) => turns.windows.push(window),
                Err(failure) => *entry = Err(failure),
            }
        }
        field.iter().any(|(_, turns)| turns.is_ok())
    }
}

/// Time for the host to open a window and queue its launches, with as much again to spare.
fn head_start(queueing: Duration, launches: u32) -> Duration {
    const OPENING: Duration = Duration::from_micros(200);
    const MOST: Duration = Duration::from_millis(50);
    (2 * (OPENING + queueing * launches)).min(MOST)
}
