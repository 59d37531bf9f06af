//! The problems that `bench` and `tune` go through.

use std::fs::File;
use std::path::PathBuf;

use tilefeed::{DType, Layout, Shape};
use tilefeed_benches::{Bench, Case, NoScales, Suite, read_shapes};

use super::{DEFAULT_DTYPE, FormatArgs};
use crate::{Error, claims, progress};

const DTYPE_HELP: &str = "The type of A and B, unless a row of --shapes has its own: f64, f32, f16, \
    bf16, e4m3 (or fp8), e5m2 or i8 [default: bf16 on tensor cores, else f32]";

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Problems", mut_arg("dtype", |arg| arg.help(DTYPE_HELP)))]
pub struct ShapeArgs {
    /// MxNxK or BxMxNxK; may be repeated
    #[arg(long)]
    shape: Vec<Shape>,
    /// With --shape: rr, rc, cr or cc, or several as rr,rc [default: rc]
    #[arg(long, value_delimiter = ',', requires = "shape")]
    layout: Vec<Layout>,
    /// square, prefill, decode, awkward, fp8, varied or smoke; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    suite: Vec<Suite>,
    /// A table with the columns m, n and k, and perhaps name, batch, layout, dtype, scales and out_dtype
    #[arg(long, value_name = "FILE.csv")]
    shapes: Option<PathBuf>,
    #[command(flatten)]
    format: FormatArgs,
}

impl ShapeArgs {
    /// The shapes, then the suites, then the file's rows. None, if no option names any.
    pub fn cases(&self) -> Result<Vec<Case>, Error> {
        let layouts = match &self.layout[..] {
            [] => &[Layout::default()],
            layouts => layouts,
        };
        let each_layout = |&shape| layouts.iter().map(move |&layout| Case::new(shape, layout));
        let mut cases: Vec<_> = self.shape.iter().flat_map(each_layout).collect();
        let in_suite = |suite: &Suite| suite.cases_in(self.format.dtype);
        cases.extend(self.suite.iter().flat_map(in_suite));
        if let Some(path) = &self.shapes {
            claims::input(path, "the shapes file")?;
            let shapes = File::open(path).map_err(Into::into).and_then(read_shapes);
            let shapes = shapes.map_err(|source| Error::Shapes {
                path: path.clone(),
                source,
            })?;
            if !shapes.ignored.is_empty() {
                progress::note(format_args!(
                    "{}: the columns {:?} are not read",
                    path.display(),
                    shapes.ignored
                ));
            }
            cases.extend(shapes.cases);
        }
        self.check_scales(&cases)?;
        Ok(cases)
    }

    /// The `named` cases or else the device's own, with the options for what they leave out; and
    /// the type of those that have none.
    pub fn completed(&self, named: &[Case], bench: &Bench) -> (Vec<Case>, DType) {
        let mut cases = match named {
            [] => bench.default_cases(),
            named => named.to_vec(),
        };
        for case in &mut cases {
            case.scales = case.scales.or(self.format.scales);
            case.out_dtype = case.out_dtype.or(self.format.out_dtype);
        }
        (cases, self.format.dtype.unwrap_or(bench.default_dtype()))
    }

    /// A row's own scales have to suit it, and `--scales` at least one problem.
    fn check_scales(&self, cases: &[Case]) -> Result<(), Error> {
        // No device's default type has scales, so any of them stands for all.
        let fallback = self.format.dtype.unwrap_or(DEFAULT_DTYPE);
        let dtype = |case: &Case| case.dtype.unwrap_or(fallback);
        for case in cases {
            NoScales::check(dtype(case), case.scales).map_err(|why| {
                let name = &case.name;
                Error::Usage(format!(
                    "the problem {name:?} has scales, so it needs an 8-bit dtype, or --dtype: {why}"
                ))
            })?;
        }
        let likeliest = cases
            .iter()
            .map(dtype)
            .max_by_key(|dtype| dtype.is_quantized());
        self.format.check_scales(likeliest.unwrap_or(fallback))
    }
}
