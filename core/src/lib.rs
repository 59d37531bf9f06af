//! The core of tilefeed: one matmul pipeline, and the traits through which loaders plug into it.
//!
//! ```text
//! Matmul -> Problem -> Plan -> ValidPlan -> launch
//! global memory -> (strategy) -> stage ring -> (engine) -> sums -> (writer) -> global memory
//! ```
//!
//! A cube is a thread block, a plane a warp and a unit a thread. A cube computes one tile of the
//! output at a time by walking K, one *stage* of each operand a step.
//!
//! - To multiply, use the `tilefeed` crate, which chooses the [`Plan`].
//! - To add a loader, implement [`PartialLoadingStrategy`] and [`LoadingJob`], and call
//!   [`register_strategy!`].
//! - To deal out planes differently, implement [`RoleRule`] and call [`register_role_rule!`].

mod device;
mod dtype;
mod panics;
mod plan;
mod plugins;
mod problem;
mod role;

// `#[cube]` keeps the source of device code beside its expansion, and only the expansion is called.
#[allow(dead_code)]
mod engine;
#[allow(dead_code)]
mod kernel;
#[allow(dead_code)]
mod loading;

pub use device::{Device, DeviceKind, OutOfMemory};
pub use dtype::{DType, UnknownDType};
pub use engine::{Arithmetic, Engine, ScaleAt, SumType as Accumulator};
pub use kernel::labels::here;
pub use kernel::tensor_map::{BatchCoordinate, BatchCoordinateLaunch, MapDim};
pub use loading::{
    Binding, Crew, Cursor, GlobalTensor, GlobalTensorLaunch, GlobalVector, Load, LoadingJob,
    LoadingJobExpand, Operand, Options, OptionsError, PartialLoadingStrategy, Side, Signal, Stage,
    StageLayout, StageVector, Strategy, Sweep, Swizzle, Tasks,
};
pub use panics::catch_panic;
pub use plan::{
    BadTile, Decline, Flow, Loading, MAX_SPLIT_K, MAX_STAGES, Plan, ReaderMode, StrategyPair, Tile,
    ValidPlan,
};
pub use plugins::{BadName, Plugins};
pub use problem::{
    CheckedMatmul, Error, Geometry, MAX_EXTENT, Matmul, Matrix, Problem, Scales, StoredTiles, View,
    product_shape,
};
pub use role::{Planes, Role, RoleRule, UNITS_PER_PLANE};

/// All that a strategy crate needs, CubeCL's prelude included.
pub mod prelude {
    pub use cubecl;
    pub use cubecl::prelude::*;

    pub use crate::{
        Binding, Crew, Cursor, Decline, Device, GlobalTensor, GlobalTensorLaunch, Load, LoadingJob,
        LoadingJobExpand, Operand, PartialLoadingStrategy, Planes, RoleRule, Signal, Stage,
        StageVector, Sweep, Tasks, here, register_role_rule, register_strategy,
    };
}

#[doc(hidden)]
pub mod __private {
    pub use {inventory, linkme};

    pub use crate::loading::StrategyEntry;
    pub use crate::role::{ROLE_RULES, RoleEntry};
}

/// Raise it when a change here alters how plans compare in speed: tuned times from before then stop
/// deciding the choice.
pub const KERNEL_VERSION: u32 = 1;

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
