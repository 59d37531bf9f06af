//! cuBLASLt on CubeCL's buffers.
//!
//! CubeCL and cudarc both retain the card's primary context, so a buffer's address means the same
//! to both. CubeCL does not lend its stream, so cuBLASLt has one of its own. The two are never busy
//! together, and each is timed by CUDA events behind the same head start.

mod gemm;
mod stream;

use std::sync::Arc;

use cubecl::prelude::Client;
use tilefeed::DType;
use tilefeed::measure::{Buffers, Contender, Failure};

use crate::Case;
use gemm::Gemm;
use stream::{SideStream, StreamTimer};

/// `client` has to be a CUDA device's.
pub(super) fn contender(
    client: &Client,
    case: &Case,
    dtype: DType,
    tf32: bool,
) -> Result<Contender<'static>, Failure> {
    // SAFETY: this runs the library's initialisers, which is what asking for the peer means.
    // Any other call of cudarc's panics if the library is missing.
    if !unsafe { cudarc::cublaslt::sys::is_culib_present() } {
        return Err(Failure::declined("libcublasLt is not on the library path"));
    }
    let stream = Arc::new(SideStream::new(client)?);
    let gemm = Gemm::new(stream.cuda(), case.shape, case.layout, dtype, tf32)?;
    let timer = StreamTimer(stream.clone());
    let matmul = case.matmul(dtype);
    let launch = move |buffers: &Buffers| {
        let tensors = [
            (&buffers.a, &matmul.a),
            (&buffers.b, &matmul.b),
            (&buffers.out, &matmul.out),
        ];
        if tensors
            .iter()
            .any(|(buffer, expected)| buffer.geometry != **expected)
        {
            return Err(Failure::declined("the buffers are another problem's"));
        }
        let [a, b, out] = tensors.map(|(buffer, _)| stream.address(&buffer.handle));
        // SAFETY: the buffers are laid out as `gemm` was told, and `stream` keeps them in place
        // until its timer has waited for the launch.
        unsafe { gemm.launch(a?, b?, out?) }
    };
    Ok(Contender::new(launch).tf32(tf32).timed_by(timer))
}
