//! Other libraries, measured on the same buffers. They never serve `matmul`.

#[cfg(feature = "peers")]
pub(crate) mod cubek;
#[cfg(all(feature = "peers", feature = "cuda"))]
mod cublas;
mod name;

pub use name::{Peer, UnknownPeer};

#[cfg(feature = "peers")]
use {
    crate::{Case, Entrant},
    cubecl::prelude::Client,
    tilefeed::{DType, measure::Failure},
};

/// cuBLASLt, which declines wherever it cannot run.
#[cfg(feature = "peers")]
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
