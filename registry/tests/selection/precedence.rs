//! When a time overrules the model, and when it may not.

use std::sync::Arc;

use tilefeed::{DType, Device, Geometry, Pins, Plan, Problem, Registry, Source, Tile};
use tilefeed_core::KERNEL_VERSION;
use tilefeed_sim::Model;

use crate::support::{assert_says, dense, device, problem, registry};
use crate::tuning_file::load;

const WORDS: &str = "4096x4096x4096 bf16 rc";
/// Not the model's choice, but near it.
const BULK: &str = "strategy = 'tma_partial', engine = 'wgmma', role = 'load_only_first', \
                    tile = [128, 128, 64], stages = 4, bulk_store = true, versions = [1, 1]";
/// It can run anywhere, and would be timed only to cover its strategy.
const SLOW: &str = "strategy = 'sync_strided', engine = 'unit', role = 'main_flow_only', \
                    tile = [64, 64, 16], stages = 2, versions = [1, 1]";

fn kernels(core: u32, backend: &str) -> String {
    format!("kernels = {{ core = {core}, backend = '{backend}' }}")
}

/// A file whose one entry has these plans, the fastest first.
fn file(target: &str, kernels: &str, plans: &[&str]) -> String {
    let version = if kernels.is_empty() { 1 } else { 2 };
    let line = |(plan, time)| format!("{{ nanoseconds = {time}, {plan} }},\n");
    format!(
        "tilefeed_tuning = {version}\n[[problem]]\nshape = '4096x4096x4096'\nclass = {{ device = \
         'simulated H100', target = '{target}', dtypes = ['bf16', 'bf16', 'bf16'], layout = 'rc', \
         alignment = [16, 16] }}\n{kernels}\nplans = [\n{}]\n[end]\n",
        plans.iter().zip(1000..).map(line).collect::<String>()
    )
}

fn current(plans: &[&str]) -> String {
    file("sim_sm90", &kernels(KERNEL_VERSION, "cuda-cpp"), plans)
}

/// With an output that TMA cannot store.
fn unaligned() -> Problem {
    let mut matmul = dense(WORDS);
    matmul.out = Geometry::strided(&[4096, 4096], &[4097, 1], DType::BF16);
    matmul.problem().unwrap()
}

/// Asserts that the choice is the model's own, and that the slow plan's time is still shown.
#[track_caller]
fn assert_lapses(untuned: Registry, text: &str, device: &Device, problem: &Problem, why: &str) {
    let own = untuned.choose(device, problem).unwrap();
    let registry = untuned.tuned(load(text).unwrap());
    let explanation = registry.explain(device, problem);
    assert_eq!(registry.choose(device, problem).unwrap(), own);
    assert_eq!(
        (explanation.plan, explanation.source),
        (Some(own), Source::Model)
    );
    assert_says(explanation, &["do not decide", why, "1.00µs"]);
}

fn choice(text: &str, device: &Device, problem: &Problem) -> Plan {
    let registry = Registry::new().unwrap().tuned(load(text).unwrap());
    let (plan, explanation) = (
        registry.choose(device, problem).unwrap(),
        registry.explain(device, problem),
    );
    assert_eq!(
        (explanation.plan, explanation.source),
        (Some(plan), Source::Tuned)
    );
    plan
}

#[test]
fn a_slow_time_does_not_take_over_from_a_winner_that_cannot_run() {
    let (h100, text) = (device(Model::H100), current(&[BULK, SLOW]));
    assert_eq!(
        choice(&text, &h100, &problem(WORDS)).tile,
        Tile::new(128, 128, 64)
    );

    assert_lapses(
        Registry::new().unwrap(),
        &text,
        &h100,
        &unaligned(),
        "their winner",
    );
    let denying = registry("select.deny = 'tma_partial'");
    assert_lapses(denying, &text, &h100, &problem(WORDS), "their winner");
    for gone in [
        BULK.replace("tma_partial", "gone"),
        BULK.replace("[1, 1]", "[0, 0]"),
    ] {
        let text = current(&[&gone, SLOW]);
        assert_lapses(
            Registry::new().unwrap(),
            &text,
            &h100,
            &problem(WORDS),
            "their winner",
        );
    }
}

#[test]
fn a_runner_up_that_beat_the_models_own_choice_wins() {
    let h100 = device(Model::H100);
    let own = Registry::new()
        .unwrap()
        .choose(&h100, &unaligned())
        .unwrap();
    let own = format!("{}, versions = [1, 1]", Pins::from(own));
    let plan = choice(&current(&[BULK, SLOW, &own]), &h100, &unaligned());
    assert_eq!(plan.strategy, "sync_strided".into());
}

#[test]
fn times_of_other_kernels_are_listed_and_decide_nothing() {
    let (h100, problem) = (device(Model::H100), problem(WORDS));
    let lapses =
        |text: String, why| assert_lapses(Registry::new().unwrap(), &text, &h100, &problem, why);
    let older = file(
        "sim_sm90",
        &kernels(KERNEL_VERSION - 1, "cuda-cpp"),
        &[SLOW],
    );
    lapses(older.clone(), "of core's kernels");
    lapses(
        file("sim_sm90", &kernels(KERNEL_VERSION, "other"), &[SLOW]),
        "a back end other",
    );
    lapses(
        current(&[SLOW, &BULK.replace("[1, 1]", "[0, 0]")]),
        "a new version",
    );

    // Both are kept, and today's count.
    let today = current(&[BULK]);
    let both = older.replace("[end]\n", &today[today.find("[[").unwrap()..]);
    assert!(choice(&both, &h100, &problem).bulk_store);
}

#[test]
fn a_file_of_version_1_shows_its_back_end_by_its_plans() {
    let mut card = Model::H100.properties();
    card.identity.fingerprint = "ptx_sm90".into();
    let (card, problem) = (Device::from(Arc::new(card)), problem(WORDS));
    assert!(choice(&file("ptx_sm90", "", &[BULK, SLOW]), &card, &problem).bulk_store);
    let under_llvm = file("ptx_sm90", "", &[SLOW]);
    assert_lapses(
        Registry::new().unwrap(),
        &under_llvm,
        &card,
        &problem,
        "a back end other",
    );
}
