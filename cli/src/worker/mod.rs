//! Work on a device, done in other processes of this program.
//!
//! CubeCL compiles a device's kernels one after another on one thread, so only more processes use
//! more cores. And only the end of its process stops a kernel that hangs, or clears CUDA's context
//! after one that faults.
//!
//! A worker is the same command line again, with [`DEVICE`] in its environment. It takes a line of
//! JSON on standard input for each request, and answers with [`Message`]s on standard output.

mod child;
mod process;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use child::{answer, assigned_device};
pub use process::Lost;
use process::Process;

use crate::progress;
use crate::target::DeviceName;

/// The variable that makes a process a worker, and names its device.
const DEVICE: &str = "TILEFEED_WORKER";
/// Starts each message, as in RFC 7464, to tell it from whatever a plug-in prints.
const SEPARATOR: u8 = 0x1E;

/// What a command's workers do.
pub trait Service: Send {
    type Request: Serialize + DeserializeOwned;
    /// A sign of life, which also tells what a worker was doing if it is the last.
    type Step: Serialize + DeserializeOwned;
    type Reply: Serialize + DeserializeOwned;

    fn serve(&mut self, request: Self::Request, step: &mut dyn FnMut(Self::Step)) -> Self::Reply;
}

#[derive(Serialize, Deserialize)]
enum Message<Step, Reply> {
    /// The device is open.
    Ready,
    Step(Step),
    Reply(Reply),
    /// The device takes no more work from this process, for this reason.
    Spoiled(String),
}

/// Somewhere to send a service's requests.
pub enum Worker<S> {
    Apart {
        device: DeviceName,
        patience: Option<Duration>,
        /// None once it is lost or retired. The next request starts another.
        process: Option<Process>,
    },
    Here(S),
}

impl<S: Service> Worker<S> {
    /// As many of `count` workers as the device lets in. With none, as on a card in exclusive mode,
    /// `here` serves in this process.
    pub fn start(
        count: usize,
        device: DeviceName,
        patience: Option<Duration>,
        here: S,
    ) -> Vec<Self> {
        let starting: Vec<_> = (0..count).flat_map(|_| Process::spawn(device)).collect();
        let ready = starting.into_iter().flat_map(Process::ready);
        let apart = |process| Self::Apart {
            device,
            patience,
            process: Some(process),
        };
        let mut workers: Vec<_> = ready.map(apart).collect();
        if workers.is_empty() {
            if count > 0 {
                progress::note(format_args!(
                    "no second process can open {device}, so this one does all the work"
                ));
            }
            workers.push(Self::Here(here));
        }
        workers
    }

    pub fn ask(
        &mut self,
        request: S::Request,
        mut step: impl FnMut(S::Step),
    ) -> Result<S::Reply, Lost> {
        match self {
            Self::Here(service) => Ok(service.serve(request, &mut step)),
            Self::Apart {
                device,
                patience,
                process,
            } => {
                let mut running = match process.take() {
                    Some(running) => running,
                    None => Process::spawn(*device)?.ready()?,
                };
                let reply = running.ask::<S>(&request, *patience, step)?;
                *process = Some(running);
                Ok(reply)
            }
        }
    }

    /// Ends its process, so that what a failure left there does not reach the next request.
    pub fn retire(&mut self) {
        if let Self::Apart { process, .. } = self {
            *process = None;
        }
    }
}

/// Does `work` with every worker at once, and gives the results in the workers' order.
pub fn each<S: Service, T: Send>(
    workers: &mut [Worker<S>],
    work: impl Fn(usize, &mut Worker<S>) -> T + Sync,
) -> Vec<T> {
    // A stream belongs to a thread, so a service that works here stays on this one.
    let Some((first, rest)) = workers.split_first_mut() else {
        return Vec::new();
    };
    let work = &work;
    std::thread::scope(|scope| {
        let rest = (1..).zip(rest);
        let threads: Vec<_> = rest
            .map(|(index, worker)| scope.spawn(move || work(index, worker)))
            .collect();
        let mut results = vec![work(0, first)];
        let joined = threads.into_iter().map(|thread| thread.join());
        results.extend(
            joined.map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        );
        results
    })
}
