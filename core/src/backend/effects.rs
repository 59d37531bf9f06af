//! Tells CubeCL which of a kernel's arguments are only read, and when its PTX cannot compile.
//!
//! CubeCL takes every tensor map for an output, and so every buffer of a kernel with inline PTX in
//! it. A launch that the driver refused would then mark the caller's operands as lost.

use cubecl::ir::AddressSpace;
use cubecl::ir::attributes::{ATTR_BUFFER_IO, ATTR_TENSOR_MAP_BINDING, FuncInterface};
use cubecl::ir::dialect::{
    BlockPtrExt, InlineAsmOp, MemoryClobbers, OperationPtrExt, tma::TmaStoreOp,
};
use cubecl::ir::interfaces::TypedExt;
use cubecl::ir::prelude::*;
use cubecl::prelude::*;

/// Narrows the effects of an expanded kernel. It relies on no inline PTX, the pipeline's or a
/// loader's, writing global memory. The C++ compiler still sees a full memory clobber.
pub fn narrow(scope: &Scope) {
    let (ctx, function) = (scope.ctx(), scope.state().entry_func);
    let root = function.get_operation();

    visit_all_ops_of_type::<InlineAsmOp, _>(ctx, &mut (), root, |ctx, (), asm| {
        if *asm.memory_clobbers(ctx) == MemoryClobbers::ReadWrite {
            let on_chip = vec![AddressSpace::Shared, AddressSpace::Local];
            let has_pointer = asm.inputs(ctx).iter().any(|input| input.is_ptr(ctx));
            let global = has_pointer.then_some(AddressSpace::Global(0));
            let reads: Vec<_> = on_chip.iter().copied().chain(global).collect();
            let clobbers = MemoryClobbers::Explicit {
                reads_spaces: reads.into(),
                writes_spaces: on_chip.into(),
            };
            asm.set_attr_cube_asm_memory_clobbers(ctx, clobbers.into());
        }
    });

    let mut stored_to = Vec::new();
    visit_all_ops_of_type::<TmaStoreOp, _>(ctx, &mut stored_to, root, |ctx, stored_to, store| {
        stored_to.extend(store.get_operation().operands(ctx));
    });
    for (position, argument) in function
        .get_entry_block(ctx)
        .arguments(ctx)
        .into_iter()
        .enumerate()
    {
        if function.has_arg_attr(ctx, position, &ATTR_TENSOR_MAP_BINDING) {
            let io = if stored_to.contains(&argument) {
                BufferIOAttr::WriteOnly
            } else {
                BufferIOAttr::ReadOnly
            };
            function.set_arg_attr(ctx, position, &ATTR_BUFFER_IO, Box::new(io));
        }
    }
}

/// Fails the compilation of a kernel with inline PTX in it. CubeCL's other compilers would only panic.
pub fn refuse_ptx(scope: &Scope) {
    let (root, mut found) = (scope.state().entry_func.get_operation(), None);
    visit_all_ops_of_type::<InlineAsmOp, _>(scope.ctx(), &mut found, root, |ctx, found, asm| {
        found.get_or_insert_with(|| asm.asm(ctx).as_str().to_owned());
    });
    if let Some(text) = found {
        scope.push_error(format!(
            "the device takes no inline PTX, such as `{text}`; a strategy that has some must decline a device whose `sm()` is `None`"
        ));
    }
}

/// Has CubeCL count `memory` as read, so that a failure in it stops the launch. It is no instruction.
#[cube]
pub fn declare_read(memory: &[u32]) {
    gpu_asm!("// reads {}", mem_in(_) memory.as_ptr(), options(explicit_mem));
}
