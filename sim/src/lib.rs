//! A CubeCL runtime that runs and checks GPU kernels on the CPU.
//!
//! [`Model::client`] gives an ordinary CubeCL client. Its server interprets the IR that the CUDA
//! compiler would get, inline PTX included. A kernel that does something wrong leaves a [`Fault`]
//! on its outputs, which surfaces when they are read or checked.
//!
//! ```
//! let client = tilefeed_sim::Model::H100.client();
//! let handle = client.create_from_slice(&[1, 2, 3]);
//! assert_eq!(&client.read_one(handle).unwrap()[..], [1, 2, 3]);
//! ```

mod check;
mod cuda;
mod fault;
mod lanes;
mod launch;
mod lower;
mod machine;
mod model;
mod program;
mod properties;
mod runtime;
mod scalar;
mod server;
mod storage;
mod tensor_map;
mod watch;

pub use cuda::CudaSource;
pub use fault::{Fault, FaultKind};
pub use model::{Model, UnknownModel};
pub use runtime::SimRuntime;
pub use watch::{Counters, Watched};
