//! Keeps a launch's success or failure to the bytes of its own tensors.
//!
//! CubeCL records failures by the bytes that a kernel binds: one that is read stops the launch, and
//! one that is written is replaced by the launch's own outcome. Where bindings must be aligned, a
//! tensor is bound with a *margin* before it, which may be the end of its neighbour.

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use super::arguments::buffer;
use crate::device::Device;
use crate::problem::{Matmul, Matrix};

/// The multiple of bytes at which a binding can start.
pub fn binding_alignment(device: &Device) -> u64 {
    match device.sm() {
        // A binding is a pointer.
        Some(_) => 1,
        // No less than a vector, as kernels count vectors from there.
        None => (device.properties().memory.alignment).clamp(16, Matrix::ALIGNMENT),
    }
}

/// The outcomes that the margins held, set aside until this is dropped.
pub struct Margins<'a> {
    client: &'a Client,
    /// Each margin, and a buffer that has its outcome.
    kept: Vec<(BufferBinding, BufferBinding)>,
}

impl<'a> Margins<'a> {
    pub fn set_aside(client: &'a Client, matmul: &Matmul, alignment: u64) -> Self {
        let (out, fresh) = (&matmul.out, || client.empty(4).binding());
        let inputs = || matmul.inputs().map(|(_, input)| input);
        let mut kept = Vec::new();
        let mut keep = |margin: &Matrix| {
            let (margin, keeper) = (margin.memory(1), fresh());
            copy_outcome(client, margin.clone(), keeper.clone());
            kept.push((margin, keeper));
        };
        out.margin(alignment).iter().for_each(&mut keep);

        // A margin that the launch really reads has to stop it, and one that it writes needs no keeping.
        let mut unread = Vec::new();
        for margin in inputs().filter_map(|input| input.margin(alignment)) {
            if !matmul.tensors().any(|tensor| tensor.overlaps(&margin)) {
                keep(&margin);
                unread.push(margin);
            } else if out.spans(&margin) && !inputs().any(|input| input.overlaps(&margin)) {
                unread.push(margin);
            }
        }
        for margin in unread {
            copy_outcome(client, fresh(), margin.memory(1));
        }
        Self { client, kept }
    }
}

impl Drop for Margins<'_> {
    fn drop(&mut self) {
        for (margin, keeper) in self.kept.drain(..) {
            copy_outcome(self.client, keeper, margin);
        }
    }
}

/// Marks `to` as failed if `from` is, and as good otherwise. No byte of either is touched.
fn copy_outcome(client: &Client, from: BufferBinding, to: BufferBinding) {
    let (one_cube, one_unit) = (CubeCount::new_single(), CubeDim::new_single());
    tilefeed_outcome::launch(client, one_cube, one_unit, buffer(from), buffer(to), 0);
}

#[cube(launch)]
fn tilefeed_outcome(from: &[u32], to: &mut [u32], zero: u32) {
    if zero != 0 {
        to[0] = from[0];
    }
}
