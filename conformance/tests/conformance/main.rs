//! The built-in strategies, and the pipeline under them, against the suite and beyond it.
//!
//! Everything runs in the simulator, but for the tests in `vulkan`.

mod acceptance;
mod conversions;
mod folding;
mod held_output;
mod properties;
mod refusals;
mod register_tiles;
mod schedule;
mod suite;
mod swap;
mod terms;
mod threads;
mod traffic;
mod vulkan;
mod wide_stores;

use tilefeed::{Device, Plan, Registry};
use tilefeed_conformance::{Case, Outcome};
use tilefeed_sim::Model;

fn registry() -> Registry {
    Registry::new().unwrap()
}

fn strategies() -> Vec<&'static str> {
    registry()
        .plugins()
        .strategies()
        .iter()
        .map(|strategy| strategy.name())
        .collect()
}

/// The plan that a case would run under, or why there is none.
fn choose(model: Model, case: &Case) -> Result<Plan, String> {
    let device = Device::new(&model.client());
    let plan = case
        .registry(&registry())
        .choose(&device, &case.matmul.problem().unwrap());
    plan.map_err(|error| error.to_string())
}

#[track_caller]
fn assert_passes(model: Model, case: &Case) -> Plan {
    match case.run(&model.client(), &registry()) {
        Outcome::Passed(plan) => plan,
        Outcome::Declined(why) | Outcome::Failed(why) => panic!("{} on {model}: {why}", case.name),
    }
}
