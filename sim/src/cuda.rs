//! The CUDA source that a real card of a model would be given.

use cubecl_core::{CompilationError, Compiler, CubeKernel, define_kernel};
use cubecl_cpp::{
    shared::{CompilationOptions, CppCompiler, CppSupportedFeatures},
    target::Cuda,
};
use cubecl_environment::backtrace::BackTrace;

use crate::Model;

/// A kernel as CUDA C++.
#[derive(Clone, Debug)]
pub struct CudaSource {
    /// The translation unit, ready for NVRTC.
    pub source: String,
    /// The name of its `__global__` function.
    pub entry_name: String,
    /// The bytes of dynamic shared memory that a launch must ask for.
    pub shared_memory_size: usize,
}

impl Model {
    /// Compiles `kernel` to CUDA C++ with the options that CubeCL would use on this card.
    ///
    /// # Errors
    /// If CubeCL cannot compile the kernel, or the model is not an NVIDIA card.
    pub fn cuda_source(self, kernel: &dyn CubeKernel) -> Result<CudaSource, CompilationError> {
        let sm = self.sm().ok_or_else(|| CompilationError::Generic {
            reason: format!("the {} device does not run CUDA", self.title()),
            backtrace: BackTrace::capture(),
        })?;
        let options = CompilationOptions {
            supports_features: CppSupportedFeatures {
                grid_constants: true,
                clusters: sm >= 90,
                elect_sync: sm >= 90,
                fast_math: true,
                fast_tanh: true,
                dp4a: true,
            },
            ..Default::default()
        };
        let definition = define_kernel(kernel)?;
        let entry_name = definition.settings.kernel_name.clone();
        let compiled = CppCompiler::<Cuda>::default().compile(definition, &options)?;
        Ok(CudaSource {
            source: compiled.source,
            entry_name,
            shared_memory_size: compiled.shared_memory_size,
        })
    }
}
