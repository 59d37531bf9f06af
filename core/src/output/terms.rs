//! What is done to a finished sum: `alpha * scales * sum + beta * C + bias`.

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use crate::backend::types::{Addend, Bias, Term};
use crate::device::Device;
use crate::memory::scalars::{Scalars, ScalarsLaunch, ScaleTensor, ScaleTensorLaunch};
use crate::problem::{Matmul, Problem, View};
use crate::side::Side;

#[derive(CubeType, CubeLaunch)]
pub struct Terms {
    alpha: InputScalar,
    pub beta: InputScalar,
    scales_a: ComptimeOption<ScaleTensor>,
    pub scales_b: ComptimeOption<ScaleTensor>,
    c: ComptimeOption<Scalars<Addend>>,
    bias: ComptimeOption<Scalars<Bias>>,
}

impl TermsLaunch {
    /// It has those scales and that C which have memory.
    pub fn bind(device: &Device, problem: &Problem, memory: &Matmul<BufferBinding>) -> Self {
        fn scalars<C: Scalar>(
            device: &Device,
            view: &Option<View>,
            memory: &Option<BufferBinding>,
        ) -> ComptimeOptionArgs<Scalars<C>> {
            let both = view.as_ref().zip(memory.clone());
            (both
                .map(|(view, memory)| ScalarsLaunch::bind(view, memory, device.format(view.dtype))))
            .into()
        }
        let scales = |side, memory: &Option<BufferBinding>| {
            let both = problem.scales(side).zip(memory.clone());
            (both.map(|(scales, memory)| ScaleTensorLaunch::bind(scales, memory))).into()
        };
        let factor = |value: f64| InputScalar::new(value, problem.epilogue_dtype());
        Self::new(
            factor(memory.alpha),
            factor(memory.beta),
            scales(Side::A, &memory.scale_a),
            scales(Side::B, &memory.scale_b),
            scalars(device, &problem.c, &memory.c),
            scalars(device, &problem.bias, &memory.bias),
        )
    }
}

#[cube]
impl Terms {
    /// The scale that a row of A, or a column of B, has for all of K.
    pub fn scale(&self, #[comptime] side: Side, batch: &Sequence<u32>, line: u32) -> Term {
        let scales = if comptime!(side == Side::A) {
            &self.scales_a
        } else {
            &self.scales_b
        };
        let (row, column) = if comptime!(side == Side::A) {
            (line, 0u32.runtime())
        } else {
            (0u32.runtime(), line)
        };
        #[comptime]
        match scales {
            ComptimeOption::Some(scales) => Term::cast_from(scales.get(batch, row, column)),
            ComptimeOption::None => Term::from_int(1),
        }
    }

    /// All that follows the scales.
    pub fn apply(&self, scaled: Term, batch: &Sequence<u32>, row: u32, column: u32) -> Term {
        let mut value = self.alpha.get::<Term>() * scaled;
        #[comptime]
        if let ComptimeOption::Some(c) = &self.c {
            value += self.beta.get::<Term>() * c.get::<Term>(batch, row, column);
        }
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            value += bias.get::<Term>(batch, row, column);
        }
        value
    }
}
