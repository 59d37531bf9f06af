//! A wrong result in tuning bars a strategy: which one, where, and until when.

use std::fs;

use tilefeed::tuning::{Effort, TuneError};
use tilefeed::{Decline, Pins, Registry, StrategyPair, named};
use tilefeed_sim::Model;

use crate::support::{assert_says, dense, device, multiply, problem, registry};
use crate::tuning::{LEAST, SMALL, allowing, scratch, timed, try_tune, tune, tuned};
use crate::tuning_file::load;

const WRONG: &str = r#"failure = "3 of 1024 elements are wrong; [0, 0] is 1, not 2""#;
const PANIC: &str = r#"failure = "panicked: no""#;
const RIGHT: &str = "nanoseconds = 1000";

fn pinned(registry: Registry, strategies: &str) -> Registry {
    registry.pinned(Pins {
        strategy: Some(named::strategies(strategies).unwrap()),
        ..Pins::default()
    })
}

/// What is barred, as seen from a problem that nothing was tuned on.
fn barred(registry: &Registry, model: Model) -> Vec<String> {
    let candidates = registry.candidates(&device(model), &problem("512x512x512 f32 rr"));
    let bar = |cost| match cost {
        Err(Decline::Barred { strategy }) => Some(StrategyPair::to_string(&strategy)),
        _ => None,
    };
    let mut barred: Vec<_> = candidates
        .into_iter()
        .filter_map(|each| bar(each.cost))
        .collect();
    barred.sort();
    barred.dedup();
    barred
}

/// A file of version 1, from each plan's strategies, its stages and how it did.
fn version_1(plans: &[(&str, u32, &str)]) -> String {
    let line = |(strategy, stages, outcome): &(_, _, _)| {
        format!(
            "{{ strategy = '{strategy}', versions = [1, 1], engine = 'mma', role = 'main_flow_only', \
             tile = [32, 32, 32], stages = {stages}, {outcome} }},\n"
        )
    };
    format!(
        "tilefeed_tuning = 1\n[[problem]]\nshape = '32x32x32'\nclass = {{ device = 'simulated H100', \
         target = 'sim_sm90', dtypes = ['f16', 'f16', 'f16'], layout = 'rc', alignment = [16, 16] }}\n\
         plans = [\n{}]\n[end]\n",
        plans.iter().map(line).collect::<String>()
    )
}

#[test]
fn a_strategy_that_was_wrong_once_is_never_chosen_on_that_device() {
    let (file, client, h100) = (scratch(), Model::H100.client(), device(Model::H100));
    let result = tune(
        &allowing(&["faulty", "sync_strided"]),
        &dense(SMALL),
        &file.path,
    );
    assert_eq!(result.bars.len(), 1, "{:?}", result.outcomes.last());
    let preferring = registry("strategy.faulty.enabled = true\n[[rule]]\nprefer = 'faulty'");
    let preferring = tuned(preferring, &file.path);
    for words in [SMALL, "40x32x32 f16 rc", "64x64x64 f32 rr"] {
        let plan = multiply(&client, &preferring, &dense(words));
        assert!(!plan.strategy.0.contains(&"faulty"), "{plan}");
        assert_says(
            preferring.explain(&h100, &problem(words)),
            &[
                "faulty, at version 1, is barred",
                "32x32x32 f16 rc",
                "--again",
            ],
        );
        for pin in ["faulty", "sync_strided+faulty"] {
            let error = pinned(preferring.clone(), pin).choose(&h100, &problem(words));
            assert_says(error.unwrap_err(), &["faulty is barred"]);
        }
    }
    assert_eq!(barred(&preferring, Model::H100), ["faulty"]);
    assert_eq!(barred(&preferring, Model::A100), [""; 0]);
}

#[test]
fn tuning_a_pinned_pair_finds_out_which_of_the_two_is_wrong() {
    for pair in ["faulty+sync_strided", "sync_strided+faulty"] {
        let (file, registry) = (scratch(), allowing(&["faulty", "sync_strided"]));
        tune(&pinned(registry.clone(), pair), &dense(SMALL), &file.path);
        assert_eq!(
            barred(&tuned(registry, &file.path), Model::H100),
            ["faulty"]
        );
    }
}

#[test]
fn a_file_of_version_1_bars_what_its_results_point_to() {
    let [a, b, pair] = ["spare", "sync_strided", "spare+sync_strided"];
    let unwritten = "failure = '7 elements are NaN or were not written'";
    let race = "failure = 'the simulator found a fault: race on shared memory: in cube 0'";
    let refusal = "failure = 'the simulator found a fault: unknown instruction: frob'";
    for (plans, expected) in [
        (&[(a, 2, WRONG), (pair, 2, WRONG)][..], &[a][..]),
        (&[(a, 2, unwritten), (a, 3, RIGHT)], &[a]),
        (&[(a, 2, race), (b, 2, refusal)], &[a]),
        (&[(pair, 2, WRONG), (b, 3, RIGHT)], &[a]),
        (&[(pair, 2, WRONG), (a, 2, RIGHT), (b, 3, RIGHT)], &[b]),
        (&[(pair, 2, WRONG), (a, 2, RIGHT), (b, 2, RIGHT)], &[pair]),
        (&[(pair, 2, WRONG)], &[a, b]),
        (&[(a, 2, PANIC), (b, 2, "failure = 'out of memory'")], &[]),
        // The panic may have spoiled the next launch.
        (&[(a, 2, PANIC), (b, 2, WRONG), (b, 3, RIGHT)], &[]),
        (&[(a, 2, PANIC), (a, 3, WRONG), (b, 3, RIGHT)], &[a]),
        // That a strategy is no longer linked does not shift its blame.
        (&[("gone", 2, WRONG), ("gone+sync_strided", 2, WRONG)], &[]),
    ] {
        let registry = Registry::new()
            .unwrap()
            .tuned(load(&version_1(plans)).unwrap());
        assert_eq!(barred(&registry, Model::H100), expected, "{plans:?}");
    }
}

#[test]
fn a_plan_that_only_failed_is_passed_over_and_tried_again() {
    let (file, registry) = (scratch(), allowing(&["spare"]));
    fs::write(&file.path, version_1(&[("spare", 2, PANIC)])).unwrap();
    let choose =
        || tuned(registry.clone(), &file.path).choose(&device(Model::H100), &problem(SMALL));
    assert_says(choose().unwrap_err(), &["failed its verification"]);
    let again = timed(&tune(&registry, &dense(SMALL), &file.path));
    assert_eq!(again, [choose().unwrap()]);
}

#[test]
fn only_a_new_version_or_a_right_result_on_request_lifts_a_bar() {
    let (file, registry) = (scratch(), allowing(&["spare", "sync_strided"]));
    let barred = || barred(&tuned(registry.clone(), &file.path), Model::H100);
    let text = version_1(&[("spare", 2, WRONG), ("sync_strided+spare", 3, WRONG)]);
    fs::write(&file.path, text.replace("[1, 1]", "[0, 0]")).unwrap();
    assert_eq!(barred(), [""; 0]);

    fs::write(&file.path, &text).unwrap();
    let plain = tune(&registry, &dense(SMALL), &file.path);
    assert!(
        timed(&plain)
            .iter()
            .all(|plan| plan.strategy == "sync_strided".into())
    );
    assert!(plain.outcomes.last().unwrap().time.is_err());
    assert_eq!(barred(), ["spare"]);
    let only_spare = pinned(registry.clone(), "spare");
    let refusal = try_tune(&only_spare, &dense(SMALL), &file.path);
    assert!(matches!(refusal, Err(TuneError::NoPlan(_))), "{refusal:?}");

    // A bar outlasts the kernels that it was found with.
    let text = fs::read_to_string(&file.path).unwrap();
    for text in [text.replace("core = 1", "core = 0"), text] {
        fs::write(&file.path, text).unwrap();
        assert_eq!(barred(), ["spare"]);
        let effort = Effort {
            again: true,
            ..LEAST
        };
        let again = only_spare.tune(
            &Model::H100.client(),
            &dense(SMALL),
            &file.path,
            &effort,
            |_| (),
        );
        assert_eq!(again.unwrap().bars, [""; 0]);
        assert_eq!(barred(), [""; 0]);
    }
}
