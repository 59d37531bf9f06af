//! Comments in the IR from which the simulator's reports get source lines and names. CubeCL keeps
//! neither on its own.

use std::panic::Location;

use cubecl::prelude::*;

/// Attributes what follows to a line of source.
#[cube]
#[allow(unused_variables)]
pub fn mark(#[comptime] place: &'static Location<'static>) {
    intrinsic!(|scope| cube_comment::expand(scope, &format!("@ {}:{}", place.file(), place.line())))
}

/// Names the next allocation of shared memory.
#[cube]
#[allow(unused_variables)]
pub fn name(#[comptime] label: String) {
    intrinsic!(|scope| cube_comment::expand(scope, &format!("@name {label}")))
}
