//! Happens-before tracking for shared memory.
//!
//! Every access leaves a [`Stamp`] on the bytes that it touches. Every unit has a [`View`] of
//! what is ordered before it, which grows only through syncs, barriers and waits. Two accesses to
//! one byte, one of them a write, conflict if the later one's view does not hold the earlier
//! one's stamp. That is so whichever of them the simulator happened to run first.

mod clock;
mod shadow;

pub use clock::{Clock, Mark, Track, View};
pub use shadow::{Agent, Conflict, Shadow, Stamp, order};
