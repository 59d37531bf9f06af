//! Tells ptxas that one cube on a processor is enough.
//!
//! CubeCL gives `__launch_bounds__` only the number of units. ptxas then guesses how many cubes
//! should fit, spills to get there, and may drop `setmaxnreg` for want of a fixed register count.

use cubecl::ir::prelude::*;
use cubecl::prelude::Scope;
use cubecl_cpp::{shared::OpToCPP, target::Cuda};

#[pliron_op(name = "tilefeed.launch_bounds", format, verifier = "succ")]
struct LaunchBoundsOp;

#[op_interface_impl]
impl OpToCPP<Cuda> for LaunchBoundsOp {
    fn to_cpp(&self, _: &Context) -> String {
        "\n#undef __launch_bounds__\n\
         #define __launch_bounds__(units) __attribute__((launch_bounds(units, 1)))\n"
            .into()
    }
}

/// For a kernel that is compiled through CUDA C++.
pub fn set(scope: &Scope) {
    let op = Operation::new(
        scope.ctx_mut(),
        LaunchBoundsOp::get_concrete_op_info(),
        vec![],
        vec![],
        vec![],
        0,
    );
    op.insert_before(scope.ctx(), scope.state().entry_func.get_operation());
}
