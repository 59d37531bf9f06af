//! A registry in a long-lived program: many threads, many shapes.

use std::collections::HashSet;

use tilefeed::{Engine, Pins, Registry};
use tilefeed_sim::Model;

use crate::memory::measured;
use crate::support::{device, odd_pitch, problem};

#[test]
fn a_million_shapes_stay_within_ten_megabytes() {
    let (webgpu, mut problem) = (device(Model::WebGpu), problem("64x64x64 f32 rc"));
    let registry = Registry::new().unwrap();
    // One candidate for each shape, or this would be a test of patience.
    let plan = registry.choose(&webgpu, &problem).unwrap();
    let registry = registry.pinned(plan.into());
    let ((), bytes) = measured(|| {
        for m in 2..1_000_002 {
            (problem.m, problem.a.rows, problem.out.rows) = (m, m, m);
            registry.choose(&webgpu, &problem).unwrap();
        }
    });
    let most = bytes.most;
    assert!((1 << 20..10_000_000).contains(&most), "{most} bytes");
}

#[test]
fn a_ragged_m_needs_few_kernels() {
    let (client, registry) = (Model::H100.client(), Registry::new().unwrap());
    let h100 = tilefeed::Device::new(&client);
    let kernel = |m| {
        let problem = problem(&format!("{m}x4096x4096 bf16 rc"));
        let plan = registry.choose(&h100, &problem).unwrap();
        plan.kernel(&client, registry.plugins(), &problem)
            .unwrap()
            .id()
    };
    let kernels: HashSet<_> = (1..=256).map(kernel).collect();
    assert!(
        kernels.len() <= 8,
        "{} kernels for 256 sizes",
        kernels.len()
    );
    // Neighbours that the same tiles cover are the same kernel.
    assert_eq!(kernel(1001), kernel(1002));
}

#[test]
fn threads_that_share_a_registry_get_what_each_would_alone() {
    let devices = [Model::H100, Model::A100, Model::WebGpu].map(device);
    let problems = [problem("64x64x64 f16 rc"), odd_pitch().problem().unwrap()];
    let choose_all = |registry: &dyn Fn() -> Registry| {
        let pairs = devices
            .iter()
            .flat_map(|d| problems.iter().map(move |p| (d, p)));
        Vec::from_iter(pairs.map(|(device, problem)| registry().choose(device, problem).unwrap()))
    };
    let alone = choose_all(&|| Registry::new().unwrap());
    let shared = Registry::new().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50).for_each(|_| assert_eq!(choose_all(&|| shared.clone()), alone)));
        }
    });
}

#[test]
fn a_sibling_does_not_inherit_choices_made_under_other_settings() {
    let (h100, problem) = (device(Model::H100), problem("512x512x512 f32 rc"));
    let engine = |registry: &Registry| registry.choose(&h100, &problem).unwrap().engine;
    let exact = Registry::new().unwrap();
    assert_eq!(engine(&exact), Engine::Unit);
    let fast = exact.clone().allow_tf32(true);
    assert_eq!(engine(&fast), Engine::Wgmma);
    let mma = Pins {
        engine: Some(Engine::Mma),
        ..Pins::default()
    };
    assert_eq!(engine(&fast.pinned(mma)), Engine::Mma);
    assert_eq!(engine(&exact), Engine::Unit);
}
