//! The problems that `bench` and `tune` go through.

use std::fs::File;
use std::path::PathBuf;

use tilefeed::{DType, Layout, Shape};
use tilefeed_benches::{Case, Suite, read_shapes};

use super::float_dtype;
use crate::{Error, claims, progress};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Problems")]
pub struct ShapeArgs {
    /// MxNxK or BxMxNxK; may be repeated
    #[arg(long)]
    shape: Vec<Shape>,
    /// With --shape: rr, rc, cr or cc, or several as rr,rc [default: rc]
    #[arg(long, value_delimiter = ',', requires = "shape")]
    layout: Vec<Layout>,
    /// square, prefill, decode, awkward, varied or smoke; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    suite: Vec<Suite>,
    /// A table with the columns m, n and k, and perhaps name, batch, layout and dtype
    #[arg(long, value_name = "FILE.csv")]
    shapes: Option<PathBuf>,
    /// f64, f32, f16 or bf16, unless a row of --shapes has its own [default: bf16 on tensor cores, else f32]
    #[arg(long, value_name = "T", value_parser = float_dtype)]
    pub dtype: Option<DType>,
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
        cases.extend(self.suite.iter().flat_map(|suite| suite.cases()));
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
        Ok(cases)
    }
}
