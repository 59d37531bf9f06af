//! Strategies whose host code panics, or gives hints that cannot be true.

use tilefeed::{DType, Registry};
use tilefeed_conformance::{Case, Outcome};
use tilefeed_core::Side;
use tilefeed_core::prelude::*;
use tilefeed_sim::Model;

use crate::{FaultyJob, FaultySourceLaunch, NONE, check};

const NAMES: [&str; 8] = [
    "bind-panics",
    "check-panics",
    "cost-panics",
    "nan-cost",
    "infinite-cost",
    "negative-cost",
    "no-tasks",
    "endless-tasks",
];

#[derive(Default)]
struct Hook<const FAULT: usize>;

register_strategy!(Hook<0>);
register_strategy!(Hook<1>);
register_strategy!(Hook<2>);
register_strategy!(Hook<3>);
register_strategy!(Hook<4>);
register_strategy!(Hook<5>);
register_strategy!(Hook<6>);
register_strategy!(Hook<7>);

impl<const FAULT: usize> PartialLoadingStrategy for Hook<FAULT> {
    const NAME: &'static str = NAMES[FAULT];
    const SIGNAL: Signal = Signal::Stores;
    type Job = FaultyJob;

    fn check(&self, _: &Device, _: &Operand, _: &Load) -> Result<(), Decline> {
        assert!(Self::NAME != "check-panics", "on purpose");
        Ok(())
    }

    fn tasks(&self, load: &Load) -> Tasks {
        match Self::NAME {
            "no-tasks" => Tasks::Shared(0),
            "endless-tasks" => Tasks::Leader(u32::MAX),
            _ => Tasks::Shared(load.stage.vectors()),
        }
    }

    fn cost(&self, load: &Load) -> f32 {
        match Self::NAME {
            // Other tiles can still serve.
            "cost-panics" if load.stage.rows == 128 => panic!("on purpose"),
            "nan-cost" => f32::NAN,
            "infinite-cost" => f32::INFINITY,
            "negative-cost" => -1.0,
            _ => load.read_cost(),
        }
    }

    fn bind(&self, binding: Binding<'_>) -> FaultySourceLaunch {
        let panics = Self::NAME == "bind-panics" && binding.load.side == Side::B;
        assert!(!panics, "on purpose");
        FaultySourceLaunch::new(binding.tensor(), NONE)
    }
}

fn run(strategy: &'static str) -> Outcome {
    let case = Case::new("", [24, 40, 56], DType::F32, "rr");
    let case = case.pin(|pins| pins.strategy = Some(strategy.into()));
    case.run(&Model::H100.client(), &Registry::new().unwrap())
}

#[test]
fn a_panic_fails_each_of_its_cases_and_leaves_the_next_launch_alone() {
    for strategy in &NAMES[..3] {
        let report = check(strategy);
        let panics = (report.failures()).filter(|(_, how)| how.contains("panicked: on purpose"));
        assert_eq!(panics.count(), 4, "{strategy}: {report}");
        let next = run("sync_strided");
        assert!(matches!(next, Outcome::Passed(_)), "{strategy}: {next:?}");
    }
}

#[test]
fn a_hint_that_cannot_be_true_is_declined_with_the_figure() {
    let reasons = [
        "a cost of NaN",
        "a cost of inf",
        "a cost of -1",
        "0 tasks",
        "4294967295 tasks",
    ];
    for (strategy, reason) in NAMES[3..].iter().zip(reasons) {
        let (outcome, reason) = (run(strategy), format!("{strategy} gives A {reason}"));
        assert!(
            matches!(&outcome, Outcome::Declined(why) if why.contains(&reason)),
            "{outcome:?}"
        );
    }
}

#[test]
fn selection_passes_over_such_strategies() {
    let problem = Case::new("", [512; 3], DType::F16, "rc").matmul.problem();
    let device = Device::new(&Model::H100.client());
    let plan = Registry::new().unwrap().choose(&device, &problem.unwrap());
    assert_eq!(plan.unwrap().strategy, "tma_partial".into());
}
