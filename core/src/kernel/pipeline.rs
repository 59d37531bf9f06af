//! The one pipeline that every strategy, role rule and engine runs in.

use cubecl::prelude::*;

use super::feed::{Feeds, Operands};
use super::ptx;
use super::ring::{Ring, Slot};
use super::schedule::{Schedule, first_item, item_stride};
use super::writer::Writer;
use crate::engine::{Accumulator, AccumulatorExpand, register_split};
use crate::plan::Spec;
use crate::role::place;
use crate::{Flow, Side, Signal, UNITS_PER_PLANE};

/// The arguments of the matmul kernel.
#[derive(CubeType, CubeLaunch)]
pub struct Pipeline {
    operands: Operands,
    schedule: Schedule,
    writer: Writer,
    #[cube(comptime)]
    pub spec: Spec,
}

#[cube]
impl Pipeline {
    pub fn run<E: Accumulator>(&mut self) {
        let spec = comptime!(self.spec);
        let (load_only, plane) = place(plane_in_cube(spec), spec.role, spec.planes);
        let mut sums = E::new(plane, spec);
        let ring = Ring::new(spec);

        if !spec.has_barriers() {
            self.double_buffer::<E>(&ring, &mut sums, load_only, plane);
        } else if spec.planes.load_only > 0 && load_only {
            self.produce(&ring, plane);
        } else {
            self.consume::<E>(&ring, &mut sums, plane);
        }
    }

    /// The load-only planes run ahead of the consumers as far as the ring allows, into the next
    /// tile while they write this one.
    fn produce(&self, ring: &Ring, plane: u32) {
        let spec = comptime!(self.spec);
        if comptime!(register_split(&spec).is_some()) {
            ptx::set_registers("dec", comptime!(register_split(&spec).unwrap().producer));
        }
        if plane < spec.loading_planes(Flow::LoadOnly) {
            let mut slot = Slot::first();
            for item in range_stepped(first_item(spec), self.schedule.items, item_stride(spec)) {
                let work = self.schedule.work(item, spec);
                let feeds = Feeds::new(
                    &self.operands,
                    &self.schedule,
                    &work,
                    plane,
                    Flow::LoadOnly,
                    spec,
                );
                for step in work.first_step..work.end_step {
                    feeds.fill(ring, &slot, step);
                    slot.advance(spec.stages);
                }
            }
            if spec.signals(Signal::Copies) {
                ptx::wait_for_copies();
            }
        }
    }

    /// The computing planes multiply each stage as it fills. If an operand is in the main flow,
    /// they load it too, a whole ring ahead, between the parts of the engine's step.
    fn consume<E: Accumulator>(&mut self, ring: &Ring, sums: &mut E, plane: u32) {
        let spec = comptime!(self.spec);
        if comptime!(register_split(&spec).is_some()) {
            ptx::set_registers("inc", comptime!(register_split(&spec).unwrap().consumer));
        }
        let loads = spec.loading_planes(Flow::Main) > 0;
        let lead = spec.stages - 1;
        let parts = comptime!(spec.engine.parts(&spec));
        // An asynchronous engine is done with a stage only once it has started on the next.
        let lags = spec.engine.is_asynchronous();

        let mut reading = Slot::first();
        let mut filling = Slot::first();
        let mut previous = 0u32;
        for item in range_stepped(first_item(spec), self.schedule.items, item_stride(spec)) {
            let work = self.schedule.work(item, spec);
            let feeds = Feeds::new(
                &self.operands,
                &self.schedule,
                &work,
                plane,
                Flow::Main,
                spec,
            );
            if loads {
                for step in work.first_step..work.end_step.min(work.first_step + lead) {
                    feeds.fill(ring, &filling, step);
                    filling.advance(spec.stages);
                }
            }

            sums.clear();
            for step in work.first_step..work.end_step {
                let refill = loads && step + lead < work.end_step;
                ring.wait_full(&reading);
                let a = ring.stage(Side::A, reading.index);
                let b = ring.stage(Side::B, reading.index);
                #[unroll]
                for part in 0..parts {
                    sums.multiply(&a, &b, part);
                    if lags && step > work.first_step {
                        ring.signal_empty(previous);
                    }
                    if refill {
                        if part == 0 {
                            feeds.wait_empty(ring, &filling);
                        }
                        feeds.run(ring, filling.index, step + lead, part, parts);
                    }
                }
                if !lags {
                    ring.signal_empty(reading.index);
                }
                if refill {
                    feeds.signal_full(ring, &filling);
                    filling.advance(spec.stages);
                }
                sums.write_held(&self.writer, step);
                previous = reading.index;
                reading.advance(spec.stages);
            }

            sums.finish();
            if lags {
                ring.signal_empty(previous);
            }
            sums.write(&mut self.writer, &work);
        }
        sums.drain(&self.writer);
        if spec.cluster > 1 && plane == 0 {
            ring.outlive_peer(&mut reading);
        }
    }

    /// Without barriers there are two slots: one is loaded while the other is multiplied, and a
    /// cube sync exchanges them.
    fn double_buffer<E: Accumulator>(
        &mut self,
        ring: &Ring,
        sums: &mut E,
        load_only: bool,
        plane: u32,
    ) {
        let spec = comptime!(self.spec);
        let parts = comptime!(spec.engine.parts(&spec));
        for item in range_stepped(first_item(spec), self.schedule.items, item_stride(spec)) {
            let work = self.schedule.work(item, spec);
            let side_feeds = Feeds::new(
                &self.operands,
                &self.schedule,
                &work,
                plane,
                Flow::LoadOnly,
                spec,
            );
            let main_feeds = Feeds::new(
                &self.operands,
                &self.schedule,
                &work,
                plane,
                Flow::Main,
                spec,
            );

            if load_only {
                side_feeds.run(ring, 0u32, work.first_step, 0u32, 1u32);
            } else {
                main_feeds.run(ring, 0u32, work.first_step, 0u32, 1u32);
            }
            sync_cube();

            sums.clear();
            for step in work.first_step..work.end_step {
                let reading = (step - work.first_step) % 2;
                let refill = step + 1 < work.end_step;
                if load_only {
                    if refill {
                        side_feeds.run(ring, reading ^ 1, step + 1, 0u32, 1u32);
                    }
                } else {
                    let a = ring.stage(Side::A, reading);
                    let b = ring.stage(Side::B, reading);
                    #[unroll]
                    for part in 0..parts {
                        if refill {
                            main_feeds.run(ring, reading ^ 1, step + 1, part, parts);
                        }
                        sums.multiply(&a, &b, part);
                    }
                }
                sync_cube();
            }
            if !load_only {
                sums.write(&mut self.writer, &work);
            }
        }
    }
}

#[cube]
fn plane_in_cube(#[comptime] spec: Spec) -> u32 {
    let plane = UNIT_POS / UNITS_PER_PLANE;
    // The broadcast shows the compiler that branches on the role are uniform.
    if spec.has_barriers() {
        plane_broadcast(plane, 0u32)
    } else {
        plane
    }
}
