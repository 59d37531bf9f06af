//! Time as the device sees it.

use std::time::{Duration, Instant};

use cubecl::future::block_on;
use cubecl::prelude::*;

use super::Failure;

/// The timer of one of a device's streams.
pub trait Timer {
    /// Calls `queue`, waits for the launches that it makes, and returns how long they ran.
    ///
    /// A stream that starts each launch as it arrives would wait for the host between short ones,
    /// and the host would be timed. So it is first kept busy, untimed, for `head_start`.
    fn time(
        &self,
        head_start: Duration,
        queue: &mut (dyn FnMut() + Send),
    ) -> Result<Duration, Failure>;
}

impl Timer for Client {
    fn time(
        &self,
        head_start: Duration,
        queue: &mut (dyn FnMut() + Send),
    ) -> Result<Duration, Failure> {
        // wgpu submits a window's launches together, and may count earlier work into it.
        if self.name() == "cuda" && !head_start.is_zero() {
            keep_busy(self, head_start);
        }
        let ((), window) = self.profile(queue, "sample").map_err(Failure::failed)?;
        let ticks = block_on(window.resolve());
        ticks
            .map(|ticks| ticks.duration())
            .ok_or_else(|| Failure::failed("the device's timer gave no reading"))
    }
}

/// The time that a caller waits: from its first launch on an idle stream until the last has run.
pub(super) struct WallClock<'a>(pub &'a Client);

impl Timer for WallClock<'_> {
    fn time(&self, _: Duration, queue: &mut (dyn FnMut() + Send)) -> Result<Duration, Failure> {
        let wait = || block_on(self.0.sync()).map_err(Failure::failed);
        wait()?;
        let start = Instant::now();
        queue();
        wait().map(|()| start.elapsed())
    }
}

/// Occupies the stream for at least `time`.
fn keep_busy(client: &Client, time: Duration) {
    /// Three dependent instructions, of four clocks or more, at up to 3 GHz.
    const ROUND: Duration = Duration::from_nanos(4);
    let rounds = time.div_duration_f64(ROUND) as u32;
    // SAFETY: the buffer holds the one element that it is said to.
    let sink = unsafe { BufferArg::from_raw_parts(client.empty(size_of::<u32>()), 1) };
    spin::launch(
        client,
        CubeCount::new_single(),
        CubeDim::new_single(),
        sink,
        rounds,
    );
}

#[cube(launch)]
fn spin(sink: &mut [u32], rounds: u32) {
    let mut state = rounds;
    for round in 0..rounds {
        state = (state ^ (state >> 7)) * 3 + round;
    }
    sink[0] = state;
}
