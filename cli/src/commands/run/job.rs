//! From `run`'s options to a product: each tensor's type and shape, and where its data comes from.

use std::path::{Path, PathBuf};

use tilefeed::host::HostMatrix;
use tilefeed::{DType, Geometry, Matmul, product_shape};

use super::Args;
use crate::Error;
use crate::args::DEFAULT_DTYPE;
use crate::files::{Element, Fault, StoredTensor};

/// A product whose data has not been read yet.
pub struct Job {
    matmul: Matmul<Tensor>,
    /// The output's shape, less the dimensions that were added to vectors.
    result_shape: Vec<usize>,
}

struct Tensor {
    geometry: Geometry,
    data: Data,
}

enum Data {
    File(Box<StoredTensor>),
    Random {
        seed: u64,
    },
    /// NaN, so that an element which the kernel misses cannot pass for a result.
    Poison,
}

impl Job {
    pub fn new(args: &Args) -> Result<Self, Error> {
        let (dtype, mut a, mut b) = operands(args)?;

        // As in numpy.matmul, a vector is a row on the left and a column on the right.
        let [is_row, is_column] = [&a, &b].map(|tensor| tensor.geometry.shape.len() == 1);
        if is_row {
            a.geometry = as_row(&a.geometry);
        }
        if is_column {
            b.geometry = as_row(&b.geometry).transposed();
        }
        let shape = shape_of_product(&a.geometry, &b.geometry)?;
        let mut result_shape = shape.clone();
        if is_row {
            result_shape.remove(shape.len() - 2);
        }
        if is_column {
            result_shape.pop();
        }

        // An addend broadcasts to the result, so it gains the dimension that the result has lost.
        let addend = |path: &PathBuf| -> Result<_, Error> {
            let file = StoredTensor::open(path)?;
            let is_alike = file.element() == dtype.into();
            let mut tensor = Tensor::file(
                file,
                if is_alike { dtype } else { dtype.accumulator() },
                false,
            );
            let Geometry {
                shape,
                strides,
                tiles,
                ..
            } = &mut tensor.geometry;
            if (is_row || is_column) && !shape.is_empty() && tiles.is_none() {
                let axis = shape.len() - usize::from(!is_column);
                shape.insert(axis, 1);
                strides.insert(axis, 0);
            }
            Ok(tensor)
        };
        let scale = |path: &Option<PathBuf>, transposed| {
            let file = path.as_deref().map(StoredTensor::open).transpose();
            file.map(|file| file.map(|file| Tensor::file(file, DType::F32, transposed)))
        };
        let out = Tensor {
            geometry: Geometry::row_major(&shape, args.out_dtype.unwrap_or(dtype)),
            data: Data::Poison,
        };
        let mut matmul = Matmul::new(a, b, out).alpha(args.alpha);
        matmul.beta = args.beta.unwrap_or(0.0);
        matmul.c = args.c.as_ref().map(addend).transpose()?;
        matmul.bias = args.bias.as_ref().map(addend).transpose()?;
        matmul.scale_a = scale(&args.scale_a, args.transpose_a)?;
        matmul.scale_b = scale(&args.scale_b, args.transpose_b)?;
        Ok(Self {
            matmul,
            result_shape,
        })
    }

    pub fn geometry(&self) -> Matmul<Geometry> {
        self.matmul.map(|tensor| tensor.geometry.clone())
    }

    pub fn result_shape(&self) -> &[usize] {
        &self.result_shape
    }

    pub fn files(&self) -> impl Iterator<Item = &StoredTensor> {
        let mut files = Vec::new();
        self.matmul.map(|tensor| {
            if let Data::File(file) = &tensor.data {
                files.push(&**file);
            }
        });
        files.into_iter()
    }

    pub fn load(&self) -> Result<Matmul<HostMatrix>, Error> {
        let each = self.matmul.map(Tensor::load);
        let mut loaded = Matmul::new(each.a?, each.b?, each.out?).alpha(each.alpha);
        loaded.beta = each.beta;
        loaded.c = each.c.transpose()?;
        loaded.bias = each.bias.transpose()?;
        loaded.scale_a = each.scale_a.transpose()?;
        loaded.scale_b = each.scale_b.transpose()?;
        Ok(loaded)
    }
}

impl Tensor {
    fn file(file: StoredTensor, dtype: DType, transposed: bool) -> Self {
        let geometry = file.geometry(dtype);
        Self {
            geometry: if transposed {
                geometry.transposed()
            } else {
                geometry
            },
            data: Data::File(file.into()),
        }
    }

    fn load(&self) -> Result<HostMatrix, Error> {
        let geometry = self.geometry.clone();
        Ok(match &self.data {
            Data::File(file) => file.load(geometry)?,
            Data::Random { seed } => HostMatrix::random(geometry, *seed),
            Data::Poison => HostMatrix::poisoned(geometry, 0),
        })
    }
}

/// The type to multiply in, A and B. An operand that has a scale stays i8.
fn operands(args: &Args) -> Result<(DType, Tensor, Tensor), Error> {
    let is_scaled = [args.scale_a.is_some(), args.scale_b.is_some()];
    let stored = |dtype| is_scaled.map(|is_scaled| if is_scaled { DType::I8 } else { dtype });
    if let Some(shape) = args.shape {
        let dtype = args.dtype.unwrap_or(DEFAULT_DTYPE);
        let dense = shape.matmul(args.layout.unwrap_or_default(), dtype);
        let random = |geometry, dtype, seed| Tensor {
            geometry: Geometry { dtype, ..geometry },
            data: Data::Random { seed },
        };
        let [a, b] = stored(dtype);
        return Ok((dtype, random(dense.a, a, 1), random(dense.b, b, 2)));
    }

    // Without a shape, clap has demanded both.
    let open =
        |path: &Option<PathBuf>| StoredTensor::open(path.as_deref().unwrap_or(Path::new("")));
    let (a, b) = (open(&args.a)?, open(&args.b)?);
    let mut floats = Vec::new();
    for (file, is_scaled) in [&a, &b].into_iter().zip(is_scaled) {
        match (file.element(), is_scaled) {
            (Element::I8, true) => {}
            (element, true) => return Err(file.error(Fault::NotQuantized { element }).into()),
            (Element::Float(dtype), false) => floats.push(dtype),
            (_, false) if args.dtype.is_some() => {}
            (element, false) => return Err(file.error(Fault::Integers { element }).into()),
        }
    }
    let dtype = match (args.dtype, &floats[..]) {
        (Some(dtype), _) => dtype,
        (None, &[a, b]) if a != b => {
            let wider = if floats.contains(&DType::F64) {
                DType::F64
            } else {
                DType::F32
            };
            return Err(Error::Usage(format!(
                "A is {a} and B is {b}; say which type to multiply in, such as --dtype {wider}, which holds both"
            )));
        }
        (None, &[dtype, ..]) => dtype,
        (None, []) => DType::F32,
    };
    let [a_dtype, b_dtype] = stored(dtype);
    Ok((
        dtype,
        Tensor::file(a, a_dtype, args.transpose_a),
        Tensor::file(b, b_dtype, args.transpose_b),
    ))
}

fn as_row(vector: &Geometry) -> Geometry {
    Geometry::row_major(&[1, vector.shape[0]], vector.dtype)
}

/// The product's shape, or else what is wrong and whether a transposition would put it right.
fn shape_of_product(a: &Geometry, b: &Geometry) -> Result<Vec<usize>, Error> {
    product_shape(&a.shape, &b.shape).map_err(|error| {
        let [turned_a, turned_b] = [a, b].map(|operand| operand.clone().transposed().shape);
        let fits = |a: &[usize], b: &[usize]| product_shape(a, b).is_ok();
        if fits(&a.shape, &turned_b) {
            Error::Usage(format!(
                "{error}; they would fit with B transposed (--transpose-b)"
            ))
        } else if fits(&turned_a, &b.shape) {
            Error::Usage(format!(
                "{error}; they would fit with A transposed (--transpose-a)"
            ))
        } else {
            error.into()
        }
    })
}
