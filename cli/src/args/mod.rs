//! Groups of options that several commands share.

mod device;
mod problem;
mod selection;
mod shapes;
mod workers;

pub use device::DeviceArgs;
pub use problem::{DEFAULT_DTYPE, ProblemArgs, float_dtype};
pub use selection::SelectionArgs;
pub use shapes::ShapeArgs;
pub use workers::{PROCESS_BYTES, WorkerArgs};
