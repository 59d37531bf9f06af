//! One row-major product in cuBLASLt's column-major terms.
//!
//! A row-major `C = A B` is, in the same memory, the column-major `Cᵀ = Bᵀ Aᵀ`. So B is cuBLASLt's
//! first operand and A its second, and an operand that we store by columns is one that it transposes.
//! cudarc's safe wrapper is not used: it takes f32 as TF32, and asks the heuristic at every launch.

use std::ffi::c_void;
use std::ptr::{from_ref, without_provenance_mut};

use cudarc::cublaslt::result::{self, CublasError};
use cudarc::cublaslt::sys::{
    self, cublasComputeType_t::*, cublasLtMatmulDescAttributes_t::*,
    cublasLtMatmulPreferenceAttributes_t::*, cublasLtMatrixLayoutAttribute_t::*,
    cublasLtReductionScheme_t::*, cudaDataType_t::*,
};
use cudarc::driver::sys::{CUdeviceptr, CUstream};
use tilefeed::measure::Failure;
use tilefeed::{DType, Layout, Shape};

/// What the cuBLAS manual recommends for Hopper.
pub(super) const WORKSPACE_BYTES: usize = 32 << 20;
/// How many of the heuristic's kernels are tried. Its first is often not its fastest.
const ALGORITHMS: usize = 8;

/// A dense matrix as cuBLASLt sees it in memory.
#[derive(Clone, Copy, Debug)]
struct Stored {
    /// Also the leading dimension.
    rows: usize,
    columns: usize,
    transposed: bool,
}

/// cuBLASLt's first operand, its second, and its output.
fn stored(Shape { m, n, k, .. }: Shape, layout: Layout) -> [Stored; 3] {
    let stored = |rows, columns, is_row_major: bool| match is_row_major {
        true => Stored {
            rows: columns,
            columns: rows,
            transposed: false,
        },
        false => Stored {
            rows,
            columns,
            transposed: true,
        },
    };
    let [a, b] = layout.row_major();
    [stored(k, n, b), stored(m, k, a), stored(m, n, true)]
}

/// One of the library's objects, which is destroyed with its owner.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each is made with its own destructor, and this is its only owner.
        let _ = unsafe { (self.1)(self.0) };
    }
}

/// All that cuBLASLt is told of a problem. Making it needs no device.
struct Description {
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
    preference: Owned<sys::cublasLtMatmulPreference_t>,
}

impl Description {
    fn new(shape: Shape, layout: Layout, dtype: DType, tf32: bool) -> Result<Self, CublasError> {
        let (element, sums, scale) = match dtype {
            DType::F64 => (CUDA_R_64F, CUBLAS_COMPUTE_64F, CUDA_R_64F),
            DType::F32 if tf32 => (CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F),
            DType::F32 => (CUDA_R_32F, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            DType::F16 => (CUDA_R_16F, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            DType::BF16 => (CUDA_R_16BF, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            _ => {
                return Err(CublasError(
                    sys::cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED,
                ));
            }
        };
        /// Sets an attribute to a value of the type that the manual gives for it.
        macro_rules! set {
            ($setter:ident, $object:expr, $attribute:expr, $value:expr) => {{
                let (object, attribute, value) = ($object.0, $attribute, $value);
                // SAFETY: the object is live, and the pointer and the size are one value's.
                unsafe {
                    result::$setter(
                        object,
                        attribute,
                        from_ref(&value).cast(),
                        size_of_val(&value),
                    )
                }
            }};
        }

        let matrices = stored(shape, layout);
        let operation = Owned(
            result::create_matmul_desc(sums, scale)?,
            result::destroy_matmul_desc,
        );
        for (attribute, matrix) in [CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB]
            .into_iter()
            .zip(matrices)
        {
            // CUBLAS_OP_N is 0 and CUBLAS_OP_T is 1.
            set!(
                set_matmul_desc_attribute,
                operation,
                attribute,
                i32::from(matrix.transposed)
            )?;
        }

        let [first, second, out] = matrices.map(|Stored { rows, columns, .. }| {
            let layout =
                result::create_matrix_layout(element, rows as u64, columns as u64, rows as i64)?;
            let layout = Owned(layout, result::destroy_matrix_layout);
            if shape.batch > 1 {
                let (count, stride) = (shape.batch as i32, (rows * columns) as i64);
                set!(
                    set_matrix_layout_attribute,
                    layout,
                    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                    count
                )?;
                set!(
                    set_matrix_layout_attribute,
                    layout,
                    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                    stride
                )?;
            }
            Ok(layout)
        });

        // It assumes addresses aligned to 256 bytes, and CubeCL's are to 512.
        let preference = Owned(result::create_matmul_pref()?, result::destroy_matmul_pref);
        set!(
            set_matmul_pref_attribute,
            preference,
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            WORKSPACE_BYTES as u64
        )?;
        if dtype != dtype.accumulator() {
            // Its split-K may otherwise add the parts in 16 bits.
            let schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
            set!(
                set_matmul_pref_attribute,
                preference,
                CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                schemes
            )?;
        }
        Ok(Self {
            operation,
            layouts: [first?, second?, out?],
            preference,
        })
    }
}

/// A problem as cuBLASLt knows it.
pub(super) struct Gemm {
    description: Description,
    dtype: DType,
    handle: Owned<sys::cublasLtHandle_t>,
}

// SAFETY: cuBLASLt's objects belong to no thread.
unsafe impl Send for Gemm {}
// SAFETY: none of them changes once it is made, and the manual lets threads share a handle.
unsafe impl Sync for Gemm {}

impl Gemm {
    /// For the card whose context is current.
    pub fn new(shape: Shape, layout: Layout, dtype: DType, tf32: bool) -> Result<Self, Failure> {
        Ok(Self {
            handle: Owned(
                result::create_handle().map_err(failure)?,
                result::destroy_handle,
            ),
            description: Description::new(shape, layout, dtype, tf32).map_err(failure)?,
            dtype,
        })
    }

    /// The heuristic's first kernels, in its order.
    pub fn algorithms(&self) -> Result<Vec<sys::cublasLtMatmulAlgo_t>, Failure> {
        let Description {
            operation,
            layouts: [first, second, out],
            preference,
        } = &self.description;
        let (mut found, mut count) = (Vec::with_capacity(ALGORITHMS), 0);
        // SAFETY: every object is live, and `found` has room for as many results as are asked for,
        // of which the call has written `count` if it succeeds.
        unsafe {
            let status = sys::cublasLtMatmulAlgoGetHeuristic(
                self.handle.0,
                operation.0,
                first.0,
                second.0,
                out.0,
                out.0,
                preference.0,
                ALGORITHMS as i32,
                found.as_mut_ptr(),
                &mut count,
            );
            status.result().map_err(failure)?;
            found.set_len(count as usize);
        }
        let usable = found.iter().filter(|each| each.state.result().is_ok());
        Ok(usable.map(|each| each.algo).collect())
    }

    /// Queues `out = A B`, and asks nothing else of the driver.
    ///
    /// # Safety
    /// The stream's context is current. The addresses are those of dense matrices of this problem
    /// and of [`WORKSPACE_BYTES`] on that card, which stay there until the stream has run the launch.
    pub unsafe fn launch(
        &self,
        algorithm: &sys::cublasLtMatmulAlgo_t,
        [a, b, out]: [CUdeviceptr; 3],
        workspace: CUdeviceptr,
        stream: CUstream,
    ) -> Result<(), Failure> {
        let (single, double) = ([1f32, 0.0], [1f64, 0.0]);
        let [alpha, beta]: [*const c_void; 2] = match self.dtype {
            DType::F64 => double.each_ref().map(|scale| from_ref(scale).cast()),
            _ => single.each_ref().map(|scale| from_ref(scale).cast()),
        };
        let [a, b, out, workspace] = [a, b, out, workspace]
            .map(|address| without_provenance_mut::<c_void>(address as usize));
        let [b_layout, a_layout, out_layout] =
            self.description.layouts.each_ref().map(|layout| layout.0);
        // SAFETY: the objects are live, the scales have the operation's type and are read before
        // the call returns, and the caller answers for the addresses. C is not read, as beta is 0.
        let queued = unsafe {
            result::matmul(
                self.handle.0,
                self.description.operation.0,
                alpha,
                beta,
                b,
                b_layout,
                a,
                a_layout,
                out,
                out_layout,
                out,
                out_layout,
                algorithm,
                workspace,
                WORKSPACE_BYTES,
                stream.cast(),
            )
        };
        queued.map_err(failure)
    }
}

fn failure(CublasError(status): CublasError) -> Failure {
    match status {
        sys::cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED => {
            Failure::declined("it has no kernel for this problem")
        }
        status => Failure::Failed(format!("{status:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where `op(X)[row, column]` lies, as the cuBLAS manual defines a column-major matrix.
    fn position(matrix: Stored, batch: usize, row: usize, column: usize) -> usize {
        let (row, column) = if matrix.transposed {
            (column, row)
        } else {
            (row, column)
        };
        assert!(row < matrix.rows && column < matrix.columns);
        batch * matrix.rows * matrix.columns + column * matrix.rows + row
    }

    #[test]
    fn the_transposed_product_names_our_elements_in_every_layout() {
        let shape = Shape::new(3, 5, 7).batched(2);
        for layout in Layout::ALL {
            let ours = shape.matmul(layout, DType::F32);
            let [first, second, out] = stored(shape, layout);
            for index in 0..2 * 3 * 5 * 7 {
                let (batch, m, n, k) = (index % 2, index % 3, index % 5, index % 7);
                assert_eq!(
                    position(first, batch, n, k),
                    ours.b.position(&[batch, k, n])
                );
                assert_eq!(
                    position(second, batch, k, m),
                    ours.a.position(&[batch, m, k])
                );
                assert_eq!(
                    position(out, batch, n, m),
                    ours.out.position(&[batch, m, n])
                );
            }
        }
    }
}
