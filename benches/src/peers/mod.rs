//! Other libraries, measured on the same buffers. They never serve `matmul`.

mod contest;
#[cfg(feature = "peers")]
mod cubek;
#[cfg(all(feature = "peers", feature = "cuda"))]
mod cublas;
mod peer;

use cubecl::prelude::Client;
use tilefeed::measure::{Contender, Failure, Workload};

use crate::Case;
pub(crate) use contest::Contest;
pub use peer::{Peer, UnknownPeer};

/// One of the ways in which a peer can compute a product.
struct Kernel<'a> {
    name: String,
    contender: Contender<'a>,
}

/// All of a peer's kernels that are worth timing on a workload.
#[cfg_attr(not(all(feature = "peers", feature = "cuda")), allow(unused_variables))]
fn kernels<'a>(
    peer: Peer,
    client: &'a Client,
    case: &Case,
    workload: &Workload,
    tf32: bool,
) -> Result<Vec<Kernel<'a>>, Failure> {
    match peer {
        #[cfg(all(feature = "peers", feature = "cuda"))]
        Peer::CublasLt if client.name() == "cuda" => cublas::kernels(client, case, workload, tf32),
        #[cfg(feature = "peers")]
        Peer::CublasLt => Err(Failure::declined("it needs a CUDA device")),
        #[cfg(feature = "peers")]
        Peer::Cubek => cubek::kernels(client, workload.problem(), tf32),
        #[cfg(not(feature = "peers"))]
        _ => Err(Failure::declined("it needs the feature `peers`")),
    }
}
