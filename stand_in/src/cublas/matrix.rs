//! Matrices as cuBLASLt lays them out, and their elements.

use std::ffi::c_void;

use cudarc::cublaslt::sys::cudaDataType_t::{self as Element, *};
use float8::F8E4M3;
use half::{bf16, f16};

/// Column-major matrices, one after another.
#[derive(Clone, Copy)]
pub struct Layout {
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    pub pitch: usize,
    pub batches: usize,
    pub batch_stride: usize,
}

impl Layout {
    /// The rows and columns of `op(X)`.
    pub fn extents(&self, transposed: bool) -> [usize; 2] {
        match transposed {
            true => [self.columns, self.rows],
            false => [self.rows, self.columns],
        }
    }

    pub fn position(&self, batch: usize, [i, j]: [usize; 2], transposed: bool) -> usize {
        let (row, column) = if transposed { (j, i) } else { (i, j) };
        assert!(row < self.rows && column < self.columns);
        batch * self.batch_stride + column * self.pitch + row
    }

    /// Whether a column's length and the pitch are multiples of so many bytes.
    pub fn is_aligned(&self, bytes: usize) -> bool {
        let size = match self.element {
            CUDA_R_8F_E4M3 | CUDA_R_8F_E5M2 | CUDA_R_8I => 1,
            CUDA_R_16F | CUDA_R_16BF => 2,
            _ => 4,
        };
        [self.rows, self.pitch].map(|count| count * size % bytes) == [0, 0]
    }
}

/// # Safety
/// `memory` has an element of this type at `position`.
pub unsafe fn read(element: Element, memory: *const c_void, position: usize) -> f64 {
    // SAFETY: the caller answers for it.
    unsafe {
        match element {
            CUDA_R_8I => memory.cast::<i8>().add(position).read().into(),
            CUDA_R_8F_E4M3 => F8E4M3::from_bits(memory.cast::<u8>().add(position).read()).to_f64(),
            CUDA_R_16F => memory.cast::<f16>().add(position).read().into(),
            CUDA_R_16BF => memory.cast::<bf16>().add(position).read().into(),
            CUDA_R_32I => memory.cast::<i32>().add(position).read().into(),
            CUDA_R_32F => memory.cast::<f32>().add(position).read().into(),
            CUDA_R_64F => memory.cast::<f64>().add(position).read(),
            _ => unimplemented!("the peer reads no {element:?}"),
        }
    }
}

/// # Safety
/// As for [`read`].
pub unsafe fn write(element: Element, memory: *mut c_void, position: usize, value: f64) {
    let bytes = match element {
        CUDA_R_8F_E4M3 => &[F8E4M3::from_f64(value).to_bits()][..],
        CUDA_R_16F => &f16::from_f64(value).to_ne_bytes(),
        CUDA_R_16BF => &bf16::from_f64(value).to_ne_bytes(),
        CUDA_R_32I => &(value as i32).to_ne_bytes(),
        CUDA_R_32F => &(value as f32).to_ne_bytes(),
        CUDA_R_64F => &value.to_ne_bytes(),
        _ => unimplemented!("the peer writes no {element:?}"),
    };
    // SAFETY: the caller answers for it.
    unsafe {
        let place = memory.cast::<u8>().add(position * bytes.len());
        place.copy_from(bytes.as_ptr(), bytes.len());
    }
}
