//! Finding a peer's fastest kernel that is right.

use std::time::Duration;

use cubecl::prelude::Client;
use tilefeed::measure::{Failure, Method, Pace, Workload};

use super::{Kernel, Peer};
use crate::{Case, Entrant};

/// One sample each, to leave out those that stand no chance.
const HEAT: Method = Method {
    warm_up: Duration::ZERO,
    samples: 1,
    least_samples: 1,
    budget: Duration::ZERO,
};

/// How many kernels go on from the heat.
const FINALISTS: usize = 8;

/// Enough samples, on a warm device, that a bad one does not put a slower kernel first.
const FINAL: Method = Method {
    warm_up: Duration::from_millis(100),
    samples: 9,
    least_samples: 3,
    budget: Duration::from_secs(2),
};

/// A peer's kernels for one workload, compiled and not yet timed.
pub(crate) struct Contest<'a> {
    peer: Peer,
    kernels: Result<Vec<Kernel<'a>>, Failure>,
}

impl<'a> Contest<'a> {
    /// Compiles each kernel after a call of `progress`, and keeps those that launch.
    pub fn new(
        peer: Peer,
        client: &'a Client,
        case: &Case,
        workload: &mut Workload,
        tf32: bool,
        mut progress: impl FnMut(),
    ) -> Self {
        progress();
        let mut kernels = super::kernels(peer, client, case, workload, tf32);
        if let Ok(kernels) = &mut kernels {
            kernels.retain_mut(|kernel| {
                progress();
                workload.compile(&mut kernel.contender).is_ok()
            });
        }
        Self { peer, kernels }
    }

    /// A peer that is not to run.
    pub fn forfeited(peer: Peer, failure: Failure) -> Self {
        let kernels = Err(failure);
        Self { peer, kernels }
    }

    /// The fastest kernel that passes verification, which takes far longer than timing does and so
    /// comes last. The winner is timed anew beside the other entrants: a lucky sample here does not
    /// count.
    pub fn winner(self, workload: &mut Workload, mut progress: impl FnMut()) -> Entrant<'a> {
        let winner = self.kernels.and_then(|kernels| {
            let mut rest = fastest_first(workload, kernels, &HEAT, &mut progress);
            while !rest.is_empty() {
                let finalists = rest.drain(..rest.len().min(FINALISTS)).collect();
                for mut kernel in fastest_first(workload, finalists, &FINAL, &mut progress) {
                    progress();
                    if workload.verify(&mut kernel.contender).is_ok() {
                        return Ok(kernel);
                    }
                }
            }
            Err(Failure::declined("none of its kernels gives the product"))
        });
        Entrant {
            name: self.peer.to_string(),
            peer: true,
            plan: None,
            variant: winner.as_ref().ok().map(|kernel| kernel.name.clone()),
            contender: winner.map(|kernel| kernel.contender),
        }
    }
}

/// Those that get a time, in its order.
fn fastest_first<'a>(
    workload: &mut Workload,
    mut kernels: Vec<Kernel<'a>>,
    method: &Method,
    progress: &mut impl FnMut(),
) -> Vec<Kernel<'a>> {
    if kernels.len() < 2 {
        return kernels;
    }
    let contenders = kernels.iter_mut().map(|kernel| &mut kernel.contender);
    let timings = workload.take_turns(contenders, method, Pace::Kernels, |_| progress());
    let mut timed: Vec<_> = (timings.into_iter().zip(kernels))
        .filter_map(|(timing, kernel)| Some((timing.ok()?.median(), kernel)))
        .collect();
    timed.sort_by_key(|&(median, _)| median);
    timed.into_iter().map(|(_, kernel)| kernel).collect()
}
