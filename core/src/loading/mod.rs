//! What a loading strategy is, and all that the core gives one to work with.

mod cursor;
mod erased;
mod global;
mod layout;
mod load;
mod operand;
mod stage;
mod strategy;
mod sweep;

pub use cursor::Cursor;
pub(crate) use cursor::CursorExpand;
pub(crate) use erased::{Job, Loader, LoaderArg};
pub use erased::{Strategy, StrategyEntry};
pub use global::{GlobalTensor, GlobalTensorLaunch, GlobalVector};
pub(crate) use layout::offset;
pub use layout::{StageLayout, Swizzle};
pub use load::{Load, Side};
pub use operand::{Binding, Operand};
pub use stage::{Stage, StageVector};
pub use strategy::{
    LoadingJob, LoadingJobExpand, Options, OptionsError, PartialLoadingStrategy, Signal, Tasks,
};
pub use sweep::{Crew, Sweep};
