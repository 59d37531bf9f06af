//! `tilefeed run`.

mod job;
mod report;
mod verify;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tilefeed::host::{DeviceMatrix, HostMatrix, Tolerance};
use tilefeed::{DType, Layout, Matmul, Plan, Registry, Shape};

use crate::args::{DeviceArgs, SelectionArgs, float_dtype};
use crate::files::Destination;
use crate::target::Target;
use crate::{Error, limits, progress};
use job::Job;
use report::Report;
use verify::Verification;

/// The least number that f16 holds with all its digits.
const LEAST_NORMAL_F16: f64 = 1.0 / 16384.0;

/// Multiply two matrices: alpha * A B + beta * C + bias
///
/// A matrix is x.npy or model.safetensors:tensor.name. Batches and vectors follow numpy.matmul.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tilefeed run a.npy b.npy -o c.npy --verify
  tilefeed run x.npy model.safetensors:transformer.wte.weight --transpose-b --dtype bf16 -o logits.npy
  tilefeed run --shape 1024x1024x1024 --dtype bf16 --verify")]
pub struct Args {
    /// The left matrix, M rows by K columns
    #[arg(required_unless_present = "shape")]
    a: Option<PathBuf>,
    /// The right matrix, K rows by N columns
    #[arg(required_unless_present = "shape")]
    b: Option<PathBuf>,
    /// Save the result as .npy (bf16 as f32) or .safetensors
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Multiply seeded random operands of MxNxK or BxMxNxK, in place of files
    #[arg(long, conflicts_with_all = ["a", "b", "transpose_a", "transpose_b"])]
    shape: Option<Shape>,
    /// With --shape: rr, rc, cr or cc, for A then B being row- or column-major [default: rc]
    #[arg(long, conflicts_with = "a")]
    layout: Option<Layout>,
    /// A is stored K by M
    #[arg(long)]
    transpose_a: bool,
    /// B is stored N by K, as a linear layer's weight is
    #[arg(long)]
    transpose_b: bool,
    /// Convert A and B to f64, f32, f16 or bf16 [default: the files' type; bf16 with --shape]
    #[arg(long, value_name = "T", value_parser = float_dtype)]
    dtype: Option<DType>,
    /// The result's type, such as f32 from 16-bit operands [default: the operands' type]
    #[arg(long, value_name = "T", value_parser = float_dtype)]
    out_dtype: Option<DType>,
    /// The factor of the product
    #[arg(long, value_name = "X", default_value_t = 1.0, allow_hyphen_values = true, value_parser = finite)]
    alpha: f64,
    /// The factor of C
    #[arg(long, value_name = "X", requires = "c", allow_hyphen_values = true, value_parser = finite)]
    beta: Option<f64>,
    /// A matrix to add, times --beta
    #[arg(long, value_name = "FILE", requires = "beta")]
    c: Option<PathBuf>,
    /// A vector to add to each row, or anything else that broadcasts to the result
    #[arg(long, value_name = "FILE")]
    bias: Option<PathBuf>,
    /// A is int8, and these are its scales: one, or one for each of the M rows
    #[arg(long, value_name = "FILE")]
    scale_a: Option<PathBuf>,
    /// B is int8, and these are its scales: one, or one for each of the N columns
    #[arg(long, value_name = "FILE")]
    scale_b: Option<PathBuf>,
    /// Check every element against an f64 reference, and the plan on exact integers if need be
    #[arg(long)]
    verify: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: Args) -> Result<(), Error> {
    let registry = args.selection.registry()?;
    let job = Job::new(&args)?;
    let destination = args.output.as_deref().map(Destination::new).transpose()?;
    if let Some(destination) = &destination {
        job.files().try_for_each(|file| destination.spare(file))?;
    }

    let geometry = job.geometry();
    let problem = geometry.problem()?;
    let (target, plan) = args.device.open(|target| {
        let plan = registry.choose(&target.device, &problem)?;
        limits::check_product(target, &geometry, &problem, &plan, args.verify)?;
        limits::check_host(job.loading_bytes())?;
        Ok(plan)
    })?;

    let mut tensors = progress::during("reading the operands", || job.load())?;
    let multiplying = format_args!("multiplying on {target}");
    let time = progress::during(multiplying, || {
        multiply(&target, &registry, &plan, &mut tensors)
    })?;
    let verify = || {
        let tolerance = Tolerance::of(&plan, &target.device, &problem);
        let tolerance = tolerance.map_err(tilefeed::Error::from)?;
        Verification::new(&target.client, &tensors, tolerance, |integers| {
            multiply(&target, &registry, &plan, integers).map(drop)
        })
    };
    let verification = (args.verify.then(|| progress::during("verifying", verify))).transpose()?;
    warn_of_range(&tensors.out, problem.dtype);

    let wrong = verification.as_ref().filter(|it| !it.passed());
    let destination = destination.filter(|_| wrong.is_none());
    if let Some(destination) = &destination {
        progress::during("saving", || {
            destination.save(&tensors.out, job.result_shape())
        })?;
    }
    let report = Report {
        target: &target,
        problem: &problem,
        plan,
        time,
        verification: verification.as_ref(),
        shape: job.result_shape(),
        saved: args
            .output
            .as_deref()
            .zip(destination.map(|file| file.saved_as(problem.out.dtype))),
    };
    let printed = if args.json {
        report.print_json()
    } else {
        report.print()
    };
    // A wrong result is a failure even if nobody read the report.
    wrong.map_or(printed, |verification| {
        Err(Error::Failed(format!(
            "verification failed, and nothing was saved: {verification}"
        )))
    })
}

/// Fills `tensors.out`, and returns the time from the launch until the result was back.
fn multiply(
    target: &Target,
    registry: &Registry,
    plan: &Plan,
    tensors: &mut Matmul<HostMatrix>,
) -> Result<Duration, Error> {
    let client = &target.client;
    let uploaded = tensors.map(|tensor| tensor.upload(client));
    let matmul = uploaded.map(DeviceMatrix::matrix);
    let start = Instant::now();
    registry.launch_plan(client, &matmul, plan)?;
    tensors.out = uploaded.out.download(client)?;
    Ok(start.elapsed())
}

/// A sum that its type cannot hold becomes infinite or zero by rights, so it verifies.
fn warn_of_range(out: &HostMatrix, multiplied: DType) {
    let (mut count, mut largest) = (0, 0f64);
    out.for_each(|value| {
        count += usize::from(!value.is_finite());
        largest = largest.max(value.abs());
    });
    let advice = match (out.geometry().dtype, multiplied) {
        (DType::F16, _) => "; f16 ends at 65504, so try --out-dtype f32",
        (_, DType::F16) => "; if an operand passes 65504, where f16 ends, try --dtype bf16",
        _ => "",
    };
    if count > 0 {
        progress::note(format_args!(
            "{count} elements of the result are infinite or NaN{advice}"
        ));
    } else if out.geometry().dtype == DType::F16
        && out.geometry().span() > 0
        && largest < LEAST_NORMAL_F16
    {
        progress::note(format_args!(
            "the whole result is under {LEAST_NORMAL_F16:.1e}, where f16 underflows; try --out-dtype f32"
        ));
    }
}

fn finite(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or("expected a finite number, such as 0.5")
}
