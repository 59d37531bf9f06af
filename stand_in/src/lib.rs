//! A stand-in for NVIDIA's driver and cuBLASLt, to test CUDA's host path with no card.
//!
//! CubeCL and the real NVRTC run on it unchanged. Device memory is the host's. **Kernels do
//! nothing** but move a clock that events read, so it shows what the driver is asked and what
//! becomes of its errors, and never a result or a speed. Its cuBLASLt multiplies on the CPU.
//!
//! The crate is both the shared library and the [`StandIn`] that puts it in a program's way.
#![cfg(target_os = "linux")]

mod card;
mod cublas;
mod driver;
mod setup;

pub use card::{KERNEL_TIME, Trouble};
pub use cublas::HEURISTIC;
pub use setup::StandIn;
