//! Benchmarks of every registered tilefeed strategy: what `tilefeed bench` and `cargo bench` run.
//!
//! ```text
//! Case -> Bench::entrants -> tilefeed::measure -> Row -> table, JSON, CSV, SVG
//! ```
//!
//! A [`Case`] comes from a [`Suite`] or a [shapes file](read_shapes). Its entrants are the automatic
//! choice and each strategy's best plan, and under the feature `peers` cuBLASLt and cubek-matmul.

mod bench;
mod cases;
mod peer;
#[cfg(feature = "peers")]
mod peers;
mod report;

pub use bench::{AUTO, Bench, Entrant, Step};
pub use cases::{Case, Shapes, ShapesError, Suite, UnknownSuite, read_shapes};
pub use peer::{Peer, UnknownPeer};
pub use report::{Report, Row, Status, Traffic};
