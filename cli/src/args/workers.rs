//! How many processes share a command's work, and how long each may stay silent.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::Path;
use std::thread::available_parallelism;
use std::time::Duration;

use same_file::Handle;

use crate::limits;
use crate::target::{Kind, Target};
use crate::worker::{Service, Worker};

/// What a process takes before it has any buffer, on the host and on a card alike: a compiler
/// there, and a context here.
pub const PROCESS_BYTES: u64 = 1 << 30;
/// No kernel on a GPU runs for this long, and few take as long to compile.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Processes")]
pub struct WorkerArgs {
    /// How many processes compile and verify at once [default: one a core, as memory allows]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Give up on a kernel that takes longer to compile or run [default: 120 on a GPU, else never]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<NonZeroU64>,
}

impl WorkerArgs {
    /// No more than `most` workers on a device. Each reads the `config` file for itself.
    pub fn start<S: Service>(
        self,
        target: &Target,
        most: usize,
        config: Option<&Path>,
        here: S,
    ) -> Vec<Worker<S>> {
        let patience = match self.timeout {
            Some(seconds) => Some(Duration::from_secs(seconds.get())),
            None => (target.kind == Kind::Gpu).then_some(PATIENCE),
        };
        let count = match self.jobs {
            _ if !config.is_none_or(can_be_read_again) => 0,
            Some(jobs) => jobs.get(),
            None => affordable(target),
        };
        Worker::start(count.min(most), target.name, patience, here)
    }
}

/// One for each core, if that leaves half of the memory for buffers.
fn affordable(target: &Target) -> usize {
    // wgpu does not say how much a GPU has.
    let device = match target.device.properties().memory.max_memory() {
        _ if target.kind != Kind::Gpu => u64::MAX,
        known => known.unwrap_or(4 << 30),
    };
    let fits = |&count: &usize| {
        let bytes = 2 * PROCESS_BYTES * count as u64;
        bytes <= device && limits::check_host(bytes).is_ok()
    };
    let cores = available_parallelism().map_or(1, NonZeroUsize::get);
    (2..=cores).rev().find(fits).unwrap_or(1)
}

/// A pipe is empty by now, and a worker's standard input is not ours.
fn can_be_read_again(path: &Path) -> bool {
    path.is_file() && Handle::from_path(path).ok() != Handle::stdin().ok()
}
