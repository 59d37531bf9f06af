//! When no plane can go on: the likeliest cause, what each plane waits for, and every barrier.

use super::{Cluster, plane::Wait};
use crate::{Fault, FaultKind, check::Mark, lanes::Mask};

impl Cluster<'_> {
    /// The planes that have not ended, and what each is blocked on.
    fn blocked(&self) -> impl Iterator<Item = (usize, &Wait)> {
        let running = self
            .planes
            .iter()
            .enumerate()
            .filter(|(_, plane)| !plane.ended);
        running.filter_map(|(index, plane)| Some((index, &plane.waiting.as_ref()?.0)))
    }

    pub(super) fn deadlock(&self) -> Fault {
        for (plane, wait) in self.blocked() {
            if let Wait::Unwritten(fault) = wait {
                let report = fault.report.clone() + &self.stale_note(self.planes[plane].stale_wait);
                return self.locate(plane, Fault { report, ..*fault });
            }
        }
        let causes = self
            .blocked()
            .filter_map(|(plane, wait)| Some((plane, self.cause(plane, wait)?)));
        let rank = |kind| {
            [FaultKind::ByteCount, FaultKind::WrongPhase]
                .iter()
                .position(|&it| it == kind)
        };
        let (plane, mut fault) = causes
            .min_by_key(|(_, it)| rank(it.kind).unwrap_or(usize::MAX))
            .unwrap_or_else(|| {
                let plane = self.blocked().next().map_or(0, |(plane, _)| plane);
                (
                    plane,
                    Fault {
                        kind: FaultKind::Deadlock,
                        report: "no plane can go on".into(),
                    },
                )
            });
        for line in self.waits().chain(self.barrier_states()) {
            fault.report += &format!("\n  {line}");
        }
        self.locate(plane, fault)
    }

    /// What is wrong with the barrier that `plane` waits on, if its state tells.
    fn cause(&self, plane: usize, wait: &Wait) -> Option<Fault> {
        let &Wait::Barrier {
            barrier: id,
            parity,
        } = wait
        else {
            return None;
        };
        let (it, name) = (&self.barriers[id], self.barrier_name(id));
        let (kind, why) = if it.pending == 0 {
            let (expected, issued) = (it.expected_bytes, it.issued_bytes);
            (
                FaultKind::ByteCount,
                format!("{name} expects {expected} bytes, but its loads bring only {issued}"),
            )
        } else if self.planes[plane].view.mark(Mark::Phases(id)) < it.phase {
            let (who, phase) = (self.who(plane, Mask::MAX), it.phase - 1);
            (
                FaultKind::WrongPhase,
                format!(
                    "{who} waits on {name} with parity {parity}, and so has missed phase {phase}"
                ),
            )
        } else if it.pending < it.count {
            let (count, arrived) = (it.count, it.count - it.pending);
            (
                FaultKind::ArrivalCount,
                format!("{name} expects {count} arrivals, but gets only {arrived}"),
            )
        } else {
            return None;
        };
        Some(Fault {
            kind,
            report: format!("a deadlock: {why}"),
        })
    }

    /// A line for each run of planes that wait for the same thing.
    fn waits(&self) -> impl Iterator<Item = String> {
        let mut runs: Vec<(usize, usize, String)> = Vec::new();
        for plane in 0..self.planes.len() {
            let what = self.wait_of(plane);
            match runs.last_mut() {
                Some((_, last, same)) if *same == what && plane % self.planes_per_cube > 0 => {
                    *last = plane
                }
                _ => runs.push((plane, plane, what)),
            }
        }
        runs.into_iter().map(|(first, last, what)| {
            let who = self.who(last, Mask::MAX);
            match first == last {
                true => format!("{who}: {what}"),
                false => format!(
                    "{}: {what}",
                    who.replacen(
                        "plane",
                        &format!("planes {} to", first % self.planes_per_cube),
                        1
                    )
                ),
            }
        })
    }

    fn wait_of(&self, index: usize) -> String {
        let (plane, cube) = (
            &self.planes[index],
            &self.cubes[index / self.planes_per_cube],
        );
        let Some((wait, site)) = plane.waiting.as_ref().filter(|_| !plane.ended) else {
            return "ended".into();
        };
        let what = match *wait {
            Wait::Barrier { barrier, parity } => {
                format!("{} with parity {parity}", self.barrier_name(barrier))
            }
            Wait::Named(id) => match cube.named_barriers[id].needed {
                None => "the rest of the cube".into(),
                Some(needed) => format!(
                    "named barrier {id}, which has {} of {needed} planes",
                    cube.named_barriers[id].arrived
                ),
            },
            Wait::Cluster => "the rest of the cluster".into(),
            Wait::Warpgroup => "the rest of the warpgroup to issue a wgmma".into(),
            Wait::Registers(more) => format!(
                "{more} more registers from setmaxnreg, with {} free",
                cube.registers.free
            ),
            Wait::Unwritten(_) => "shared memory to be written".into(),
        };
        format!("waiting for {what}{}", self.at(*site))
    }

    fn barrier_states(&self) -> impl Iterator<Item = String> {
        let live = self.cubes.iter().flat_map(|cube| &cube.barriers);
        live.map(|&(_, id)| self.barrier_state(id))
    }
}
