//! Tuning on the simulator. Its times mean nothing, so no test depends on which plan is fastest.

use std::fs;
use std::path::{Path, PathBuf};

use tilefeed::host::{DeviceMatrix, HostMatrix};
use tilefeed::measure::{Method, Progress};
use tilefeed::tuning::{Effort, TuneError, Tuned, Tuning};
use tilefeed::{DType, Device, Geometry, Matmul, Matrix, Pins, Plan, Registry, Source};
use tilefeed_sim::Model;

use crate::support::{assert_says, dense, multiply, odd_pitch, registry};

/// One plan for each pair of strategies, timed once.
pub const LEAST: Effort = Effort {
    best: 1,
    per_pair: 1,
    again: false,
    method: Method {
        samples: 1,
        ..Method::QUICK
    },
};
pub const SMALL: &str = "32x32x32 f16 rc";

pub struct Scratch {
    pub path: PathBuf,
    _folder: tempfile::TempDir,
}

pub fn scratch() -> Scratch {
    let folder = tempfile::tempdir().unwrap();
    Scratch {
        path: folder.path().join("times.toml"),
        _folder: folder,
    }
}

/// Just these strategies, in the kernel that is quickest to simulate.
pub fn allowing(strategies: &[&str]) -> Registry {
    registry(&format!(
        "select.allow = {strategies:?}
        strategy = {{ spare.enabled = true, faulty.enabled = true }}
        [[rule]]
        engine = 'mma'
        role = 'main_flow_only'
        tile = [32, 32, 32]
        stages = 2"
    ))
}

pub fn try_tune(
    registry: &Registry,
    matmul: &Matmul<Geometry>,
    path: &Path,
) -> Result<Tuned, TuneError> {
    registry.tune(&Model::H100.client(), matmul, path, &LEAST, |_| ())
}

pub fn tune(registry: &Registry, matmul: &Matmul<Geometry>, path: &Path) -> Tuned {
    try_tune(registry, matmul, path).unwrap()
}

pub fn timed(tuned: &Tuned) -> Vec<Plan> {
    let new = tuned.outcomes.iter().filter(|outcome| outcome.is_new);
    new.map(|outcome| outcome.plan).collect()
}

pub fn tuned(registry: Registry, path: &Path) -> Registry {
    registry.tuned(Tuning::load(path).unwrap())
}

#[test]
fn a_tuned_winner_is_checked_again_on_the_next_problem() {
    let (file, client) = (scratch(), Model::H100.client());
    let h100 = Device::new(&client);
    let winning = |bulk_store| {
        let rule = "strategy = 'tma_partial'\nengine = 'wgmma'\nrole = 'load_only_first'";
        registry(&format!(
            "[[rule]]\n{rule}\ntile = [64, 64, 64]\nbulk_store = {bulk_store}"
        ))
    };
    let (eight, seven) = (dense("512x8x128 f16 rc"), dense("512x7x128 f16 rc"));
    let winner = timed(&tune(&winning(true), &eight, &file.path))[0];
    // Make it the winner whatever the simulator's clock said.
    let text = fs::read_to_string(&file.path).unwrap();
    let time = text
        .split("nanoseconds = ")
        .nth(1)
        .unwrap()
        .split(',')
        .next()
        .unwrap();
    fs::write(
        &file.path,
        text.replace(&format!("nanoseconds = {time}"), "nanoseconds = 1"),
    )
    .unwrap();
    tune(&winning(false), &eight, &file.path);
    let dense_winner = timed(&tune(&winning(true), &dense("64x64x64 f16 rc"), &file.path))[0];

    let registry = tuned(Registry::new().unwrap(), &file.path);
    let source =
        |matmul: &Matmul<Geometry>| registry.explain(&h100, &matmul.problem().unwrap()).source;
    assert_eq!(multiply(&client, &registry, &eight), winner);
    // Rows of 14 bytes rule out the winner's bulk store.
    assert!(!multiply(&client, &registry, &seven).bulk_store);
    assert_eq!(source(&eight), Source::Tuned);

    assert_eq!(
        multiply(&client, &registry, &dense("64x64x64 f16 rc")),
        dense_winner
    );
    assert_eq!(
        multiply(&client, &registry, &odd_pitch()).strategy.0[0],
        "sync_strided"
    );
    assert_eq!(source(&odd_pitch()), Source::Model);
}

#[test]
fn tuning_for_a_view_leaves_the_callers_buffers_alone() {
    let (file, client) = (scratch(), Model::H100.client());
    let view = Geometry {
        offset: 3,
        ..Geometry::strided(&[32, 32], &[77, 2], DType::F16)
    };
    let host = [1, 2, 3].map(|seed| HostMatrix::integers(view.clone(), seed));
    let buffers = host.each_ref().map(|tensor| tensor.upload(&client));
    let before = buffers
        .each_ref()
        .map(|buffer| buffer.download(&client).unwrap());
    let [a, b, out] = buffers.each_ref().map(DeviceMatrix::matrix);
    let matmul = Matmul::new(a, b, out.clone()).beta(1.0, out);

    let registry = allowing(&["sync_strided"]);
    let outcomes = tune(&registry, &matmul.map(Matrix::geometry), &file.path).outcomes;
    assert!(outcomes[0].time.is_ok(), "{outcomes:?}");
    assert_eq!(
        buffers.map(|buffer| buffer.download(&client).unwrap()),
        before
    );

    let checked = matmul.check(&client).unwrap();
    let best = &tuned(registry, &file.path).candidates(&Device::new(&client), checked.problem())[0];
    assert_eq!(best.tuned, outcomes[0].time.clone().ok());
}

#[test]
fn one_more_plugin_costs_only_its_own_timings_and_one_fewer_none() {
    let (file, matmul) = (scratch(), dense(SMALL));
    let three = ["async_barrier", "sync_strided", "tma_partial"];
    assert_eq!(
        timed(&tune(&allowing(&three), &matmul, &file.path)).len(),
        9
    );
    let saved = fs::read(&file.path).unwrap();
    assert_eq!(timed(&tune(&allowing(&three), &matmul, &file.path)), []);
    assert_eq!(fs::read(&file.path).unwrap(), saved);

    let four = allowing(&[&three[..], &["spare"]].concat());
    let all = tune(&four, &matmul, &file.path);
    assert_eq!((timed(&all).len(), all.outcomes.len()), (7, 16));
    assert!(
        timed(&all)
            .iter()
            .all(|plan| plan.strategy.0.contains(&"spare"))
    );

    let (h100, problem) = (
        Device::new(&Model::H100.client()),
        matmul.problem().unwrap(),
    );
    let winner = all.outcomes[0].plan;
    assert_eq!(
        tuned(four.clone(), &file.path)
            .choose(&h100, &problem)
            .unwrap(),
        winner
    );
    // To this program, a strategy that it does not link is just a name that it does not know.
    let gone = winner.strategy.0[0];
    let text = fs::read_to_string(&file.path).unwrap();
    fs::write(&file.path, text.replace(gone, "gone")).unwrap();
    let runner_up = all
        .outcomes
        .iter()
        .find(|each| !each.plan.strategy.0.contains(&gone));
    let explanation = tuned(four, &file.path).explain(&h100, &problem);
    assert_eq!(explanation.plan, Some(runner_up.unwrap().plan));
    assert_says(explanation, &["gone is not linked"]);
}

#[test]
fn a_new_version_of_a_plugin_is_timed_again_and_the_others_are_not() {
    let (file, matmul) = (scratch(), dense(SMALL));
    let registry = allowing(&["async_barrier", "sync_strided"]);
    tune(&registry, &matmul, &file.path);
    let text = fs::read_to_string(&file.path).unwrap();
    let versions = |of| format!("strategy = \"sync_strided\", versions = [{of}, {of}]");
    fs::write(&file.path, text.replace(&versions(1), &versions(0))).unwrap();

    let h100 = Device::new(&Model::H100.client());
    let explanation =
        tuned(registry.clone(), &file.path).explain(&h100, &matmul.problem().unwrap());
    let with_times = explanation
        .candidates
        .iter()
        .filter(|each| each.tuned.is_some());
    assert_eq!(with_times.count(), 3);
    assert_says(
        explanation,
        &["sync_strided was timed at version 0 and is now at 1"],
    );

    let again = timed(&tune(&registry, &matmul, &file.path));
    assert_eq!(
        Vec::from_iter(again.iter().map(|plan| plan.strategy)),
        ["sync_strided".into()]
    );
    assert!(
        !fs::read_to_string(&file.path)
            .unwrap()
            .contains(&versions(0))
    );
}

#[test]
fn a_plan_that_is_wrong_cannot_win_however_the_model_likes_it() {
    let (file, matmul, client) = (scratch(), dense(SMALL), Model::H100.client());
    let registry = allowing(&["faulty", "sync_strided"]);
    let result = tune(&registry, &matmul, &file.path);
    assert_eq!(result.untuned.strategy, "faulty".into());
    for outcome in result.outcomes {
        let is_wrong = outcome.time.is_err();
        assert_eq!(
            is_wrong,
            outcome.plan.strategy.0.contains(&"faulty"),
            "{outcome:?}"
        );
    }
    let registry = tuned(registry, &file.path);
    assert_eq!(
        multiply(&client, &registry, &matmul).strategy,
        "sync_strided".into()
    );
    let pinned = registry.pinned(Pins::from(result.untuned));
    let error = pinned.choose(&Device::new(&client), &matmul.problem().unwrap());
    assert_says(error.unwrap_err(), &["failed its verification"]);
}

#[test]
fn runs_that_overlap_keep_each_others_entries() {
    let (file, registry) = (scratch(), allowing(&["sync_strided"]));
    let ms = [32, 64, 96, 128];
    let matmul = |m| dense(&format!("{m}x32x32 f16 rc"));
    // Every run has read the file before any writes it.
    let all_have_read = std::sync::Barrier::new(ms.len());
    let run = |m| {
        let client = Model::H100.client();
        let result = registry.tune(&client, &matmul(m), &file.path, &LEAST, |step| {
            if step.progress == Progress::Verifying(0) {
                all_have_read.wait();
            }
        });
        assert_eq!(timed(&result.unwrap()).len(), 1);
    };
    std::thread::scope(|scope| {
        ms.into_iter()
            .for_each(|m| drop(scope.spawn(move || run(m))))
    });
    for m in ms {
        assert_eq!(
            timed(&tune(&registry, &matmul(m), &file.path)),
            [],
            "M = {m}"
        );
    }
}

#[test]
fn again_replaces_the_times_that_there_are() {
    let (file, registry) = (scratch(), allowing(&["sync_strided"]));
    let first = timed(&tune(&registry, &dense(SMALL), &file.path));
    let effort = Effort {
        again: true,
        ..LEAST
    };
    let second = registry.tune(
        &Model::H100.client(),
        &dense(SMALL),
        &file.path,
        &effort,
        |_| (),
    );
    assert_eq!(timed(&second.unwrap()), first);
    assert_eq!(
        fs::read_to_string(&file.path)
            .unwrap()
            .matches("nanoseconds")
            .count(),
        1
    );
}
