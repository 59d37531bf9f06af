//! `tilefeed bench`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tilefeed::measure::WorkloadError;
use tilefeed::{DType, Registry};
use tilefeed_benches::{Bench, Case, Peer, Report, Row, Status, Step};

use crate::args::{DeviceArgs, SelectionArgs, ShapeArgs};
use crate::output::{self, OutputFile, outln};
use crate::target::{Kind, Target};
use crate::{Error, limits, progress};

/// Verify and time every linked strategy, and the automatic choice
///
/// With no problems named, it takes some that end within a few minutes on the device. On the
/// simulator it counts bytes, sectors and bank conflicts.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tilefeed bench
  tilefeed bench --shape 1024x1024x1024 --layout rr,rc --dtype f32 --peers
  tilefeed bench --suite decode --peers cublaslt --csv decode.csv --plot decode.svg")]
pub struct Args {
    /// Measure cublaslt and cubek-matmul too, or those named; needs a build with `--features peers`
    #[arg(long, value_name = "NAME", num_args = 0.., value_delimiter = ',', default_missing_values = Peer::ALL.map(Peer::name))]
    peers: Vec<Peer>,
    /// Save the results as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Save a bar chart
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    problems: ShapeArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    target: &'a Target,
    results: Vec<&'a Row>,
}

pub fn run(args: Args) -> Result<(), Error> {
    if !args.peers.is_empty() && !cfg!(feature = "peers") {
        return Err(Error::Usage(
            "this program has no peers; build it with `--features peers`".into(),
        ));
    }
    let registry = args.selection.registry()?;
    let named = args.problems.cases()?;
    let csv = args.csv.as_deref().map(OutputFile::new).transpose()?;
    let plot = args.plot.as_deref().map(OutputFile::new).transpose()?;

    let (target, (bench, cases, dtype)) = args.device.open(|target| {
        let bench = Bench::new(&target.client, registry.clone());
        let (cases, dtype) =
            workable_cases(target, &registry, &bench, &named, args.problems.dtype)?;
        Ok((bench, cases, dtype))
    })?;
    #[cfg(feature = "peers")]
    let bench = bench.with_peers(&args.peers);

    let bar = progress_bar(cases.len());
    let measure = |case: &Case| {
        let problem = format!("{} {}", case.name.escape_debug(), case.layout);
        if !io::stderr().is_terminal() {
            let (number, count) = (bar.position() + 1, cases.len());
            progress::stderr(format_args!("measuring {problem} ({number} of {count})"));
        }
        let show = |step: Step| bar.set_message(format!("{problem}: {step}"));
        let rows =
            admit(&target, &registry, case, dtype).and_then(|()| Ok(bench.run(case, dtype, show)?));
        bar.inc(1);
        // One problem that is too large does not cost a suite the others.
        rows.unwrap_or_else(|reason| bench.decline(case, dtype, &reason.to_string()))
    };
    let mut report = Report {
        device: target.to_string(),
        simulated: bench.is_simulated(),
        problems: Vec::new(),
    };
    // A suite can take minutes, and one that is cut short should leave what it has measured.
    let print = |text: String| match args.json {
        true => Ok(()),
        false => bar.suspend(|| outln!("{text}")),
    };
    let mut printed = print(report.preamble());
    for (index, case) in cases.iter().enumerate() {
        report.problems.push(measure(case));
        printed =
            printed.and_then(|()| print(format!("\n{}", report.table(&report.problems[index]))));
    }
    bar.finish_and_clear();

    // None of the three is lost to another's error, and a fault outranks them all.
    let written = [
        csv.map_or(Ok(()), |file| file.write(|file| report.write_csv(file))),
        plot.map_or(Ok(()), |file| file.write(|file| report.write_svg(file))),
        match args.json {
            true => output::json(&Document {
                target: &target,
                results: report.rows().collect(),
            }),
            false => printed,
        },
    ];
    verdict(&report).and(written.into_iter().collect())
}

/// The named cases or else the device's own, with their type, unless not one of them can run.
pub(super) fn workable_cases(
    target: &Target,
    registry: &Registry,
    bench: &Bench,
    named: &[Case],
    dtype: Option<DType>,
) -> Result<(Vec<Case>, DType), Error> {
    let cases = if named.is_empty() {
        bench.default_cases()
    } else {
        named.to_vec()
    };
    let dtype = dtype.unwrap_or(bench.default_dtype());
    let admit = |case| admit(target, registry, case, dtype);
    if !cases.iter().any(|case| admit(case).is_ok()) {
        admit(&cases[0])?;
    }
    Ok((cases, dtype))
}

/// Checks, from its shape alone, that a case has a plan and fits the device and the host.
pub(super) fn admit(
    target: &Target,
    registry: &Registry,
    case: &Case,
    dtype: DType,
) -> Result<(), Error> {
    let matmul = case.matmul(dtype);
    let problem = matmul.problem()?;
    if problem.is_empty() {
        return Err(WorkloadError::Empty.into());
    }
    let plan = registry.choose(&target.device, &problem)?;
    limits::check_product(target, &matmul, &problem, &plan, false)?;
    if target.kind != Kind::Gpu {
        // The uniform data, the integers, and the host's copy of one of them.
        let set: u64 = [&matmul.a, &matmul.b, &matmul.out]
            .map(limits::bytes)
            .iter()
            .sum();
        limits::check_host(4 * set)?;
    }
    Ok(())
}

/// A bar that is drawn only on a terminal.
pub(super) fn progress_bar(problems: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
    let bar = ProgressBar::new(problems as u64).with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(500));
    bar
}

/// Fails if one of our own entrants did. A peer's fault is only reported.
fn verdict(report: &Report) -> Result<(), Error> {
    let is_faulty = |row: &&Row| !row.peer && matches!(row.status, Status::Wrong | Status::Failed);
    match report.rows().filter(is_faulty).count() {
        0 => Ok(()),
        count => Err(Error::Failed(format!(
            "{count} of the results are wrong or failed, and have no time"
        ))),
    }
}
