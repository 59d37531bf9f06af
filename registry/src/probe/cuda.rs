//! What CubeCL takes for granted of an installation of CUDA.

use std::env;
use std::path::{Path, PathBuf};

use cudarc::{driver, nvrtc};
use tilefeed_core::Device;

use super::Unusable;

/// The toolkit's include folder, if both it and NVRTC are there. No card is needed.
///
/// It looks where CubeCL does: for the library on the loader's path, and for the headers under
/// `CUDA_PATH`, else /usr/local/cuda.
pub fn cuda_headers() -> Result<PathBuf, Unusable> {
    // SAFETY: this loads the library as CubeCL will, and calls nothing in it.
    let has_nvrtc = unsafe {
        nvrtc::sys::is_culib_present()
            && nvrtc::sys::culib()
                .get::<*const ()>(b"nvrtcCompileProgram")
                .is_ok()
    };
    if !has_nvrtc {
        return Err(Unusable::NoNvrtc);
    }
    const HEADERS: [&str; 2] = ["cuda_runtime.h", "cuda/barrier"];
    let include = toolkit()
        .ok_or(Unusable::NoHeader(HEADERS[0]))?
        .join("include");
    // CUDA 13 keeps its C++ library in a folder of its own.
    let has =
        |header| include.join(header).is_file() || include.join("cccl").join(header).is_file();
    match HEADERS.into_iter().find(|header| !has(*header)) {
        Some(missing) => Err(Unusable::NoHeader(missing)),
        None => Ok(include),
    }
}

/// As `cubecl_cuda::install::cuda_path`, whose crate cannot be depended on without LLVM.
fn toolkit() -> Option<PathBuf> {
    // Each is a sign of a toolkit, and its folder.
    const USUAL: [(&str, &str); 3] = [
        ("/usr/local/cuda", "/usr/local/cuda"),
        ("/opt/cuda", "/opt/cuda"),
        ("/usr/bin/nvcc", "/usr"),
    ];
    let usual = || USUAL.into_iter().find(|(sign, _)| Path::new(sign).exists());
    (env::var("CUDA_PATH").ok().map(PathBuf::from)).or_else(|| Some(usual()?.1.into()))
}

/// Checks all that a launch on this card calls for.
pub(super) fn check(device: &Device) -> Result<(), Unusable> {
    cuda_headers()?;
    if device.has_tma() && !driver_has("cuTensorMapEncodeTiled") {
        let (what, needs, or) = ("TMA", "12.0", "");
        return Err(Unusable::OldDriver { what, needs, or });
    }
    Ok(())
}

/// Checks that the driver has the function by which this build reads CUDA's events.
pub(crate) fn check_timer() -> Result<(), Unusable> {
    if driver::sys::CUDA_VERSION >= 13_000 && !driver_has("cuEventElapsedTime_v2") {
        return Err(Unusable::OldDriver {
            what: "timing, in a program that was built for CUDA 13,",
            needs: "12.8",
            or: ", or build with CUDARC_CUDA_VERSION set to its version, as 12040 for 12.4",
        });
    }
    Ok(())
}

/// cudarc looks a function up when it is first called, and panics if there is none.
fn driver_has(function: &str) -> bool {
    // SAFETY: a client of the card has loaded the library already, and nothing in it is called.
    unsafe {
        driver::sys::culib()
            .get::<*const ()>(function.as_bytes())
            .is_ok()
    }
}
