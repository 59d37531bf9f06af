//! Each pass of a launch, with its arguments bound.

use std::borrow::Cow;
use std::sync::Arc;

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use crate::backend::arguments::{buffer, sequence};
use crate::backend::entry::{Grid, Launch, Program};
use crate::backend::types::Types;
use crate::decline::Decline;
use crate::device::Device;
use crate::engine::{Accumulator, Multiplier, ScaleAt, WithEngine};
use crate::loading::{LoaderArg, Operand};
use crate::output::reduce::{self, Reduce, ReduceExpand, ReduceLaunch};
use crate::output::run_length;
use crate::output::writer::{WriteShape, WriterLaunch};
use crate::pipeline::{Pipeline, PipelineExpand, PipelineLaunch};
use crate::plan::{Plan, ValidPlan, loads};
use crate::plugins::Plugins;
use crate::problem::{Matmul, Problem, View};
use crate::schedule::{BatchesLaunch, ScheduleLaunch};
use crate::side::Side;

type Memory = Matmul<BufferBinding>;

pub struct Programs<'a> {
    client: &'a Client,
    pub device: Device,
    plugins: &'a Plugins,
    /// As the kernels see it.
    problem: Cow<'a, Problem>,
    plan: &'a Plan,
    pub valid: ValidPlan,
}

impl<'a> Programs<'a> {
    pub fn new(
        client: &'a Client,
        plugins: &'a Plugins,
        problem: &'a Problem,
        plan: &'a Plan,
    ) -> Result<Self, Decline> {
        let device = Device::new(client);
        let valid = ValidPlan::new(plugins, &device, problem, plan)?;
        Ok(Self {
            client,
            device,
            plugins,
            problem: plan.oriented(problem),
            plan,
            valid,
        })
    }

    /// The whole product.
    pub fn product(&self, memory: &Memory) -> Result<Launch<Pipeline>, Decline> {
        self.pipeline(&self.problem, memory, self.for_epilogue(memory))
    }

    /// The sums of each part of K, as they are.
    pub fn parts(&self, memory: &Memory, sums: BufferBinding) -> Result<Launch<Pipeline>, Decline> {
        let parts = self.plan.parts_of(&self.problem, &self.valid.arithmetic());
        self.pipeline(
            &parts,
            memory,
            Matmul::new(memory.a.clone(), memory.b.clone(), sums),
        )
    }

    /// The output from the parts' sums or, with none, from C and the bias alone.
    pub fn total(
        &self,
        memory: &Memory,
        sums: Option<BufferBinding>,
    ) -> Result<Launch<Reduce>, Decline> {
        let (device, problem) = (&self.device, &*self.problem);
        let mut memory = self.for_epilogue(memory);
        if sums.is_none() {
            (memory.alpha, memory.scale_a, memory.scale_b) = (0.0, None, None);
        }
        let widest =
            [problem.epilogue_dtype(), problem.out.dtype].map(|dtype| device.vector_width(dtype));
        let shape = WriteShape {
            width: problem.out.vector_width(widest[0].min(widest[1])),
            check_rows: false,
            check_columns: false,
            is_partial: false,
        };
        let elements = problem.batches as usize * problem.m as usize * problem.n as usize;
        let vectors = elements / shape.width as usize;
        let are_integers = self.valid.arithmetic().total() == Accumulator::I32;
        let arguments = ReduceLaunch::new(
            sums.map(buffer).into(),
            self.plan.split_k,
            vectors,
            BatchesLaunch::of(&problem.out),
            WriterLaunch::bind(device, problem, memory, shape, None),
            are_integers,
        );
        let grid = Grid {
            units: reduce::UNITS,
            // WebGPU's limit, and enough to fill any device.
            cubes: vectors.div_ceil(reduce::UNITS as usize).min(65_535) as u32,
            cluster: 1,
            address_type: device.address_type(problem.span)?,
        };
        Ok(Launch::new(
            self.client,
            grid,
            self.types(problem, shape),
            arguments,
        ))
    }

    /// It reads the operands and their scales from `input`, and all else from `output`.
    fn pipeline(
        &self,
        problem: &Problem,
        input: &Memory,
        output: Memory,
    ) -> Result<Launch<Pipeline>, Decline> {
        let (device, spec) = (&self.device, self.valid.spec);
        let widest = run_length(spec.step().map(), problem.epilogue_dtype())
            .min(device.vector_width(problem.out.dtype));
        let shape = WriteShape {
            width: problem.out.vector_width(widest),
            check_rows: spec.operands[0].load.checks_outer(),
            check_columns: spec.operands[1].load.checks_outer(),
            is_partial: spec.cut.is_split,
        };
        let arguments = PipelineLaunch::new(
            sequence(self.loaders(problem, input)?),
            ScheduleLaunch::of(
                problem,
                spec.cut,
                self.plan.split_k,
                self.valid.work_items(),
            ),
            WriterLaunch::bind(device, problem, output, shape, spec.bulk_store()),
            spec,
        );
        let grid = Grid {
            units: spec.units(),
            cubes: self.valid.cubes(),
            cluster: spec.cut.cluster,
            address_type: device.address_type(problem.span)?,
        };
        Ok(Launch::new(
            self.client,
            grid,
            self.types(problem, shape),
            arguments,
        ))
    }

    /// One for each of the spec's streams.
    fn loaders(&self, problem: &Problem, memory: &Memory) -> Result<Vec<LoaderArg>, Decline> {
        let spec = self.valid.spec;
        let tensors = [(&memory.a, &memory.scale_a), (&memory.b, &memory.scale_b)];
        let (mut operands, mut scales) = (Vec::new(), Vec::new());
        for (side, (memory, scale_memory)) in Side::BOTH.into_iter().zip(tensors) {
            let strategy = self
                .plugins
                .require_strategy(self.plan.strategy.0[side as usize])?;
            operands.push(LoaderArg {
                strategy: strategy.erased().clone(),
                operand: loads::operand(problem, self.plan, &spec.arithmetic, side),
                load: spec.operands[side as usize].load,
                memory: memory.clone(),
                scale_memory: scale_memory.clone(),
            });
            if let Some((stream, memory)) = spec.scales[side as usize].zip(scale_memory.clone()) {
                scales.push(LoaderArg {
                    strategy: Arc::new(stream),
                    operand: Operand::new(problem, side, false, true),
                    load: stream.load(side),
                    memory,
                    scale_memory: None,
                });
            }
        }
        operands.append(&mut scales);
        Ok(operands)
    }

    /// Without the scales that have been applied by then.
    fn for_epilogue(&self, memory: &Memory) -> Memory {
        let mut memory = memory.clone();
        let [a, b] = self.valid.arithmetic().scales;
        memory.scale_a.take_if(|_| a != Some(ScaleAt::Epilogue));
        memory.scale_b.take_if(|_| b != Some(ScaleAt::Epilogue));
        memory
    }

    fn types(&self, problem: &Problem, shape: WriteShape) -> Types {
        let (device, arithmetic) = (&self.device, self.valid.arithmetic());
        let (out, acc) = (device.format(problem.out.dtype), arithmetic.total().elem());
        let carrier = |view: &Option<View>| {
            view.as_ref()
                .map_or(out, |view| device.format(view.dtype))
                .carrier()
        };
        let (term, stored) = match shape.is_partial {
            true => (acc, acc),
            false => (problem.epilogue_dtype().into(), out.carrier()),
        };
        Types {
            elem: device.format(arithmetic.inputs[0]).carrier(),
            width: device.vector_width(arithmetic.inputs[0]),
            partial: arithmetic.accumulator.elem(),
            acc,
            term,
            out: stored,
            out_width: out.carriers(shape.width),
            run: shape.width,
            addend: carrier(&problem.c),
            bias: carrier(&problem.bias),
        }
    }
}

impl Program for Pipeline {
    const NAME: &'static str = "tilefeed_matmul";

    fn body(scope: &Scope, pipeline: &mut PipelineExpand) {
        struct Body<'a>(&'a Scope, &'a mut PipelineExpand);

        impl WithEngine for Body<'_> {
            fn run<E: Multiplier>(self) {
                self.1.__expand_run_method::<E>(self.0);
            }
        }
        pipeline.spec.step().expand(Body(scope, pipeline));
    }
}

impl Program for Reduce {
    const NAME: &'static str = "tilefeed_reduce";

    fn body(scope: &Scope, reduce: &mut ReduceExpand) {
        reduce.__expand_run_method(scope);
    }
}
