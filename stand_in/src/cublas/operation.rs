//! What an operation's description means, and which ones have kernels.
//!
//! It follows the cuBLAS manual's "Narrow Precision Data Types Usage" and `cublasLtMatmul()`.

use std::ptr;

use cudarc::cublaslt::sys::cublasComputeType_t::{self as Compute, *};
use cudarc::cublaslt::sys::cudaDataType_t::{self as Element, *};

use super::matrix::Layout;
use crate::card;

/// The elements of K, or of M or N, in a block.
const BLOCK: usize = 128;

/// Each pair is of the first operand and the second.
pub struct Operation {
    sums: Compute,
    /// The type of alpha and beta.
    pub factors: Element,
    pub transposed: [bool; 2],
    pub scales: [*const f32; 2],
    pub modes: [Mode; 2],
}

/// Those values of `cublasLtMatmulMatrixScale_t` that Hopper has.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Scalar,
    OuterVector,
    Vector128,
    Block128x128,
}

impl Mode {
    pub fn numbered(number: i32) -> Option<Self> {
        match number {
            0 => Some(Self::Scalar),
            3 => Some(Self::OuterVector),
            4 => Some(Self::Vector128),
            5 => Some(Self::Block128x128),
            _ => None,
        }
    }
}

impl Operation {
    pub fn new(sums: Compute, factors: Element) -> Self {
        Self {
            sums,
            factors,
            transposed: [false; 2],
            scales: [ptr::null(); 2],
            modes: [Mode::Scalar; 2],
        }
    }

    /// The scale of an operand's element, which is in `line` of the `lines` of M or N, and at `k` of `depth`.
    ///
    /// # Safety
    /// The operand's scales, if it has any, are as many as its mode needs.
    pub unsafe fn scale(
        &self,
        side: usize,
        [line, k]: [usize; 2],
        [lines, depth]: [usize; 2],
    ) -> f64 {
        if self.scales[side].is_null() {
            return 1.0;
        }
        let position = match self.modes[side] {
            Mode::Scalar => 0,
            Mode::OuterVector => line,
            Mode::Vector128 => k / BLOCK * lines + line,
            Mode::Block128x128 => {
                line / BLOCK * depth.div_ceil(BLOCK).next_multiple_of(4) + k / BLOCK
            }
        };
        // SAFETY: the caller answers for it.
        unsafe { self.scales[side].add(position).read().into() }
    }

    pub fn is_supported(&self, layouts: [&Layout; 4]) -> bool {
        let [a, b, c, d] = layouts.map(|layout| layout.element);
        let is_unscaled = self.scales == [ptr::null(); 2] && self.modes == [Mode::Scalar; 2];
        let is_tn = self.transposed == [true, false];
        match a {
            CUDA_R_8F_E4M3 | CUDA_R_8F_E5M2 => is_tn && self.has_fp8_kernel(layouts),
            CUDA_R_8I => {
                (self.sums, self.factors) == (CUBLAS_COMPUTE_32I, CUDA_R_32I)
                    && [b, c, d] == [a, CUDA_R_32I, CUDA_R_32I]
                    && is_unscaled
                    && is_tn
                    && layouts.iter().all(|layout| layout.rows % 4 == 0)
            }
            CUDA_R_16F | CUDA_R_16BF => {
                is_unscaled && a == b && c == d && [a, CUDA_R_32F].contains(&d)
            }
            _ => is_unscaled && [b, c, d] == [a; 3],
        }
    }

    fn has_fp8_kernel(&self, layouts: [&Layout; 4]) -> bool {
        use Mode::*;
        let [a, b, c, d] = layouts.map(|layout| layout.element);
        let is_wide = matches!(c, CUDA_R_16F | CUDA_R_16BF | CUDA_R_32F) && c == d;
        let is_narrow = matches!(c, CUDA_R_16F | CUDA_R_16BF) && d == CUDA_R_8F_E4M3;
        let has_scales = (self.scales.iter()).all(|it| !it.is_null() && it.addr() % 16 == 0);
        let is_hopper = card::sm() == 90 && has_scales && is_wide;
        let has_modes = match self.modes {
            [Scalar, Scalar] => card::sm() >= 89 && (is_wide || is_narrow),
            [OuterVector, OuterVector] => is_hopper,
            [Vector128, Vector128 | Block128x128] | [Block128x128, Vector128] => {
                is_hopper && (layouts[3].rows % 4, layouts[3].columns % 4) == (0, 0)
            }
            _ => false,
        };
        has_modes
            && (self.sums, self.factors) == (CUBLAS_COMPUTE_32F, CUDA_R_32F)
            && [a, b].contains(&CUDA_R_8F_E4M3)
            && layouts.iter().all(|layout| layout.is_aligned(16))
    }
}
