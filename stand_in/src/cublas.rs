//! The functions of cuBLASLt that the peer calls, under the contracts of its manual.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{self as OperationAttribute, *};
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::{self as LayoutAttribute, *};
use cudarc::cublaslt::sys::cublasStatus_t::{self as Status, *};
use cudarc::cublaslt::sys::cudaDataType_t::{self as Element, *};
use cudarc::cublaslt::sys::{cublasLtMatmulAlgo_t, cublasLtMatmulHeuristicResult_t};
use half::{bf16, f16};

use crate::card;

/// The kernels that the heuristic knows, in its order: the microseconds that each takes, and
/// whether it writes the product.
pub const HEURISTIC: [(u64, bool); 9] = [
    (20, true),
    (19, true),
    (5, false),
    (18, true),
    (17, true),
    (16, true),
    (12, true),
    (15, true),
    (1, true),
];

/// Whether the first and the second operand are transposed.
type Operation = [bool; 2];

/// Column-major matrices, one after another.
#[derive(Clone, Copy)]
struct Layout {
    element: Element,
    rows: usize,
    columns: usize,
    pitch: usize,
    batches: usize,
    batch_stride: usize,
}

macro_rules! export_nothing {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Status {
            CUBLAS_STATUS_SUCCESS
        }
    )*};
}
// A test's few descriptions are never freed.
export_nothing!(
    cublasLtDestroy,
    cublasLtMatmulDescDestroy,
    cublasLtMatrixLayoutDestroy,
    cublasLtMatmulPreferenceDestroy,
    cublasLtMatmulPreferenceSetAttribute
);

fn create<T>(out: &mut MaybeUninit<Box<T>>, value: T) -> Status {
    out.write(Box::new(value));
    CUBLAS_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtCreate(out: &mut MaybeUninit<Box<u8>>) -> Status {
    create(out, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulPreferenceCreate(out: &mut MaybeUninit<Box<u8>>) -> Status {
    create(out, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulDescCreate(out: &mut MaybeUninit<Box<Operation>>) -> Status {
    create(out, [false; 2])
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulDescSetAttribute(
    operation: &mut Operation,
    which: OperationAttribute,
    value: &i32,
) -> Status {
    match which {
        CUBLASLT_MATMUL_DESC_TRANSA => operation[0] = *value != 0,
        CUBLASLT_MATMUL_DESC_TRANSB => operation[1] = *value != 0,
        _ => return CUBLAS_STATUS_INVALID_VALUE,
    }
    CUBLAS_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatrixLayoutCreate(
    out: &mut MaybeUninit<Box<Layout>>,
    element: Element,
    rows: usize,
    columns: usize,
    pitch: usize,
) -> Status {
    let (batches, batch_stride) = (1, 0);
    create(
        out,
        Layout {
            element,
            rows,
            columns,
            pitch,
            batches,
            batch_stride,
        },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatrixLayoutSetAttribute(
    layout: &mut Layout,
    which: LayoutAttribute,
    value: *const c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the value has as many bytes as its type here.
    unsafe {
        match (which, bytes) {
            (CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4) => {
                layout.batches = *value.cast::<i32>() as usize
            }
            (CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8) => layout.batch_stride = *value.cast(),
            _ => return CUBLAS_STATUS_INVALID_VALUE,
        }
    }
    CUBLAS_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    _handle: usize,
    _: &Operation,
    _: &Layout,
    _: &Layout,
    _: &Layout,
    _: &Layout,
    _preference: usize,
    wanted: c_int,
    results: *mut cublasLtMatmulHeuristicResult_t,
    count: &mut c_int,
) -> Status {
    *count = wanted.min(HEURISTIC.len() as c_int);
    for index in 0..*count as usize {
        let result = cublasLtMatmulHeuristicResult_t {
            algo: cublasLtMatmulAlgo_t {
                data: [index as u64; 8],
            },
            workspaceSize: 0,
            state: CUBLAS_STATUS_SUCCESS,
            wavesCount: 1.0,
            reserved: [0; 4],
        };
        // SAFETY: there is room for as many as are wanted.
        unsafe { results.add(index).write(result) };
    }
    CUBLAS_STATUS_SUCCESS
}

/// `D = op(A) op(B)`: the peer's alpha is 1 and its beta 0.
#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmul(
    _handle: usize,
    transposed: &Operation,
    _alpha: *const c_void,
    a: *mut c_void,
    a_layout: &Layout,
    b: *mut c_void,
    b_layout: &Layout,
    _beta: *const c_void,
    _c: *const c_void,
    _: &Layout,
    d: *mut c_void,
    d_layout: &Layout,
    algorithm: &cublasLtMatmulAlgo_t,
    _workspace: *mut c_void,
    _workspace_bytes: usize,
    stream: *mut c_void,
) -> Status {
    let (microseconds, is_right) = HEURISTIC[algorithm.data[0] as usize];
    card::enqueue(
        stream,
        "kernel cublaslt",
        Duration::from_micros(microseconds),
    );
    let depth = if transposed[0] {
        a_layout.rows
    } else {
        a_layout.columns
    };
    let batches = if is_right { d_layout.batches } else { 0 };
    for batch in 0..batches {
        for (row, column) in
            (0..d_layout.rows * d_layout.columns).map(|at| (at % d_layout.rows, at / d_layout.rows))
        {
            // SAFETY: the matrices are as their layouts say, and every index lies within them.
            unsafe {
                let term = |k| {
                    a_layout.read(a, a_layout.position(batch, [row, k], transposed[0]))
                        * b_layout.read(b, b_layout.position(batch, [k, column], transposed[1]))
                };
                let position = d_layout.position(batch, [row, column], false);
                d_layout.write(d, position, (0..depth).map(term).sum());
            }
        }
    }
    CUBLAS_STATUS_SUCCESS
}

impl Layout {
    fn position(&self, batch: usize, [i, j]: [usize; 2], transposed: bool) -> usize {
        let (row, column) = if transposed { (j, i) } else { (i, j) };
        assert!(row < self.rows && column < self.columns);
        batch * self.batch_stride + column * self.pitch + row
    }

    /// # Safety
    /// `memory` has an element of this layout's type at `position`.
    unsafe fn read(&self, memory: *mut c_void, position: usize) -> f64 {
        // SAFETY: the caller answers for it.
        unsafe {
            match self.element {
                CUDA_R_16F => memory.cast::<f16>().add(position).read().into(),
                CUDA_R_16BF => memory.cast::<bf16>().add(position).read().into(),
                CUDA_R_32F => memory.cast::<f32>().add(position).read().into(),
                _ => memory.cast::<f64>().add(position).read(),
            }
        }
    }

    /// # Safety
    /// As for [`read`](Self::read).
    unsafe fn write(&self, memory: *mut c_void, position: usize, value: f64) {
        // SAFETY: the caller answers for it.
        unsafe {
            match self.element {
                CUDA_R_16F => memory
                    .cast::<f16>()
                    .add(position)
                    .write(f16::from_f64(value)),
                CUDA_R_16BF => memory
                    .cast::<bf16>()
                    .add(position)
                    .write(bf16::from_f64(value)),
                CUDA_R_32F => memory.cast::<f32>().add(position).write(value as f32),
                _ => memory.cast::<f64>().add(position).write(value),
            }
        }
    }
}
