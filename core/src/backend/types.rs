//! Element types and vector widths as launch-time values, so that rustc compiles the pipeline once.

use cubecl::ir::ElemType;
use cubecl::prelude::*;

/// Declares types that stand for whichever a kernel registers.
macro_rules! dynamic {
    ($($(#[$doc:meta])* $name:ident: $kind:ident,)*) => {
        $($(#[$doc])* pub type $name = $kind<marker::$name>;)*

        #[allow(unnameable_types, reason = "each goes by its alias")]
        mod marker {
            $(pub struct $name;)*
        }
    };
}

dynamic! {
    /// What both operands' stages hold.
    Elem: DynamicScalar,
    /// Elements in a stage's vector.
    Width: DynamicSize,
    /// What the engine sums in.
    Partial: DynamicScalar,
    /// The type of the finished sums.
    Acc: DynamicScalar,
    /// The type in which scales, alpha, C and the bias are applied to them.
    Term: DynamicScalar,
    /// What holds the operand whose strategy is being expanded.
    Stored: DynamicScalar,
    /// How many of those one read takes.
    StoredWidth: DynamicSize,
    /// What holds the output.
    Out: DynamicScalar,
    /// How many of those one write takes.
    OutWidth: DynamicSize,
    /// Elements in that write.
    Run: DynamicSize,
    /// What holds C.
    Addend: DynamicScalar,
    /// What holds the bias.
    Bias: DynamicScalar,
}

/// The values of the types that hold for a whole kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Types {
    pub elem: ElemType,
    pub width: u32,
    pub partial: ElemType,
    pub acc: ElemType,
    pub term: ElemType,
    pub out: ElemType,
    pub out_width: u32,
    pub run: u32,
    pub addend: ElemType,
    pub bias: ElemType,
}

impl Types {
    pub fn register(&self, scope: &Scope) {
        scope.register_type::<Elem>(self.elem);
        scope.register_size::<Width>(self.width as usize);
        scope.register_type::<Partial>(self.partial);
        scope.register_type::<Acc>(self.acc);
        scope.register_type::<Term>(self.term);
        scope.register_type::<Out>(self.out);
        scope.register_size::<OutWidth>(self.out_width as usize);
        scope.register_size::<Run>(self.run as usize);
        scope.register_type::<Addend>(self.addend);
        scope.register_type::<Bias>(self.bias);
    }
}
