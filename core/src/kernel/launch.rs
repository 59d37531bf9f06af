//! From a checked product and a plan to launches.

use cubecl::prelude::*;
use cubecl::server::{BufferBinding, Handle};
use cubecl_environment::stream::StreamId;

use super::addressing::buffer;
use super::bulk_store::panel_of;
use super::entry::{Grid, Launch, Program};
use super::feed::OperandsLaunch;
use super::margins::{Margins, binding_alignment};
use super::pipeline::{Pipeline, PipelineExpand, PipelineLaunch};
use super::reduce::{self, Reduce, ReduceExpand, ReduceLaunch};
use super::schedule::{BatchesLaunch, ScheduleLaunch};
use super::streams;
use super::types::Types;
use super::writer::{WriteShape, WriterLaunch};
use crate::engine::{MmaSums, UnitSums, WgmmaSums};
use crate::loading::LoaderArg;
use crate::{
    CheckedMatmul, Decline, Device, Engine, Matmul, Operand, Plan, Plugins, Problem, Side,
    ValidPlan,
};

impl CheckedMatmul<'_> {
    /// Checks `plan` against these very operands, and queues it on the client's stream.
    ///
    /// If another thread allocated the output, it also waits until the product is written. What the
    /// device refuses later surfaces when the output is read or checked.
    pub fn launch(&self, plugins: &Plugins, plan: &Plan) -> Result<(), Decline> {
        let (client, matmul) = (self.client, self.matmul);
        let launcher = Launcher::new(client, plugins, &self.problem, plan)?;
        if self.problem.is_empty() {
            return Ok(());
        }
        let alignment = binding_alignment(&launcher.device);
        streams::in_order(client, matmul, || {
            let _margins = Margins::set_aside(client, matmul, alignment);
            launcher.run(matmul.map(|tensor| tensor.memory(alignment)))
        })
    }
}

impl Plan {
    /// The kernel that multiplies under this plan, to compile or to read. It touches no memory, so
    /// the problem can have any size.
    pub fn kernel(
        &self,
        client: &Client,
        plugins: &Plugins,
        problem: &Problem,
    ) -> Result<Box<dyn CubeKernel>, Decline> {
        let launcher = Launcher::new(client, plugins, problem, self)?;
        let nowhere = Handle::new(client.service_id(), StreamId::current(), 1024).binding();
        let some = Some(nowhere.clone());
        let memory = Matmul {
            scale_a: some.clone(),
            scale_b: some.clone(),
            c: some.clone(),
            bias: some,
            ..Matmul::new(nowhere.clone(), nowhere.clone(), nowhere)
        };
        let problem = if self.split_k > 1 {
            &split(problem, self.split_k)
        } else {
            problem
        };
        Ok(launcher.pipeline(problem, &memory)?.into_kernel())
    }
}

struct Launcher<'a> {
    client: &'a Client,
    device: Device,
    plugins: &'a Plugins,
    problem: &'a Problem,
    plan: &'a Plan,
    valid: ValidPlan,
}

impl<'a> Launcher<'a> {
    fn new(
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
            problem,
            plan,
            valid,
        })
    }

    fn run(&self, mut memory: Matmul<BufferBinding>) -> Result<(), Decline> {
        let (client, problem, split_k) = (self.client, self.problem, self.plan.split_k);
        if problem.k == 0 || memory.alpha == 0.0 {
            // As in BLAS, there is then no product at all: not zero times NaN, nor infinity times zero.
            memory.alpha = 0.0;
            self.reduce(&memory, None)?.run(client)?;
        } else if split_k == 1 {
            self.pipeline(problem, &memory)?.run(client)?;
        } else {
            let parts = split(problem, split_k);
            let bytes = elements(problem) * split_k as usize * parts.out.dtype.size() as usize;
            let partial_sums = client.empty(bytes).binding();
            let first = Matmul {
                out: partial_sums.clone(),
                alpha: 1.0,
                ..memory.clone()
            };
            self.pipeline(&parts, &first)?.run(client)?;
            self.reduce(&memory, Some(partial_sums))?.run(client)?;
        }
        Ok(())
    }

    /// The main kernel, for the problem or for its [`split`].
    fn pipeline(
        &self,
        problem: &Problem,
        memory: &Matmul<BufferBinding>,
    ) -> Result<Launch<Pipeline>, Decline> {
        let spec = self.valid.spec;
        let loader = |side: Side, operand: &BufferBinding, scale: &Option<BufferBinding>| {
            Ok(LoaderArg {
                strategy: self.plugins.strategy_for(self.plan, side)?.clone(),
                operand: Operand::new(problem, self.plan, side),
                load: spec.feeds[side as usize].load,
                memory: operand.clone(),
                scale_memory: scale.clone(),
            })
        };
        let widest = spec
            .engine
            .run_length(&spec)
            .min(self.device.vector_width(problem.out.dtype));
        let shape = WriteShape {
            width: problem.out.vector_width(widest),
            check_rows: spec.feeds[0].load.checks_outer(),
            check_columns: spec.feeds[1].load.checks_outer(),
        };
        let arguments = PipelineLaunch::new(
            OperandsLaunch::new(
                loader(Side::A, &memory.a, &memory.scale_a)?,
                loader(Side::B, &memory.b, &memory.scale_b)?,
            ),
            ScheduleLaunch::of(problem, self.plan, self.valid.work_items()),
            WriterLaunch::bind(
                problem,
                memory,
                shape,
                spec.bulk_store.then(|| panel_of(spec.tile)),
            ),
            spec,
        );
        let grid = Grid {
            units: spec.units(),
            cubes: self.valid.cubes(),
            cluster: spec.cluster,
            address_type: self.device.address_type(problem.span)?,
        };
        let types = Types::new(
            problem,
            self.device.vector_width(problem.dtype),
            shape.width,
        );
        Ok(Launch::new(self.client, grid, types, arguments))
    }

    fn reduce(
        &self,
        memory: &Matmul<BufferBinding>,
        partial_sums: Option<BufferBinding>,
    ) -> Result<Launch<Reduce>, Decline> {
        let problem = self.problem;
        let widest = [problem.dtype.accumulator(), problem.out.dtype]
            .map(|dtype| self.device.vector_width(dtype));
        let shape = WriteShape {
            width: problem.out.vector_width(widest[0].min(widest[1])),
            check_rows: false,
            check_columns: false,
        };
        let vectors = elements(problem) / shape.width as usize;
        let arguments = ReduceLaunch::new(
            partial_sums.map(buffer).into(),
            self.plan.split_k,
            vectors,
            BatchesLaunch::of(&problem.out),
            WriterLaunch::bind(problem, memory, shape, None),
        );
        let grid = Grid {
            units: reduce::UNITS,
            // WebGPU's limit, and enough to fill any device.
            cubes: vectors.div_ceil(reduce::UNITS as usize).min(65_535) as u32,
            cluster: 1,
            address_type: self.device.address_type(problem.span)?,
        };
        Ok(Launch::new(
            self.client,
            grid,
            Types::new(problem, 1, shape.width),
            arguments,
        ))
    }
}

fn elements(problem: &Problem) -> usize {
    problem.batches as usize * problem.m as usize * problem.n as usize
}

/// The first half of split-K as a problem of its own: the parts of K are an outermost batch
/// dimension that the operands are broadcast along, and the output is dense, unrounded sums.
fn split(problem: &Problem, parts: u32) -> Problem {
    let mut split = Problem {
        c: None,
        bias: None,
        in_place: false,
        ..problem.clone()
    };
    split
        .views_mut()
        .for_each(|view| view.batch.insert(0, (parts, 0)));
    let out = &mut split.out;
    (out.dtype, out.offset) = (problem.dtype.accumulator(), 0);
    (out.row_stride, out.column_stride) = (problem.n as usize, 1);
    let mut size = problem.m as usize * problem.n as usize;
    for (extent, stride) in out.batch.iter_mut().rev() {
        *stride = size;
        size *= *extent as usize;
    }
    split
}

impl Program for Pipeline {
    const NAME: &'static str = "tilefeed_matmul";

    fn body(scope: &Scope, pipeline: &mut PipelineExpand) {
        match pipeline.spec.engine {
            Engine::Unit => pipeline.__expand_run_method::<UnitSums>(scope),
            Engine::Mma => pipeline.__expand_run_method::<MmaSums>(scope),
            Engine::Wgmma => pipeline.__expand_run_method::<WgmmaSums>(scope),
        }
    }
}

impl Program for Reduce {
    const NAME: &'static str = "tilefeed_reduce";

    fn body(scope: &Scope, reduce: &mut ReduceExpand) {
        reduce.__expand_run_method(scope);
    }
}
