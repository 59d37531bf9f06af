//! Why a command stopped, and the exit status that says so.

use std::{io, path::PathBuf, process::ExitCode};

use tilefeed::{Decline, Rejection, TensorError, host::ReadError, measure::WorkloadError};
use tilefeed_benches::ShapesError;

use crate::limits::TooLarge;
use crate::target::{DeviceName, Unavailable};
use crate::{files, nvrtc};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A verification or a check found a fault.
    #[error("{0}")]
    Failed(String),
    #[error("the launch failed: {0}")]
    Launch(#[from] ReadError),

    /// Options that make no sense together, in a way that clap cannot see.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Library(#[from] tilefeed::Error),
    #[error(transparent)]
    Tensors(#[from] TensorError),
    #[error(transparent)]
    File(#[from] files::Error),
    #[error("cannot read the shapes in {}: {source}", path.display())]
    Shapes { path: PathBuf, source: ShapesError },
    #[error(transparent)]
    Workload(#[from] WorkloadError),
    #[error(transparent)]
    Tune(#[from] tilefeed::tuning::TuneError),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error(transparent)]
    Nvrtc(#[from] nvrtc::Error),
    #[error("there is no device {0}: {1}")]
    Unavailable(DeviceName, Unavailable),
    #[error("no device can serve this{}", lines(.0))]
    NoDevice(Vec<(DeviceName, Error)>),
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot write to standard output: {0}")]
    Stdout(io::Error),
}

impl Error {
    pub fn status(&self) -> ExitCode {
        match self {
            Self::Failed(_) | Self::Launch(_) => ExitCode::from(1),
            _ => ExitCode::from(2),
        }
    }

    /// The option that would help, where the message is the library's, which knows of none.
    pub fn advice(&self) -> Option<&'static str> {
        let needs_tf32 = |it: &Rejection| matches!(it.reason, Decline::NeedsTf32 { .. });
        match self {
            Self::NoDevice(reasons) => reasons.iter().find_map(|(_, reason)| reason.advice()),
            Self::Library(tilefeed::Error::NoPlan(no_plan)) => (no_plan
                .reasons
                .iter()
                .any(needs_tf32))
            .then_some(
                "pass --allow-tf32 if 11 bits of each operand will do, or --engine unit for all 24",
            ),
            _ => None,
        }
    }

    /// Whether the reader of our output has merely seen enough, as `head` does.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Stdout(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}

fn lines(reasons: &[(DeviceName, Error)]) -> String {
    let line = |(name, reason): &(_, _)| format!("\n  {name}: {reason}");
    reasons.iter().map(line).collect()
}
