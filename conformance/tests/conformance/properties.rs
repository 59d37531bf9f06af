//! Seeded random problems under random valid plans.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use tilefeed::{DType, Device, Engine, Flow, Geometry, Pins, Scaling, Swizzle};
use tilefeed_conformance::{Case, Data};
use tilefeed_sim::Model;

use crate::{assert_passes, registry, strategies};

prop_compose! {
    fn problems()(
        shape in [1..150usize, 1..150usize, 1..200usize],
        dtype in select(vec![DType::F16, DType::BF16, DType::F32, DType::F16, DType::BF16, DType::F32, DType::F64]),
        layout in select(vec!["rr", "rc", "cr", "cc"]),
        alignment in select(vec![2usize, 4, 8, 16, 16, 16, 64]),
        offsets in [0..3usize, 0..3usize, 0..3usize],
        batches in prop::collection::vec(select(vec![(2, 2), (1, 2), (3, 1)]), 0..3),
        (wide_output, bias, tf32, exact) in any::<(bool, bool, bool, bool)>(),
        seed in 0..1000u64,
    ) -> Case {
        let step = (alignment / dtype.size() as usize).max(1);
        let mut case = Case::new("random", shape, dtype, layout).padded(alignment).with(|it| {
            [it.a.offset, it.b.offset, it.out.offset] = offsets.map(|offset| offset * step);
            it.out.dtype = if wide_output { dtype.accumulator() } else { dtype };
            it.bias = bias.then(|| Geometry::row_major(&[shape[1]], dtype));
        });
        for (a, b) in batches {
            case = case.batched(a, b);
        }
        case.allow_tf32 = tf32;
        case.holding(if exact { Data::Integers(seed) } else { Data::Uniform(seed) })
    }
}

prop_compose! {
    fn eight_bit_problems()(
        shape in [1..150usize, 1..300usize, 1..400usize],
        [a, b] in select(vec![[DType::E4M3; 2], [DType::E4M3, DType::E5M2], [DType::I8; 2], [DType::I8; 2], [DType::E5M2, DType::I8]]),
        out in select(vec![DType::F32, DType::BF16, DType::F16, DType::E4M3, DType::E5M2]),
        scaling in select(vec![Scaling::Tensor, Scaling::Row, Scaling::Block, Scaling::Block]),
        layout in select(vec!["rc", "rc", "rc", "rr", "cr", "cc"]),
        alignment in select(vec![1usize, 4, 16, 16, 16]),
        offsets in [0..3usize, 0..3usize, 0..3usize],
        batches in prop::option::of(select(vec![(2, 2), (1, 2), (3, 1)])),
        exact in any::<bool>(),
        seed in 0..1000u64,
    ) -> Case {
        let case = Case::new("random", shape, a, layout).scaled(scaling).with(|it| {
            (it.b.dtype, it.out.dtype) = (b, out);
            [it.a.offset, it.b.offset, it.out.offset] = offsets.map(|offset| offset * alignment);
        });
        let case = batches.into_iter().fold(case.padded(alignment), |case, (a, b)| case.batched(a, b));
        case.holding(if exact { Data::Integers(seed) } else { Data::Uniform(seed) })
    }
}

prop_compose! {
    /// Choices that the registry leaves at their defaults, and a preferred engine and pair.
    fn wishes()(
        engine in select(vec![Engine::Unit, Engine::Mma, Engine::Wgmma, Engine::Wgmma]),
        pair in [select(strategies()), select(strategies())],
        flow in select(vec![[Flow::LoadOnly; 2], [Flow::LoadOnly, Flow::Main], [Flow::Main, Flow::LoadOnly]]),
        swizzle in select(Swizzle::ALL.to_vec()),
        (rebuild_jobs, swap) in any::<(bool, bool)>(),
    ) -> Pins {
        Pins {
            engine: Some(engine),
            strategy: Some(pair.into()),
            flow: Some(flow),
            swizzle: Some(swizzle),
            rebuild_jobs: Some(rebuild_jobs),
            swap: Some(swap),
            ..Pins::default()
        }
    }
}

/// Runs the case under one of its valid plans, giving up the pair and then the engine until there is one.
fn run_some_plan(model: Model, case: Case, wishes: Pins, pick: Index) {
    let device = Device::new(&model.client());
    let problem = case.matmul.problem().unwrap();
    let fallbacks = [
        wishes,
        Pins {
            strategy: None,
            ..wishes
        },
        Pins {
            strategy: None,
            engine: None,
            ..wishes
        },
    ];
    let valid = fallbacks.into_iter().map(|pins| {
        let candidates = Case {
            pins,
            ..case.clone()
        }
        .registry(&registry())
        .candidates(&device, &problem);
        candidates
            .into_iter()
            .filter(|candidate| candidate.cost.is_ok())
            .map(|candidate| candidate.plan)
            .collect::<Vec<_>>()
    });
    let plan = *pick.get(
        &valid
            .into_iter()
            .find(|plans| !plans.is_empty())
            .expect("every problem has a plan"),
    );
    let pins = Pins {
        strategy: Some(plan.strategy),
        role: Some(plan.role),
        engine: Some(plan.engine),
        tile: Some(plan.tile),
        stages: Some(plan.stages),
        split_k: Some(plan.split_k),
        cluster: Some(plan.cluster),
        bulk_store: Some(plan.bulk_store),
        ..wishes
    };
    assert_eq!(assert_passes(model, &Case { pins, ..case }), plan);
}

fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(90),
        max_shrink_iters: 32,
        failure_persistence: None,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(config(96))]

    #[test]
    fn any_valid_plan_is_right_on_an_h100(case in problems(), wishes in wishes(), pick in any::<Index>()) {
        run_some_plan(Model::H100, case, wishes, pick);
    }

    #[test]
    fn any_valid_8_bit_plan_is_right_on_any_device(
        model in select(vec![Model::H100, Model::H100, Model::H100, Model::Rtx4090, Model::A100, Model::WebGpu]),
        case in eight_bit_problems(),
        wishes in wishes(),
        pick in any::<Index>(),
    ) {
        run_some_plan(model, case, wishes, pick);
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn any_valid_plan_is_right_on_an_a100(case in problems(), wishes in wishes(), pick in any::<Index>()) {
        run_some_plan(Model::A100, case, wishes, pick);
    }

    #[test]
    fn any_valid_plan_is_right_on_webgpu(
        case in problems().prop_filter("WebGPU's types", |case| case.matmul.a.dtype != DType::F64),
        wishes in wishes(),
        pick in any::<Index>(),
    ) {
        run_some_plan(Model::WebGpu, case, wishes, pick);
    }
}
