//! A and B, and the types that they are multiplied in.

use std::path::{Path, PathBuf};

use tilefeed::{DType, Geometry, Matmul, Scaling, Shape};

use super::Args;
use super::tensor::{Data, Tensor};
use crate::Error;
use crate::args::DEFAULT_DTYPE;
use crate::files::{Element, Fault, StoredTensor};

pub struct Operands {
    pub values: [Tensor; 2],
    /// Those of random 8-bit operands, for which a file may stand in.
    pub scales: [Option<Tensor>; 2],
    /// The result's type, unless `--out-dtype` gives another.
    pub result: DType,
}

impl Operands {
    pub fn new(args: &Args) -> Result<Self, Error> {
        let is_scaled = [args.scale_a.is_some(), args.scale_b.is_some()];
        match args.shape {
            Some(shape) => Ok(Self::random(args, shape, is_scaled)),
            None => Self::from_files(args, is_scaled),
        }
    }

    /// An operand with a file of scales is i8, unless `--dtype` has 8 bits itself.
    fn random(args: &Args, shape: Shape, is_scaled: [bool; 2]) -> Self {
        let dtype = args.format.dtype.unwrap_or(DEFAULT_DTYPE);
        let (layout, scaling) = (
            args.layout.unwrap_or_default(),
            args.format.scales.unwrap_or_default(),
        );
        let Matmul {
            a,
            b,
            out,
            scale_a,
            scale_b,
            ..
        } = shape.scaled_matmul(layout, dtype, scaling);
        let values = |(geometry, is_scaled, seed): (Geometry, bool, u64)| Tensor {
            geometry: Geometry {
                dtype: if is_scaled && !dtype.is_quantized() {
                    DType::I8
                } else {
                    dtype
                },
                ..geometry
            },
            data: Data::Random { seed },
        };
        let scales = |(geometry, seed): (Option<Geometry>, u64)| {
            let data = Data::RandomScales {
                operand: dtype,
                seed,
            };
            geometry.map(|geometry| Tensor { geometry, data })
        };
        Self {
            values: [(a, is_scaled[0], 1), (b, is_scaled[1], 2)].map(values),
            scales: [(scale_a, 3), (scale_b, 4)].map(scales),
            result: out.dtype,
        }
    }

    fn from_files(args: &Args, is_scaled: [bool; 2]) -> Result<Self, Error> {
        // Without a shape, clap has demanded both.
        let open =
            |path: &Option<PathBuf>| StoredTensor::open(path.as_deref().unwrap_or(Path::new("")));
        let (a, b) = (open(&args.a)?, open(&args.b)?);
        let dtype = |file: &StoredTensor, is_scaled| {
            loaded_as(file.element(), is_scaled, args.format.dtype)
                .map_err(|fault| file.error(fault))
        };
        let types = [dtype(&a, is_scaled[0])?, dtype(&b, is_scaled[1])?];
        let result = match (args.format.dtype, types) {
            (Some(dtype), _) if !dtype.is_quantized() => dtype,
            (_, [a, b]) if a.is_quantized() && b.is_quantized() => {
                let like = if b.is_integer() { b } else { a };
                let product =
                    Shape::new(1, 1, 1).scaled_matmul(Default::default(), like, Scaling::Tensor);
                product.out.dtype
            }
            (_, [narrow, other] | [other, narrow]) if narrow.is_quantized() || narrow == other => {
                other
            }
            (_, [a, b]) => {
                let wider = if types.contains(&DType::F64) {
                    DType::F64
                } else {
                    DType::F32
                };
                return Err(Error::Usage(format!(
                    "A is {a} and B is {b}; say which type to multiply in, such as --dtype {wider}, which holds both"
                )));
            }
        };
        Ok(Self {
            values: [
                Tensor::file(a, types[0], args.transpose_a),
                Tensor::file(b, types[1], args.transpose_b),
            ],
            scales: [None, None],
            result,
        })
    }
}

/// The type that a file's elements get under `--dtype`. Those that have scales keep theirs.
fn loaded_as(element: Element, is_scaled: bool, asked: Option<DType>) -> Result<DType, Fault> {
    match (element.dtype(), asked) {
        (own, Some(dtype)) if dtype.is_quantized() && own != asked => {
            Err(Fault::WouldQuantize { element, dtype })
        }
        (Some(own), _) if is_scaled && own.is_quantized() => Ok(own),
        _ if is_scaled => Err(Fault::NotQuantized { element }),
        (_, Some(dtype)) | (Some(dtype), None) if !dtype.is_integer() => Ok(dtype),
        _ => Err(Fault::Integers { element }),
    }
}
