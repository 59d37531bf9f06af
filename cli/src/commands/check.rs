//! `tilefeed check`.

use std::path::PathBuf;

use serde::Serialize;
use tilefeed::{Config, Plan, Registry, named};
use tilefeed_conformance::{Outcome, Report};
use tilefeed_sim::Model;

use crate::args::DeviceArgs;
use crate::output::{self, outln};
use crate::target::{DeviceName, Target};
use crate::{Error, progress};

/// Run the conformance suite on loading strategies
///
/// It runs on the simulated H100, which also checks for races, unless --device names another. A
/// strategy may decline any case, but one that declines them all does not pass.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tilefeed check --strategy tma_partial
  tilefeed check --strategy sync_strided --device wgpu --case ragged/padded/rc")]
pub struct Args {
    /// The strategy to check [default: every one that the device can run]
    #[arg(long, value_name = "NAME", value_parser = named::strategy)]
    strategy: Option<&'static str>,
    /// Run only the case of this name
    #[arg(long, value_name = "NAME")]
    case: Option<String>,
    /// A config file, for the strategies' options; its rules apply too. No other is read
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print one JSON document, with every case
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    target: &'a Target,
    strategies: Vec<Checked<'a>>,
}

#[derive(Serialize)]
struct Checked<'a> {
    name: &'a str,
    passed: usize,
    declined: usize,
    failed: usize,
    cases: Vec<CaseResult<'a>>,
}

#[derive(Serialize)]
struct CaseResult<'a> {
    name: &'a str,
    status: &'static str,
    plan: Option<&'a Plan>,
    reason: Option<&'a str>,
}

pub fn run(args: Args) -> Result<(), Error> {
    let registry = match &args.config {
        Some(path) => Registry::from_config(Config::load(path).map_err(tilefeed::Error::from)?)?,
        None => Registry::new()?,
    };
    let target = args
        .device
        .named()
        .unwrap_or(DeviceName::Sim(Model::H100))
        .open()?;
    let linked = registry
        .plugins()
        .strategies()
        .iter()
        .map(|strategy| strategy.name());
    let strategies = linked.filter(|&name| args.strategy.is_none_or(|wanted| wanted == name));
    let reports: Vec<_> = strategies
        .map(|name| (name, args.check(&target, &registry, name)))
        .collect();
    if let Some(case) = &args.case
        && reports.iter().all(|(_, report)| report.outcomes.is_empty())
    {
        return Err(Error::Usage(format!(
            "there is no case `{case}` on {}; --json lists them",
            target.name
        )));
    }

    let printed = if args.json {
        let strategies = reports
            .iter()
            .map(|(name, report)| Checked::new(name, report))
            .collect();
        output::json(&Document {
            target: &target,
            strategies,
        })
    } else {
        args.print(&target, &reports)
    };
    // An H100 has all that any strategy can need, and the whole suite has a case for each.
    let must_all_run = target.device.has_tma() && args.case.is_none();
    let conforming = reports
        .iter()
        .filter(|(_, report)| report.conforms())
        .count();
    // The verdict stands even if nobody read the report to its end.
    if reports
        .iter()
        .any(|(_, report)| report.failures().next().is_some())
    {
        Err(Error::Failed("some cases failed".into()))
    } else if conforming == 0 || (must_all_run && conforming < reports.len()) {
        Err(Error::Failed(format!(
            "a strategy declined every case on {}",
            target.name
        )))
    } else {
        printed
    }
}

impl Args {
    fn check(&self, target: &Target, registry: &Registry, strategy: &'static str) -> Report {
        let mut cases = tilefeed_conformance::cases(registry, &target.device, strategy);
        cases.retain(|case| self.case.as_ref().is_none_or(|wanted| *wanted == case.name));
        let what = format!("checking {strategy} on {} cases", cases.len());
        progress::during(what, || {
            tilefeed_conformance::run(&target.client, registry, cases)
        })
    }

    fn print(&self, target: &Target, reports: &[(&str, Report)]) -> Result<(), Error> {
        let program = std::env::args_os().next().unwrap_or_default();
        let config = self
            .config
            .as_ref()
            .map(|path| format!(" --config {path:?}"))
            .unwrap_or_default();
        outln!("device  {target}")?;
        for (strategy, report) in reports {
            for (case, how) in report.failures() {
                outln!("\nFAILED {case}\n{}", how.trim_end())?;
                outln!(
                    "repeat: {} check --strategy {strategy} --device {}{config} --case {case}\n",
                    program.display(),
                    target.name
                )?;
            }
            let Checked {
                passed,
                declined,
                failed,
                cases,
                ..
            } = Checked::new(strategy, report);
            outln!("{strategy}: {passed} passed, {declined} declined, {failed} failed")?;
            if let Some(reason) = cases
                .first()
                .and_then(|case| case.reason)
                .filter(|_| passed + failed == 0)
            {
                outln!("  does not pass here: {reason}")?;
            }
        }
        Ok(())
    }
}

impl<'a> Checked<'a> {
    fn new(name: &'a str, report: &'a Report) -> Self {
        let case = |(name, outcome): &'a (String, Outcome)| {
            let (status, plan, reason) = match outcome {
                Outcome::Passed(plan) => ("passed", Some(plan), None),
                Outcome::Declined(why) => ("declined", None, Some(why.as_str())),
                Outcome::Failed(how) => ("failed", None, Some(how.as_str())),
            };
            CaseResult {
                name,
                status,
                plan,
                reason,
            }
        };
        Self {
            name,
            passed: report.passed(),
            declined: report.declined(),
            failed: report.failures().count(),
            cases: report.outcomes.iter().map(case).collect(),
        }
    }
}
