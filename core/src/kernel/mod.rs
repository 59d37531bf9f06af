//! The kernels, and their launch. Start reading at [`pipeline`].

pub mod addressing;
pub mod bulk_store;
mod divisor;
mod effects;
mod entry;
mod feed;
mod first_launch;
pub mod labels;
mod launch;
mod launch_bounds;
mod margins;
mod pipeline;
pub mod ptx;
mod reduce;
pub mod ring;
pub mod schedule;
mod streams;
pub mod tensor_map;
pub mod types;
pub mod writer;
