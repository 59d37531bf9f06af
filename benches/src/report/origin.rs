//! What a report's times were taken with, beside the device.

use cubecl::prelude::Client;
use serde::Serialize;

/// What it takes to measure the same again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Origin {
    /// The version of NVIDIA's driver, under CUDA.
    pub driver: Option<String>,
    /// The commit that the program was built from, if `TILEFEED_COMMIT` named it then.
    pub commit: Option<String>,
}

impl Origin {
    /// Of this program on `client`'s device.
    pub fn of(client: &Client) -> Self {
        let driver = || nvml_wrapper::Nvml::init()?.sys_driver_version();
        Self {
            driver: (client.name() == "cuda").then(driver).and_then(Result::ok),
            commit: option_env!("TILEFEED_COMMIT").map(String::from),
        }
    }
}
