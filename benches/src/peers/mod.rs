//! Other libraries, measured on the same buffers. They never serve `matmul`.

pub(crate) mod cubek;
#[cfg(feature = "cuda")]
mod cublas;

use cubecl::prelude::Client;
use tilefeed::DType;
use tilefeed::measure::Failure;

use crate::{Case, Entrant, Peer};

/// cuBLASLt, which declines wherever it cannot run.
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
pub(crate) fn cublas(client: &Client, case: &Case, dtype: DType, tf32: bool) -> Entrant<'static> {
    let contender = match client.name() {
        #[cfg(feature = "cuda")]
        "cuda" => cublas::contender(client, case, dtype, tf32),
        _ => Err(Failure::declined("it needs a CUDA device")),
    };
    Entrant {
        name: Peer::CublasLt.to_string(),
        peer: true,
        plan: None,
        variant: None,
        contender,
    }
}
