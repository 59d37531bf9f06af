//! cubek-matmul, the matmul that Burn uses, at its best.

use std::time::Duration;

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
use tilefeed::measure::{Buffers, Contender, Failure, Method, Workload};
use tilefeed::{DType, Device, Problem};

use crate::{Entrant, Peer};

/// Enough samples that one bad one does not put a slower strategy first.
const SIFTING: Method = Method {
    warm_up: Duration::ZERO,
    samples: 9,
    least_samples: 3,
    budget: Duration::from_secs(2),
};

/// How many strategies get those samples. Verifying a large product takes far longer than running it.
const FINALISTS: usize = 6;

/// The fastest strategy that gives the right result. It is timed anew beside the other entrants, so
/// that a lucky sample here does not count.
pub(crate) fn fastest<'a>(
    client: &'a Client,
    workload: &mut Workload,
    tf32: bool,
    is_simulated: bool,
) -> Entrant<'a> {
    let &Problem { m, n, dtype, .. } = workload.problem();
    let has_tensor_cores = Device::new(client).sm().is_some() && dtype != DType::F64;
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

    let enter = |strategy: &Strategy| contender(client, strategy.clone()).tf32(tf32);
    let best = match &strategies[..] {
        [only] => Ok(only),
        all => {
            let finalists = finalists(workload, all, enter);
            let mut contenders: Vec<_> = finalists.iter().copied().map(enter).collect();
            let outcomes = workload.measure(&mut contenders, &SIFTING, |_| ());
            let timed = finalists
                .into_iter()
                .zip(outcomes)
                .filter_map(|(strategy, outcome)| Some((strategy, outcome.ok()?.median())));
            let best = timed.min_by_key(|&(_, median)| median);
            best.map(|(strategy, _)| strategy)
                .ok_or_else(|| Failure::declined("none of its strategies gives the product"))
        }
    };
    Entrant {
        name: Peer::Cubek.to_string(),
        peer: true,
        plan: None,
        variant: best.as_ref().ok().map(ToString::to_string),
        contender: best.map(enter),
    }
}

/// The right ones that were fastest in one unverified launch.
fn finalists<'s, 'c>(
    workload: &mut Workload,
    strategies: &'s [Strategy],
    enter: impl Fn(&Strategy) -> Contender<'c>,
) -> Vec<&'s Strategy> {
    let mut timed: Vec<_> = strategies
        .iter()
        .filter_map(|strategy| Some((workload.time(&mut enter(strategy), 1).ok()?, strategy)))
        .collect();
    timed.sort_by_key(|&(time, _)| time);
    timed
        .into_iter()
        .map(|(_, strategy)| strategy)
        .filter(|strategy| workload.verify(&mut enter(strategy)).is_ok())
        .take(FINALISTS)
        .collect()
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
