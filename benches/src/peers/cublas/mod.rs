//! cuBLASLt on CubeCL's own stream and buffers, so that one timer times both sides alike.

mod gemm;
mod loan;

use std::sync::Arc;

use cubecl::prelude::Client;
use tilefeed::measure::{Buffers, Contender, Failure, Workload};

use super::Kernel;
use crate::Case;
use gemm::{Gemm, WORKSPACE_BYTES};
use loan::Loan;

/// The first kernels of its heuristic. `client` has to be a CUDA device's.
pub(super) fn kernels(
    client: &Client,
    case: &Case,
    workload: &Workload,
    tf32: bool,
) -> Result<Vec<Kernel<'static>>, Failure> {
    // SAFETY: this runs the library's initialisers, which is what asking for the peer means.
    // Any other call of cudarc's panics if the library is missing.
    if !unsafe { cudarc::cublaslt::sys::is_culib_present() } {
        return Err(Failure::declined("libcublasLt is not on the library path"));
    }
    let loan = Loan::new(client)?;
    let workspace = loan.address(&client.empty(WORKSPACE_BYTES))?;
    // All that a timed launch asks of the loan is known beforehand.
    for set in workload.sets() {
        addresses(&loan, set)?;
    }
    loan.stream()?;

    let dtype = workload.problem().dtype;
    let gemm = Gemm::new(case.shape, case.layout, dtype, tf32)?;
    let algorithms = gemm.algorithms()?;
    let count = algorithms.len();
    // The library's objects are dropped first, while the loan keeps their context alive.
    let shared = Arc::new((gemm, loan, case.matmul(dtype)));
    let kernel = |(index, algorithm)| {
        let shared = shared.clone();
        let launch = move |buffers: &Buffers| {
            let (gemm, loan, matmul) = &*shared;
            let found = [&buffers.a, &buffers.b, &buffers.out].map(|buffer| &buffer.geometry);
            if found != [&matmul.a, &matmul.b, &matmul.out] {
                return Err(Failure::declined("the buffers are another problem's"));
            }
            let (stream, tensors) = (loan.stream()?, addresses(loan, buffers)?);
            // SAFETY: the buffers are laid out as `gemm` was told, and the loan keeps them and the
            // workspace in place. Once it ends, CubeCL reuses them only later on the same stream.
            unsafe { gemm.launch(&algorithm, tensors, workspace, stream) }
        };
        Kernel {
            name: format!("heuristic {} of {count}", index + 1),
            contender: Contender::new(launch).tf32(tf32),
        }
    };
    Ok(algorithms.into_iter().enumerate().map(kernel).collect())
}

fn addresses(loan: &Loan, buffers: &Buffers) -> Result<[u64; 3], Failure> {
    let [a, b, out] =
        [&buffers.a, &buffers.b, &buffers.out].map(|buffer| loan.address(&buffer.handle));
    Ok([a?, b?, out?])
}
