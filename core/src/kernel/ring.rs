//! The stages of both operands, and the barriers that hand them between loaders and consumers.

use cubecl::prelude::*;

use super::labels::{here, name, ring_of};
use super::ptx;
use crate::plan::Spec;
use crate::role::lane;
use crate::{Engine, Side, Signal, Stage, StageLayout, StageVector};

/// The period of the widest swizzle, which acts on absolute addresses.
pub const ALIGNMENT: u32 = 1024;

/// An upper bound: CubeCL lays out shared memory in no fixed order, so any part may be padded, and
/// `full` and `empty` may each push a ring on to the next period.
pub fn shared_bytes(spec: &Spec) -> u32 {
    let rings = spec
        .feeds
        .iter()
        .map(|feed| feed.load.stage.bytes() * spec.stages);
    if spec.has_barriers() {
        rings
            .map(|bytes| bytes.next_multiple_of(ALIGNMENT))
            .sum::<u32>()
            + 2 * ALIGNMENT
    } else {
        rings.sum()
    }
}

/// A place in the ring. It runs on from tile to tile.
#[derive(CubeType)]
pub struct Slot {
    pub index: u32,
    /// How often the ring has been gone round, modulo 2.
    lap: u32,
}

#[cube]
impl Slot {
    pub fn first() -> Slot {
        Slot { index: 0, lap: 0 }
    }

    pub fn advance(&mut self, #[comptime] stages: u32) {
        let wraps = self.index == stages - 1;
        self.index = select(wraps, 0, self.index + 1);
        self.lap ^= wraps as u32;
    }
}

/// Slot `s` has a stage of A, a stage of B and, where the device has barriers, two of them:
/// loaders complete `full[s]`, consumers `empty[s]`.
#[derive(CubeType)]
pub struct Ring {
    a: Shared<[StageVector]>,
    b: Shared<[StageVector]>,
    full: u32,
    empty: u32,
    #[cube(comptime)]
    spec: Spec,
}

#[cube]
impl Ring {
    /// Every unit of the cube calls it, together.
    pub fn new(#[comptime] spec: Spec) -> Ring {
        let a = stages(Side::A, spec);
        let b = stages(Side::B, spec);
        if spec.has_barriers() {
            let full = barriers("full", spec.arrivals(), spec);
            let empty = barriers("empty", spec.planes.compute * spec.cluster, spec);
            if comptime!(spec.sm >= Some(90)) && UNIT_POS == 0 {
                ptx::publish_barriers();
            }
            if spec.cluster > 1 {
                ptx::sync_cluster();
            } else {
                sync_cube();
            }
            Ring {
                a,
                b,
                full,
                empty,
                spec,
            }
        } else {
            Ring {
                a,
                b,
                full: 0,
                empty: 0,
                spec,
            }
        }
    }

    pub fn stage(&self, #[comptime] side: Side, slot: u32) -> Stage {
        let layout = comptime!(self.spec.feeds[side as usize].load.stage);
        let ring = if comptime!(side == Side::A) {
            self.a.clone()
        } else {
            self.b.clone()
        };
        Stage {
            ring,
            start: slot * layout.bytes(),
            full: self.full + 8 * slot,
            layout,
        }
    }

    /// Waits until the consumers are done with a slot. On the first lap, that is at once.
    pub fn wait_empty(&self, slot: &Slot) {
        here();
        ptx::wait(
            self.empty + 8 * slot.index,
            slot.lap ^ 1,
            comptime!(self.spec.sm.unwrap_or(0)),
        );
    }

    /// Waits, from the slot after the last that was read, until the whole cluster is done with every
    /// slot. A cube must outlive its peer's last arrival on its barriers.
    pub fn outlive_peer(&self, next: &mut Slot) {
        let stages = comptime!(self.spec.stages);
        for _ in 0..stages {
            self.wait_empty(&*next);
            next.advance(stages);
        }
    }

    /// Says that `unit`, of those that load an operand, has run its tasks for a slot.
    ///
    /// Every loading plane arrives, even one with nothing to report. A plane that the barrier did
    /// not wait for could fall two phases behind, and parity cannot tell those apart.
    pub fn signal_full(
        &self,
        slot: &Slot,
        unit: u32,
        #[comptime] signal: Signal,
        #[comptime] stage: StageLayout,
    ) {
        here();
        let full = self.full + 8 * slot.index;
        if comptime!(signal == Signal::Copies) {
            ptx::arrive_after_copies(full);
        } else {
            if comptime!(signal == Signal::Stores && self.spec.engine == Engine::Wgmma) {
                ptx::fence_async_proxy();
            }
            sync_plane();
            if comptime!(signal == Signal::Bytes) && unit == 0 {
                ptx::arrive_expecting(full, stage.bytes());
            } else if lane() == 0 {
                ptx::arrive(full);
            }
        }
    }

    /// Waits until both of a slot's stages can be multiplied.
    pub fn wait_full(&self, slot: &Slot) {
        here();
        let spec = comptime!(self.spec);
        ptx::wait(self.full + 8 * slot.index, slot.lap, spec.sm.unwrap_or(0));
        // cp.async lands after its issuer has moved on, so only the reader can fence it.
        if comptime!(spec.engine == Engine::Wgmma && spec.signals(Signal::Copies)) {
            ptx::fence_async_proxy();
        }
    }

    /// Says, to every cube that loads into it, that this plane is done with a slot.
    pub fn signal_empty(&self, slot: u32) {
        here();
        let spec = comptime!(self.spec);
        if comptime!(spec.engine != Engine::Wgmma && spec.signals(Signal::Bytes)) {
            ptx::fence_async_proxy();
        }
        sync_plane();
        let lane = lane();
        if lane < spec.cluster {
            if spec.cluster > 1 {
                ptx::arrive_in(self.empty + 8 * slot, lane);
            } else {
                ptx::arrive(self.empty + 8 * slot);
            }
        }
    }
}

#[cube]
fn stages(#[comptime] side: Side, #[comptime] spec: Spec) -> Shared<[StageVector]> {
    let vectors =
        comptime!((spec.feeds[side as usize].load.stage.vectors() * spec.stages) as usize);
    name(comptime!(format!("{side}'s ring")));
    ring_of(spec.stages);
    if spec.has_barriers() {
        Shared::<[StageVector]>::new_aligned_slice(vectors, ALIGNMENT as usize)
    } else {
        Shared::<[StageVector]>::new_slice(vectors)
    }
}

/// One barrier for each slot; the address of the first.
#[cube]
fn barriers(
    #[comptime] label: &'static str,
    #[comptime] arrivals: u32,
    #[comptime] spec: Spec,
) -> u32 {
    name(label.to_string());
    let memory = Shared::<[u64]>::new_slice(spec.stages as usize);
    let first = ptx::shared_address::<u64>(&memory);
    if UNIT_POS == 0 {
        #[unroll]
        for slot in 0..spec.stages {
            ptx::init(first + 8 * slot, arrivals);
        }
    }
    first
}
