//! Verify, warm up, then take turns.

use std::time::{Duration, Instant};

use super::timing::Sample;
use super::{Contender, Failure, Timing, Workload};

/// What a sample is the time of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// The kernels alone, by the device's timer. The host has a head start, so none waits for it.
    Kernels,
    /// Launches as a caller's loop makes them, by the host's clock and with no head start. The
    /// slower of host and device sets the time.
    BackToBack,
}

impl Pace {
    /// How many launches make a sample so long that the timer's own cost is lost in it.
    fn launches(self, latest: Option<Sample>) -> u32 {
        let Some(Sample { seconds, host }) = latest else {
            return 1;
        };
        let (window, each, most) = match self {
            Self::Kernels => (2e-3, seconds, MOST_TIMED_LAUNCHES),
            Self::BackToBack => (20e-3, seconds.max(host.as_secs_f64()), 1024),
        };
        ((window / each).ceil() as u32).clamp(1, most)
    }
}

/// More launches would not fit one of wgpu's submissions.
const MOST_TIMED_LAUNCHES: u32 = 16;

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
#[non_exhaustive]
pub enum Progress {
    /// Compile and verify the contender at this index.
    Verifying(usize),
    /// Run every contender that is right, untimed.
    WarmingUp,
    /// Take every contender's sample with this index.
    Sampling(usize),
}

/// A contender's part in the turns.
struct Turns<'c, 'a> {
    contender: &'c mut Contender<'a>,
    launches: u32,
    samples: Result<Vec<Sample>, Failure>,
}

impl Workload {
    /// Verifies the contenders and times the kernels of those that are right. Each has one outcome,
    /// in order.
    pub fn measure(
        &mut self,
        contenders: &mut [Contender],
        method: &Method,
        mut progress: impl FnMut(Progress),
    ) -> Vec<Result<Timing, Failure>> {
        let mut verdicts = Vec::new();
        for (index, contender) in contenders.iter_mut().enumerate() {
            progress(Progress::Verifying(index));
            verdicts.push(self.verify(contender).map(|()| contender));
        }
        let right = verdicts.iter_mut().flatten().map(|right| &mut **right);
        let mut timings = (self.take_turns(right, method, Pace::Kernels, progress)).into_iter();
        let outcome =
            |verdict: Result<_, _>| verdict.and_then(|_| timings.next().expect("one each"));
        verdicts.into_iter().map(outcome).collect()
    }

    /// Times contenders that have been [verified](Self::verify), or at least
    /// [compiled](Self::compile). Each has one outcome, in order.
    pub fn take_turns<'c, 'a: 'c>(
        &mut self,
        contenders: impl IntoIterator<Item = &'c mut Contender<'a>>,
        method: &Method,
        pace: Pace,
        mut progress: impl FnMut(Progress),
    ) -> Vec<Result<Timing, Failure>> {
        let enter = |contender: &'c mut Contender<'a>| Turns {
            launches: pace.launches(contender.latest),
            samples: Ok(Vec::new()),
            contender,
        };
        let mut field: Vec<_> = contenders.into_iter().map(enter).collect();

        progress(Progress::WarmingUp);
        let start = Instant::now();
        while start.elapsed() < method.warm_up && self.round(&mut field, pace, 0) {
            // Verification may have shared the device, so its times size no sample for long.
            for turns in &mut field {
                turns.launches = pace.launches(turns.contender.latest);
                turns.samples.iter_mut().for_each(Vec::clear);
            }
        }

        let (start, least) = (Instant::now(), method.least_samples.max(1));
        for sample in 0..method.samples.max(least) {
            if sample >= least && start.elapsed() >= method.budget {
                break;
            }
            progress(Progress::Sampling(sample));
            self.round(&mut field, pace, sample);
        }
        let timing = |turns: Turns| Ok(Timing::new(&turns.samples?, turns.launches));
        field.into_iter().map(timing).collect()
    }

    /// Launches a contender once, unverified, so that its kernels are compiled.
    pub fn compile(&mut self, contender: &mut Contender) -> Result<(), Failure> {
        self.run(contender, 1, Pace::Kernels, Duration::ZERO)
            .map(drop)
    }

    /// The time of `launches` kernels together, for a harness with statistics of its own.
    /// [`verify`](Self::verify) the contender first.
    pub fn time(&mut self, contender: &mut Contender, launches: u64) -> Result<Duration, Failure> {
        let window = |done: u64| {
            let launches = (launches - done).min(MOST_TIMED_LAUNCHES.into()) as u32;
            let queueing = contender.queueing(launches);
            let sample = self.run(contender, launches, Pace::Kernels, queueing)?;
            Ok(Duration::from_secs_f64(
                sample.seconds * f64::from(launches),
            ))
        };
        (0..launches)
            .step_by(MOST_TIMED_LAUNCHES as usize)
            .map(window)
            .sum()
    }

    /// Gives a turn to each contender that has not failed, and says whether any is left. Each round
    /// starts at another, so that none is always first.
    fn round(&mut self, field: &mut [Turns], pace: Pace, index: usize) -> bool {
        // A card rests during a head start, and is the faster for it, so all get the longest.
        let running = field.iter().filter(|turns| turns.samples.is_ok());
        let needs = running.map(|turns| turns.contender.queueing(turns.launches));
        let queueing = needs.max().unwrap_or_default();

        let (late, early) = field.split_at_mut(index % field.len().max(1));
        for turns in early.iter_mut().chain(late) {
            let Ok(samples) = &mut turns.samples else {
                continue;
            };
            match self.run(turns.contender, turns.launches, pace, queueing) {
                Ok(sample) => samples.push(sample),
                Err(failure) => turns.samples = Err(failure),
            }
        }
        field.iter().any(|turns| turns.samples.is_ok())
    }
}
