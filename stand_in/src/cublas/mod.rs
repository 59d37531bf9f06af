//! The functions of cuBLASLt that the peer calls, under the contracts of its manual.

mod matrix;
mod operation;

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::{self as LayoutAttribute, *};
use cudarc::cublaslt::sys::cublasStatus_t::{self as Status, *};
use cudarc::cublaslt::sys::cudaDataType_t as Element;
use cudarc::cublaslt::sys::{
    cublasComputeType_t, cublasLtMatmulAlgo_t, cublasLtMatmulHeuristicResult_t,
};

use crate::card;
use matrix::{Layout, read, write};
use operation::{Mode, Operation};

const TRANSA: u32 = 3;
const TRANSB: u32 = 4;
const A_SCALE_POINTER: u32 = 17;
const B_SCALE_POINTER: u32 = 18;
const A_SCALE_MODE: u32 = 31;
const B_SCALE_MODE: u32 = 32;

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
extern "C" fn cublasLtMatmulDescCreate(
    out: &mut MaybeUninit<Box<Operation>>,
    sums: cublasComputeType_t,
    factors: Element,
) -> Status {
    create(out, Operation::new(sums, factors))
}

/// The attributes go by number, as cudarc's enum depends on the version of CUDA that it is built for.
#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmulDescSetAttribute(
    operation: &mut Operation,
    which: u32,
    value: *const c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the value has as many bytes as its type here.
    unsafe {
        match (which, bytes) {
            (TRANSA | TRANSB, 4) => {
                operation.transposed[(which - TRANSA) as usize] = *value.cast::<i32>() != 0
            }
            (A_SCALE_POINTER | B_SCALE_POINTER, 8) => {
                operation.scales[(which - A_SCALE_POINTER) as usize] = *value.cast()
            }
            (A_SCALE_MODE | B_SCALE_MODE, 4) => match Mode::numbered(*value.cast()) {
                Some(mode) => operation.modes[(which - A_SCALE_MODE) as usize] = mode,
                None => return CUBLAS_STATUS_INVALID_VALUE,
            },
            // `FAST_ACCUM` among them, which the peer must leave off.
            _ => return CUBLAS_STATUS_INVALID_VALUE,
        }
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
    operation: &Operation,
    a: &Layout,
    b: &Layout,
    c: &Layout,
    d: &Layout,
    _preference: usize,
    wanted: c_int,
    results: *mut cublasLtMatmulHeuristicResult_t,
    count: &mut c_int,
) -> Status {
    if !operation.is_supported([a, b, c, d]) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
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

/// `D = alpha op(A) op(B)`, with the operands' scales: the peer's beta is 0.
#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmul(
    _handle: usize,
    operation: &Operation,
    alpha: *const c_void,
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
    let layouts = [a_layout, b_layout];
    let depth = a_layout.extents(operation.transposed[0])[1];
    let batches = if is_right { d_layout.batches } else { 0 };
    for batch in 0..batches {
        for (row, column) in
            (0..d_layout.rows * d_layout.columns).map(|at| (at % d_layout.rows, at / d_layout.rows))
        {
            // SAFETY: the matrices and the scales are as they are described, and every index lies
            // within them.
            unsafe {
                let factor = |side: usize, k| {
                    let (layout, memory) = (layouts[side], [a, b][side]);
                    let index = [[row, k], [k, column]][side];
                    let position = layout.position(batch, index, operation.transposed[side]);
                    let lines = [d_layout.rows, d_layout.columns][side];
                    let scale = operation.scale(side, [[row, column][side], k], [lines, depth]);
                    read(layout.element, memory, position) * scale
                };
                let sum: f64 = (0..depth).map(|k| factor(0, k) * factor(1, k)).sum();
                let position = d_layout.position(batch, [row, column], false);
                write(
                    d_layout.element,
                    d,
                    position,
                    read(operation.factors, alpha, 0) * sum,
                );
            }
        }
    }
    CUBLAS_STATUS_SUCCESS
}
