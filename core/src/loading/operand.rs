//! An operand as the host's half of a strategy sees it.

use std::cell::Cell;

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use crate::kernel::tensor_map::{self, MapDim};
use crate::{Decline, Engine, GlobalTensorLaunch, Load, Plan, Problem, Side, View};

/// A or B, turned so that its rows and columns are those of its stage.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operand {
    /// Which operand it is.
    pub side: Side,
    /// Its elements.
    pub view: View,
    /// The scale of each element, if it is quantized.
    pub scale: Option<View>,
    pub(crate) k_major: bool,
}

impl Operand {
    pub(crate) fn new(problem: &Problem, plan: &Plan, side: Side) -> Self {
        let (view, scale) = match side {
            Side::A => (&problem.a, &problem.scale_a),
            Side::B => (&problem.b, &problem.scale_b),
        };
        // wgmma transposes only 16-bit stages; for TF32, the loader has to.
        let must_be_k_major = plan.engine == Engine::Wgmma && plan.tf32;
        let k_major = must_be_k_major || view.is_row_major() == (side == Side::A);
        let turn = |view: &View| {
            if k_major == (side == Side::A) {
                view.clone()
            } else {
                view.transposed()
            }
        };
        Self {
            side,
            view: turn(view),
            scale: scale.as_ref().map(|scales| turn(&scales.view)),
            k_major,
        }
    }

    /// Declines unless rows can be moved as they are, in pieces aligned to `multiple` bytes. `by`
    /// names the instruction that would move them.
    pub fn require_copyable(
        &self,
        load: &Load,
        by: &'static str,
        multiple: u32,
    ) -> Result<(), Decline> {
        let Self { side, ref view, .. } = *self;
        if view.dtype != load.stage.dtype {
            return Err(Decline::Converted {
                side,
                from: view.dtype,
                to: load.stage.dtype,
                by,
            });
        }
        if !view.is_contiguous() {
            return Err(Decline::Strided {
                side,
                stride: view.column_stride,
                by,
            });
        }
        match view
            .row_offsets()
            .find(|(_, bytes)| !bytes.is_multiple_of(multiple as usize))
        {
            Some((what, bytes)) => Err(Decline::Misaligned {
                side,
                what,
                bytes,
                by,
                multiple,
            }),
            None => Ok(()),
        }
    }

    /// A reason of the strategy's own. It is printed after "A's" or "B's".
    pub fn decline(&self, reason: impl Into<String>) -> Decline {
        Decline::Operand {
            side: self.side,
            reason: reason.into(),
        }
    }
}

/// An operand with its memory, about to become a kernel argument.
pub struct Binding<'a> {
    /// Its shape and strides.
    pub operand: &'a Operand,
    /// What is to be done with it.
    pub load: &'a Load,
    pub(crate) memory: BufferBinding,
    pub(crate) scale_memory: Option<BufferBinding>,
    pub(crate) is_mapped: &'a Cell<bool>,
}

impl Binding<'_> {
    /// As a [`GlobalTensor`](crate::GlobalTensor), which any operand can be.
    pub fn tensor(self) -> GlobalTensorLaunch {
        GlobalTensorLaunch::bind(self)
    }

    /// As a tensor map over `dims`, outermost first, that starts at the operand's first element.
    /// The driver fails the launch if the map breaks its rules.
    pub fn tensor_map(&self, dims: &[MapDim], elem: ElemType) -> TensorMapArg<Tiled> {
        self.is_mapped.set(true);
        tensor_map::bind_input(self.memory.clone(), &self.operand.view, dims, elem)
    }
}
