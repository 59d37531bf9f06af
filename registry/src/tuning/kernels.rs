//! What, beside its strategies, made the kernels that were timed.

use std::fmt;

use serde::{Deserialize, Serialize};
use tilefeed_core::{DType, Device, KERNEL_VERSION};

use super::open::Open;

/// Times say how plans compare only while this stays the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Kernels {
    /// Core's [`KERNEL_VERSION`].
    pub core: u32,
    pub backend: Open<Backend>,
}

/// CubeCL gives a device the same name and fingerprint under each of a runtime's compilers, so they
/// are told apart by what they offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Backend {
    /// The only one with mbarriers and inline PTX.
    CudaCpp,
    /// The only one without 8-bit integers.
    Wgsl,
    /// LLVM on CUDA; SPIR-V or MSL on wgpu.
    Other,
}

impl Kernels {
    /// Those that this program makes for a device.
    pub fn of(device: &Device) -> Self {
        let backend = if device.has_barriers() {
            Backend::CudaCpp
        } else if device.require(DType::I8).is_err() {
            Backend::Wgsl
        } else {
            Backend::Other
        };
        Self {
            core: KERNEL_VERSION,
            backend: Open::Known(backend),
        }
    }
}

impl fmt::Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { core, backend } = self;
        write!(f, "version {core} of core's kernels in {backend}")
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CudaCpp => "CUDA C++",
            Self::Wgsl => "WGSL",
            Self::Other => "a back end other than CUDA C++ or WGSL",
        })
    }
}
