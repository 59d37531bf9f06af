//! Whether a device can really compile and run a kernel.
//!
//! CubeCL panics where a library or a function of CUDA's is missing, and does so on the device's
//! own thread, where the panic is dropped. The launch is then lost and its output reads as good. So
//! each device is tried once, before anything of a caller's depends on it.

mod cuda;

use std::sync::{PoisonError, RwLock};

use cubecl::dry_run;
use cubecl::future::block_on;
use cubecl::prelude::*;
use cubecl_common::device::ServiceId;
use tilefeed_core::{Device, DeviceKind};
use tilefeed_host::ReadError;

pub(crate) use cuda::check_timer;
pub use cuda::cuda_headers;

/// Why a device that is there cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Unusable {
    #[error(
        "a working NVRTC (libnvrtc) was not found; install the CUDA toolkit and add its lib folder to LD_LIBRARY_PATH"
    )]
    NoNvrtc,
    #[error(
        "the CUDA toolkit's headers were not found; set CUDA_PATH to the folder that has include/{0}"
    )]
    NoHeader(&'static str),
    #[error("{what} needs a driver for CUDA {needs} or later; update NVIDIA's driver{or}")]
    OldDriver {
        what: &'static str,
        needs: &'static str,
        or: &'static str,
    },
    #[error("a trial kernel did not run: {cause}. {cure}")]
    Trial { cause: String, cure: &'static str },
}

/// Checks that `client`'s device compiles and runs a kernel. Every launch through a
/// [`Registry`](crate::Registry) asks this, and once a device has passed the answer is at hand.
///
/// The trial waits for the client's stream. It is put off while a graph is being captured.
pub fn probe(client: &Client) -> Result<(), Unusable> {
    // A failure is not kept, as its cause may pass: a card's memory may be full.
    static PASSED: RwLock<Vec<ServiceId>> = RwLock::new(Vec::new());
    let id = client.service_id();
    if (PASSED.read().unwrap_or_else(PoisonError::into_inner)).contains(&id) {
        return Ok(());
    }
    let device = Device::new(client);
    if client.name() == "cuda" {
        cuda::check(&device)?;
    }
    if client.is_capturing() || dry_run::dry_run() {
        return Ok(());
    }
    // The simulator needs nothing installed, and would count the trial as its caller's.
    if device.kind() != DeviceKind::Simulator {
        trial(client)?;
    }
    PASSED
        .write()
        .unwrap_or_else(PoisonError::into_inner)
        .push(id);
    Ok(())
}

fn trial(client: &Client) -> Result<(), Unusable> {
    let out = client.empty(size_of::<u32>());
    // SAFETY: the buffer holds the one element that it is said to.
    let argument = unsafe { BufferArg::from_raw_parts(out.clone(), 1) };
    let launch = || {
        trial_kernel::launch(
            client,
            CubeCount::new_single(),
            CubeDim::new_single(),
            argument,
        )
    };
    // On the device's own thread a launch is not queued but made, so a panic comes back as an error.
    let outcome = (client.exclusive(launch)).and_then(|()| block_on(client.sync_buffers([&out])));
    outcome.map_err(|error| Unusable::Trial {
        cause: headline(&ReadError(error.into()).to_string()),
        cure: match client.name() {
            "cuda" => {
                "Install a CUDA toolkit that supports this card and is no newer than its driver"
            }
            _ => "Update the device's driver",
        },
    })
}

#[cube(launch)]
fn trial_kernel(out: &mut [u32]) {
    out[0] = 0;
}

/// A compiler's complaint on one line, without the source and the backtrace that CubeCL adds.
fn headline(report: &str) -> String {
    let is_appendix = |word: &&str| ["[Source]", "Backtrace:"].contains(word);
    let words = report
        .split_whitespace()
        .take_while(|word| !is_appendix(word));
    words.take(60).collect::<Vec<_>>().join(" ")
}
