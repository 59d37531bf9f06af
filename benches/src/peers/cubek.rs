//! cubek-matmul, the matmul that Burn uses, at its best.

use cubecl::prelude::{Client, Scalar};
use cubecl::std::tensor::TensorHandle;
use cubek_matmul::definition::{MatmulElems, MatmulGlobalElems};
use cubek_matmul::multi_level::Strategy::*;
use cubek_matmul::multi_level::routines::TileSizeSelection::{MaxTileSize, MinTileSize};
use cubek_matmul::multi_level::routines::batch::{
    double_buffering::DoubleBufferingArgs, double_unit::DoubleUnitSelectionArgs,
    ordered_double_buffering::OrderedSelectionArgs, simple::SimpleArgs,
    simple_unit::SimpleUnitSelectionArgs,
};
use cubek_matmul::routine::BlueprintStrategy::Inferred;
use cubek_matmul::strategy::Strategy;
use cubek_matmul::tiled::{self, cmma::CmmaStrategy};
use cubek_std::InputBinding;
use tilefeed::host::DeviceMatrix;
use tilefeed::measure::{Buffers, Contender, Failure};
use tilefeed::{DType, Device, DeviceKind, Problem};

use super::Kernel;

/// Its strategies that could be the fastest on a problem.
pub(super) fn kernels<'a>(
    client: &'a Client,
    problem: &Problem,
    tf32: bool,
) -> Result<Vec<Kernel<'a>>, Failure> {
    if problem.a.dtype.is_quantized() || problem.out.dtype.is_quantized() {
        return Err(Failure::declined(
            "it is entered only for floats of 16 bits or more, without scales",
        ));
    }
    let &Problem { m, n, dtype, .. } = problem;
    let device = Device::new(client);
    let is_simulated = device.kind() == DeviceKind::Simulator;
    let has_tensor_cores = device.sm().is_some() && dtype != DType::F64;
    // Its tensor-core strategies take f32 as TF32 without asking.
    let turns_to_tf32 = dtype == DType::F32
        && client
            .properties()
            .supports_type(cubecl::tf32::elem_type_native());
    let may_use_tensor_cores = tf32 || !turns_to_tf32;
    let strategies = match (is_simulated, may_use_tensor_cores) {
        // The simulator's times rank nothing.
        (true, true) => vec![Strategy::Auto],
        (true, false) => vec![SimpleUnit(Default::default()).into()],
        // NVRTC takes minutes over its unit kernels, which stand no chance against tensor cores.
        (false, true) if has_tensor_cores && m.min(n) > 1 => on_tensor_cores(),
        (false, true) if has_tensor_cores => [for_vectors(), on_tensor_cores()].concat(),
        (false, true) => [on_units(), on_tensor_cores()].concat(),
        (false, false) => on_units(),
    };

    let kernel = |strategy: Strategy| Kernel {
        name: strategy.to_string(),
        contender: contender(client, strategy).tf32(tf32),
    };
    Ok(strategies.into_iter().map(kernel).collect())
}

fn contender(client: &Client, strategy: Strategy) -> Contender<'_> {
    Contender::new(move |buffers: &Buffers| {
        let binding = |DeviceMatrix { handle, geometry }: &DeviceMatrix| {
            let (shape, strides) = (geometry.shape.clone(), geometry.strides.clone());
            let elem = cubecl::ir::ElemType::from(geometry.dtype);
            (
                TensorHandle::new(handle.clone(), shape, strides, elem).binding(),
                elem,
            )
        };
        let [(a, lhs), (b, rhs), (c, out)] = [&buffers.a, &buffers.b, &buffers.out].map(binding);
        let (a, b) = (InputBinding::new(a, lhs), InputBinding::new(b, rhs));
        let mut elems = MatmulElems::from_globals(&MatmulGlobalElems { lhs, rhs, out });
        cubek_matmul::launch::launch_ref(&strategy, client, a, b, c, &mut elems)
            .map_err(Failure::declined)
    })
}

/// Lists strategies under one set of arguments.
macro_rules! each {
    ($arguments:expr; $($strategy:ident),+) => {
        vec![$(Strategy::from($strategy($arguments))),+]
    };
}

fn for_vectors() -> Vec<Strategy> {
    each![Default::default(); SimpleVecMat, DoubleVecMat, GemvUnitPerpendicular, Gemm]
}

fn on_units() -> Vec<Strategy> {
    let mut all = for_vectors();
    for tile_size in [MaxTileSize, MinTileSize] {
        all.push(SimpleUnit(Inferred(SimpleUnitSelectionArgs { tile_size })).into());
        all.push(DoubleUnit(Inferred(DoubleUnitSelectionArgs { tile_size })).into());
    }
    all.extend([
        Naive.into(),
        tiled::Strategy::CpuGemm(Default::default()).into(),
    ]);
    all
}

/// Every strategy as it comes, and the main ones under their other settings too.
fn on_tensor_cores() -> Vec<Strategy> {
    let defaults = each![Default::default();
        SimpleCyclicCmma, SimpleCyclicMma, SimpleStridedCmma, SimpleStridedMma, SimpleTilewiseCmma,
        SimpleTilewiseMma, SimpleAsyncStridedCmma, SimpleAsyncStridedMma, SimpleAsyncCyclicCmma,
        SimpleAsyncCyclicMma, SimpleTmaCmma, SimpleTmaMma, DoubleCyclicCmma, DoubleCyclicMma,
        DoubleTilewiseCmma, DoubleTilewiseMma, DoubleHybridCmma, DoubleHybridMma,
        DoubleAsyncCyclicCmma, DoubleAsyncCyclicMma, DoubleAsyncStridedCmma, DoubleAsyncStridedMma,
        DoubleTmaCmma, DoubleTmaMma, SpecializedCyclicCmma, SpecializedCyclicMma,
        SpecializedStridedCmma, SpecializedStridedMma, SpecializedTmaCmma, SpecializedTmaMma,
        OrderedDoubleCmma, OrderedDoubleMma
    ];
    let multi_rows = each![Inferred(SimpleArgs { multi_rows: true, ..Default::default() });
        SimpleCyclicCmma, SimpleCyclicMma, SimpleTmaCmma, SimpleTmaMma
    ];
    let specialized = each![Inferred(DoubleBufferingArgs { specialized: true, ..Default::default() });
        DoubleCyclicCmma, DoubleCyclicMma
    ];
    let two_rows = each![
        Inferred(OrderedSelectionArgs {
            partition_k: Some(2),
            row_count: Some(8),
            rows_per_plane: Some(2),
            ..Default::default()
        });
        OrderedDoubleCmma, OrderedDoubleMma
    ];
    let tiled = [
        CmmaStrategy::default(),
        CmmaStrategy::tma(),
        CmmaStrategy::async_copy(),
    ]
    .map(|delivery| tiled::Strategy::Cmma(Inferred(delivery)).into());
    [defaults, multi_rows, specialized, two_rows, tiled.into()].concat()
}
