//! Element types and vector widths as launch-time values, so that rustc compiles the pipeline once.

use cubecl::prelude::*;

use crate::{DType, Load, Problem};

/// The type of both stages.
pub type Elem = DynamicScalar<marker::Elem>;
/// Elements in a stage's vector.
pub type Width = DynamicSize<marker::Elem>;
/// The type of the sums.
pub type Acc = DynamicScalar<marker::Acc>;
/// The type in which alpha, C and the bias are applied.
pub type Term = DynamicScalar<marker::Term>;
/// The stored type of the operand whose strategy is being expanded.
pub type Stored = DynamicScalar<marker::Stored>;
/// Elements in one read of that operand.
pub type StoredWidth = DynamicSize<marker::Stored>;
/// The type of the output.
pub type Out = DynamicScalar<marker::Out>;
/// Elements in one write of the output.
pub type OutWidth = DynamicSize<marker::Out>;
/// The type of C.
pub type Addend = DynamicScalar<marker::Addend>;
/// The type of the bias.
pub type Bias = DynamicScalar<marker::Bias>;

mod marker {
    pub struct Elem;
    pub struct Acc;
    pub struct Term;
    pub struct Stored;
    pub struct Out;
    pub struct Addend;
    pub struct Bias;
}

/// The values of the types that hold for a whole kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Types {
    elem: DType,
    width: u32,
    term: DType,
    out: DType,
    out_width: u32,
    addend: DType,
    bias: DType,
}

impl Types {
    pub fn new(problem: &Problem, width: u32, out_width: u32) -> Self {
        let out = problem.out.dtype;
        let [addend, bias] =
            [&problem.c, &problem.bias].map(|view| view.as_ref().map_or(out, |view| view.dtype));
        Self {
            elem: problem.dtype,
            width,
            term: problem.epilogue_dtype(),
            out,
            out_width,
            addend,
            bias,
        }
    }

    pub fn register(&self, scope: &Scope) {
        scope.register_type::<Elem>(self.elem.into());
        scope.register_size::<Width>(self.width as usize);
        scope.register_type::<Acc>(self.elem.accumulator().into());
        scope.register_type::<Term>(self.term.into());
        scope.register_type::<Out>(self.out.into());
        scope.register_size::<OutWidth>(self.out_width as usize);
        scope.register_type::<Addend>(self.addend.into());
        scope.register_type::<Bias>(self.bias.into());
    }
}

/// Points [`Stored`] at one operand. It precedes every call into that operand's strategy, which can
/// then name its types without being generic over them.
pub fn register_source(scope: &Scope, load: &Load) {
    scope.register_type::<Stored>(load.dtype.into());
    scope.register_size::<StoredWidth>(load.width as usize);
}
