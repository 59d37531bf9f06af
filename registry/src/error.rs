//! Why a product was not launched.

use tilefeed_core::{BadName, Decline};

use crate::{FileError, NoPlan, TensorError, Unusable};

/// Why a product was not launched.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tensors do not describe a product.
    #[error(transparent)]
    Tensors(#[from] TensorError),
    /// The device cannot compile or run any kernel.
    #[error("the device cannot be used: {0}")]
    Device(#[from] Unusable),
    /// The linked plug-ins cannot be told apart.
    #[error(transparent)]
    Plugins(#[from] BadName),
    /// A config file or a tuning file is at fault.
    #[error(transparent)]
    File(#[from] FileError),
    /// No plan that the configuration allows can run this problem on this device.
    #[error(transparent)]
    NoPlan(#[from] Box<NoPlan>),
    /// The plan that was given cannot run this problem on this device.
    #[error("the plan cannot run this problem: {0}")]
    Declined(#[from] Decline),
}
