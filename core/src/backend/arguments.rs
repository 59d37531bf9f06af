//! Kernel arguments that CubeCL has no constructor for.

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

/// Memory as a kernel argument.
pub fn buffer(memory: BufferBinding) -> BufferArg {
    // SAFETY: the length claims nothing, and no kernel here reads it. They stay within their views,
    // which `Matmul::check` has held against the memory.
    unsafe { BufferArg::from_raw_parts_binding(memory, 0) }
}

/// Values whose number is part of the kernel's identity.
pub fn sequence<T: LaunchArg>(values: impl IntoIterator<Item = T::RuntimeArg>) -> SequenceArg<T> {
    SequenceArg {
        values: values.into_iter().collect(),
    }
}
