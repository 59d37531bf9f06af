//! Why a product was not launched.

use tilefeed_core::{BadName, Decline};

use crate::TensorError;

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
    /// No plan that the configuration allows can run this problem on this device.
    #[error("no plan can run this problem: {0}")]
    Declined(#[from] Decline),
}
