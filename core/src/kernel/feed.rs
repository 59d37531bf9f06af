//! Runs strategies' jobs on the planes that they were given.

use cubecl::prelude::*;

use super::ptx;
use super::ring::{Ring, Slot};
use super::schedule::{Schedule, Work, rank};
use crate::loading::{Job, Loader};
use crate::plan::{FeedSpec, Spec};
use crate::role::lane;
use crate::{Crew, Cursor, Flow, Side, Signal, Tasks, UNITS_PER_PLANE};

/// The kernel's two operands.
#[derive(CubeType, CubeLaunch)]
pub struct Operands {
    pub a: Loader,
    pub b: Loader,
}

/// The loading that one flow does for one work item: of both operands, one, or none.
#[derive(CubeType)]
pub struct Feeds {
    feeds: Sequence<Feed>,
    /// This plane's index in the flow's group.
    plane: u32,
    /// How many planes load anything, and how many the group has.
    #[cube(comptime)]
    planes: u32,
    #[cube(comptime)]
    group: u32,
}

#[cube]
impl Feeds {
    pub fn new(
        operands: &Operands,
        schedule: &Schedule,
        work: &Work,
        plane: u32,
        #[comptime] flow: Flow,
        #[comptime] spec: Spec,
    ) -> Feeds {
        let mut feeds = Sequence::<Feed>::new();
        #[unroll]
        for i in 0..comptime!(issue_order(&spec, flow).len()) {
            let feed = comptime!(issue_order(&spec, flow)[i]);
            if comptime!(feed.load.side == Side::A) {
                feeds.push(Feed::new(
                    &operands.a,
                    schedule,
                    work,
                    work.row,
                    plane,
                    feed,
                    spec,
                ));
            } else {
                feeds.push(Feed::new(
                    &operands.b,
                    schedule,
                    work,
                    work.column,
                    plane,
                    feed,
                    spec,
                ));
            }
        }
        Feeds {
            feeds,
            plane,
            planes: spec.loading_planes(flow),
            group: comptime!(if flow == Flow::Main {
                spec.planes.compute
            } else {
                spec.planes.load_only
            }),
        }
    }

    /// Waits for a slot, loads a step into it and signals it full.
    pub fn fill(&self, ring: &Ring, slot: &Slot, step: u32) {
        self.wait_empty(ring, slot);
        self.run(ring, slot.index, step, 0u32, 1u32);
        self.signal_full(ring, slot);
    }

    pub fn wait_empty(&self, ring: &Ring, slot: &Slot) {
        if self.is_among(self.planes) {
            ring.wait_empty(slot);
        }
    }

    /// Runs one of `parts` even shares of the tasks.
    pub fn run(
        &self,
        ring: &Ring,
        slot: u32,
        step: u32,
        #[comptime] part: u32,
        #[comptime] parts: u32,
    ) {
        #[unroll]
        for i in 0..self.feeds.len() {
            let feed = &self.feeds[i];
            if self.is_among(feed.feed.planes) {
                feed.run(ring, slot, step, part, parts);
            }
        }
    }

    pub fn signal_full(&self, ring: &Ring, slot: &Slot) {
        #[unroll]
        for i in 0..self.feeds.len() {
            let feed = &self.feeds[i];
            if self.is_among(feed.feed.planes) {
                ring.signal_full(slot, feed.crew.unit, feed.feed.signal, feed.feed.load.stage);
            }
        }
    }

    /// Whether this plane is one of the group's first `planes`.
    fn is_among(&self, #[comptime] planes: u32) -> bool {
        if comptime!(planes == 0 || planes == self.group) {
            comptime!(planes > 0).runtime()
        } else {
            self.plane < planes
        }
    }
}

/// A flow's operands, with asynchronous loads first so that they fly while the others are done.
fn issue_order(spec: &Spec, flow: Flow) -> Vec<FeedSpec> {
    let mut feeds: Vec<_> = spec
        .feeds
        .into_iter()
        .filter(|feed| feed.flow == flow)
        .collect();
    feeds.sort_by_key(|feed| feed.signal == Signal::Stores);
    feeds
}

/// One operand's loading for one work item.
#[derive(CubeType)]
struct Feed {
    loader: Loader,
    job: Job,
    crew: Crew,
    /// The cursor at the start of K.
    origin: Cursor,
    #[cube(comptime)]
    feed: FeedSpec,
    #[cube(comptime)]
    spec: Spec,
}

#[cube]
impl Feed {
    /// `start` is the work item's first row of A, or its first column of B.
    fn new(
        loader: &Loader,
        schedule: &Schedule,
        work: &Work,
        start: u32,
        plane: u32,
        #[comptime] feed: FeedSpec,
        #[comptime] spec: Spec,
    ) -> Feed {
        let load = feed.load;
        let extent = schedule.extent(load.side);
        let batch = work.batch.clone();
        let origin = if load.k_major {
            Cursor {
                row: start,
                column: 0,
                batch,
                rows: extent,
                columns: schedule.k,
                load,
            }
        } else {
            Cursor {
                row: 0,
                column: start,
                batch,
                rows: schedule.k,
                columns: extent,
                load,
            }
        };
        let unit = plane * UNITS_PER_PLANE + lane();
        let crew = Crew {
            unit,
            rank: rank(spec),
            units: feed.units(),
        };
        let job = loader.job(&origin.at_step(work.first_step), crew);
        Feed {
            loader: loader.clone(),
            job,
            crew,
            origin,
            feed,
            spec,
        }
    }

    fn run(
        &self,
        ring: &Ring,
        slot: u32,
        step: u32,
        #[comptime] part: u32,
        #[comptime] parts: u32,
    ) {
        let feed = comptime!(self.feed);
        let first = comptime!((part * feed.task_count()).div_ceil(parts));
        let end = comptime!(((part + 1) * feed.task_count()).div_ceil(parts));
        if first < end && self.has_tasks() {
            let cursor = self.origin.at_step(step);
            let mut stage = ring.stage(feed.load.side, slot);
            let job = if comptime!(self.spec.rebuild_jobs) {
                self.loader.job(&cursor, self.crew)
            } else {
                self.job.clone()
            };
            #[unroll]
            for task in first..end {
                let busy = feed.busy_units(task);
                let has_piece = if busy == feed.units() {
                    true.runtime()
                } else {
                    self.crew.unit < busy
                };
                if has_piece {
                    job.execute_task(task, &cursor, &mut stage);
                }
            }
        }
    }

    fn has_tasks(&self) -> bool {
        if comptime!(matches!(self.feed.tasks, Tasks::Shared(_))) {
            true.runtime()
        } else if comptime!(self.spec.sm >= Some(90)) {
            // ptxas keeps TMA's operands in uniform registers only under an election.
            ptx::elect() && self.crew.unit < UNITS_PER_PLANE
        } else {
            self.crew.unit == 0
        }
    }
}
