//! A computing plane's side of the ring: it takes each slot when it is full, and gives it back.

use cubecl::prelude::*;

use super::ring::{Ring, Slot};
use crate::stage::Stage;

#[derive(CubeType)]
pub struct Reader {
    slot: Slot,
    /// The one before it, which an engine that lags is still reading.
    previous: u32,
    #[cube(comptime)]
    lags: bool,
}

#[cube]
impl Reader {
    pub fn new(#[comptime] lags: bool) -> Reader {
        Reader {
            slot: Slot::first(),
            previous: 0,
            lags,
        }
    }

    /// Waits for the next slot.
    pub fn take(&self, ring: &Ring) -> Sequence<Stage> {
        ring.wait_full(&self.slot);
        ring.stages(self.slot.index)
    }

    /// The engine is past the slot before this one: it has started on this, or finished its tile.
    pub fn release_previous(&self, ring: &Ring) {
        if comptime!(self.lags) {
            ring.signal_empty(self.previous);
        }
    }

    /// The engine has been given all of this slot.
    pub fn release(&mut self, ring: &Ring) {
        if comptime!(!self.lags) {
            ring.signal_empty(self.slot.index);
        }
        self.previous = self.slot.index;
        self.slot.advance(comptime!(ring.spec.stages));
    }

    /// Waits until the whole cluster is done with every slot. A cube must outlive its peer's last
    /// arrival on its barriers.
    pub fn outlive_peer(&mut self, ring: &Ring) {
        let stages = comptime!(ring.spec.stages);
        for _ in 0..stages {
            ring.wait_empty(&self.slot);
            self.slot.advance(stages);
        }
    }
}
