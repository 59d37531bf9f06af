//! The loading that computing planes do: a whole ring ahead, between the parts of the engine's step.

use cubecl::prelude::*;

use super::feed::Feeds;
use super::ring::{Ring, Slot};
use crate::plan::{Flow, Spec};
use crate::schedule::Work;

/// It compiles to nothing if the load-only planes have every stream.
#[derive(CubeType)]
pub struct MainFlow {
    slot: Slot,
    #[cube(comptime)]
    spec: Spec,
}

#[cube]
impl MainFlow {
    pub fn new(#[comptime] spec: Spec) -> MainFlow {
        MainFlow {
            slot: Slot::first(),
            spec,
        }
    }

    /// Fills all slots but one, before a tile's first step.
    pub fn prime(&mut self, feeds: &Feeds, ring: &Ring, work: &Work) {
        let spec = comptime!(self.spec);
        if spec.loading_planes(Flow::Main) > 0 {
            for step in work.first_step..work.end_step.min(work.first_step + (spec.stages - 1)) {
                feeds.fill(ring, &self.slot, step);
                self.slot.advance(spec.stages);
            }
        }
    }

    /// Runs the tasks that go after one part of a step.
    pub fn load(&self, feeds: &Feeds, ring: &Ring, work: &Work, step: u32, #[comptime] part: u32) {
        let spec = comptime!(self.spec);
        if self.is_loading(work, step) {
            if part == 0 {
                feeds.wait_empty(ring, &self.slot);
            }
            let parts = comptime!(spec.step().parts());
            feeds.run(ring, self.slot.index, step + (spec.stages - 1), part, parts);
        }
    }

    /// Hands over the slot that a step has loaded.
    pub fn signal(&mut self, feeds: &Feeds, ring: &Ring, work: &Work, step: u32) {
        if self.is_loading(work, step) {
            feeds.signal_full(ring, &self.slot);
            self.slot.advance(comptime!(self.spec.stages));
        }
    }

    fn is_loading(&self, work: &Work, step: u32) -> bool {
        let spec = comptime!(self.spec);
        spec.loading_planes(Flow::Main) > 0 && step + (spec.stages - 1) < work.end_step
    }
}
