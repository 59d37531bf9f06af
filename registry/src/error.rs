//! Why a product was not launched.

use tilefeed_core::{BadName, Decline};

use crate::{FileError, TensorError};

/// Why a product was not launched.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tensors do not describe a product.
    #[error(transparent)]
    Tensors(#[from] TensorError),
    /// The linked plug-ins cannot be told apart.
    #[error(transparent)]
    Plugins(#[from] BadName),
    /// A config file or a tuning file is at fault.
    #[error(transparent)]
    File(#[from] FileError),
    /// No plan that the configuration allows can run this problem on this device.
    #[error("no plan can run this problem: {0}")]
    Declined(#[from] Decline),
}
