//! From `run`'s options to a product: each tensor's type and shape, and where its data comes from.

use std::path::{Path, PathBuf};

use tilefeed::host::HostMatrix;
use tilefeed::{DType, Geometry, Matmul, TensorError, product_shape};

use super::Args;
use crate::args::DEFAULT_DTYPE;
use crate::files::{self, Element, Fault, StoredTensor};
use crate::{Error, limits};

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

        let scale_a = scale(args.scale_a.as_deref(), &a, args.transpose_a)?;
        let scale_b = scale(args.scale_b.as_deref(), &b, args.transpose_b)?;

        // As in numpy.matmul, a vector is a row on the left and a column on the right.
        let [is_row, is_column] = [&a, &b].map(|tensor| tensor.geometry.shape.len() == 1);
        if is_row {
            a.geometry = as_row(&a.geometry);
        }
        if is_column {
            b.geometry = as_row(&b.geometry).transposed();
        }
        let shape = product_shape(&a.geometry.shape, &b.geometry.shape).map_err(|error| {
            misfit(error, [&a.geometry, &b.geometry], [is_row, is_column], args)
        })?;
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
        let out = Tensor {
            geometry: Geometry::row_major(&shape, args.out_dtype.unwrap_or(dtype)),
            data: Data::Poison,
        };
        let mut matmul = Matmul::new(a, b, out).alpha(args.alpha);
        matmul.beta = args.beta.unwrap_or(0.0);
        matmul.c = args.c.as_ref().map(addend).transpose()?;
        matmul.bias = args.bias.as_ref().map(addend).transpose()?;
        (matmul.scale_a, matmul.scale_b) = (scale_a, scale_b);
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

    /// The most memory that loading takes: every tensor, and one more as its file stores it.
    pub fn loading_bytes(&self) -> u64 {
        let mut bytes = self.files().map(StoredTensor::bytes).max().unwrap_or(0);
        (self.matmul).map(|tensor| bytes = bytes.saturating_add(limits::bytes(&tensor.geometry)));
        bytes
    }

    pub fn load(&self) -> Result<Matmul<HostMatrix>, Error> {
        let each = self.matmul.map(Tensor::load);
        let mut loaded = Matmul::new(each.a?, each.b?, each.out?).alpha(each.alpha);
        loaded.beta = each.beta;
        loaded.c = each.c.transpose()?;
        loaded.bias = each.bias.transpose()?;
        loaded.scale_a = each.scale_a.transpose().map_err(files::Error::of_scales)?;
        loaded.scale_b = each.scale_b.transpose().map_err(files::Error::of_scales)?;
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

    fn load(&self) -> Result<HostMatrix, files::Error> {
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

/// An operand's scales. They lie as the operand's file does, and turn with it.
fn scale(path: Option<&Path>, operand: &Tensor, transposed: bool) -> Result<Option<Tensor>, Error> {
    let Some(path) = path else { return Ok(None) };
    let scales = StoredTensor::open(path)?;
    let was_transposed = match &operand.data {
        Data::File(operand) => operand.needs_transposed(&scales)?,
        _ => false,
    };
    Ok(Some(Tensor::file(
        scales,
        DType::F32,
        transposed != was_transposed,
    )))
}

fn as_row(vector: &Geometry) -> Geometry {
    Geometry::row_major(&[1, vector.shape[0]], vector.dtype)
}

/// Adds to a mismatch of shapes which transposition, given or left out, would put it right.
fn misfit(
    error: TensorError,
    operands: [&Geometry; 2],
    is_vector: [bool; 2],
    args: &Args,
) -> Error {
    let flags = [
        ("--transpose-a", args.transpose_a),
        ("--transpose-b", args.transpose_b),
    ];
    let advice = |sides: &[usize]| {
        let mut turned = operands.map(Geometry::clone);
        for &side in sides.iter().filter(|&&side| !is_vector[side]) {
            turned[side] = turned[side].clone().transposed();
        }
        product_shape(&turned[0].shape, &turned[1].shape).ok()?;
        let changes = sides.iter().map(|&side| match flags[side] {
            (flag, true) => format!("without {flag}"),
            (flag, false) => format!("with {flag}"),
        });
        Some(Vec::from_iter(changes).join(" and "))
    };
    let mut cures = Vec::from_iter([&[0][..], &[1]].into_iter().filter_map(advice));
    if cures.is_empty() {
        cures.extend(advice(&[0, 1]));
    }
    match cures.is_empty() {
        true => error.into(),
        false => Error::Usage(format!("{error}; they would fit {}", cures.join(", or "))),
    }
}
