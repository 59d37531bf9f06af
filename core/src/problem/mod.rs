//! From a caller's tensors to the one form of a product that plans are made for.

mod batches;
mod error;
mod geometry;
mod matmul;
mod matrix;
mod scales;
mod swap;
mod tensor;
mod view;

pub use error::Error;
pub use geometry::{Geometry, StoredTiles};
pub use matmul::{CheckedMatmul, Matmul};
pub use matrix::Matrix;
pub use scales::Scales;
pub use view::View;

use crate::dtype::DType;
use crate::side::Side;
use tensor::Tensor;

/// The most that M, N, K and the number of batches can be. TMA's coordinates are 32-bit and signed,
/// and a tile may hang over the edge.
pub const MAX_EXTENT: usize = (1 << 31) - 1024;

/// A valid product, without its memory: all that decides which plans can run it, and how fast.
///
/// Batches that share B count as rows wherever the strides allow: `[64, 1, K]` times `[K, N]` is one
/// product with an M of 64.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Problem {
    /// Rows of A and of the output.
    pub m: u32,
    /// Columns of B and of the output.
    pub n: u32,
    /// Columns of A and rows of B.
    pub k: u32,
    /// How many products there are.
    pub batches: u32,
    /// What the product goes by: the narrowest type that holds both operands, or A's if both are
    /// quantized. The types that are multiplied are a plan's to choose.
    pub dtype: DType,
    /// A, as `[M, K]`.
    pub a: View,
    /// B, as `[K, N]`.
    pub b: View,
    /// The output, as `[M, N]`.
    pub out: View,
    /// A's scales.
    pub scale_a: Option<Scales>,
    /// B's scales.
    pub scale_b: Option<Scales>,
    /// C, as `[M, N]`.
    pub c: Option<View>,
    /// The bias, as `[M, N]`.
    pub bias: Option<View>,
    /// Whether C is the output itself.
    pub in_place: bool,
    /// The most elements that any tensor reaches over from its bound address.
    pub span: usize,
}

impl Problem {
    fn new(matmul: &Matmul<Geometry>, in_place: bool) -> Result<Self, Error> {
        let span = check_each(matmul)?;
        let shape = product_shape(&matmul.a.shape, &matmul.b.shape)?;
        let out = &matmul.out;
        if out.shape != shape {
            return Err(Error::OutputShape {
                shape: out.shape.clone(),
                product: shape,
            });
        }
        if out.may_overlap_itself() {
            return Err(Error::OutputOverlapsItself {
                shape,
                strides: out.strides.clone(),
            });
        }

        let (batch, [m, n]) = split_matrix("the output", &shape)?;
        let (_, [_, k]) = split_matrix("A", &matmul.a.shape)?;
        let batches = batch
            .iter()
            .fold(1, |count: usize, &extent| count.saturating_mul(extent));
        let longest = batch.iter().copied().max().unwrap_or(0).max(batches);
        for (what, size) in [
            ("M", m),
            ("N", n),
            ("K", k),
            ("the number of batches", longest),
        ] {
            if size > MAX_EXTENT {
                return Err(Error::TooLarge {
                    what,
                    size,
                    limit: MAX_EXTENT,
                });
            }
        }

        let (a_shape, b_shape) = ([batch, &[m, k]].concat(), [batch, &[k, n]].concat());
        let optional = |name, tensor: Option<&Geometry>, shape: &[usize]| {
            tensor
                .map(|tensor| View::new(name, tensor, shape))
                .transpose()
        };
        let scales = |side, scales: &Option<Geometry>, block, operand: &[usize]| {
            let scales = scales
                .as_ref()
                .map(|scales| Scales::new(side, scales, block, operand));
            scales.transpose()
        };
        let mut problem = Self {
            m: m as u32,
            n: n as u32,
            k: k as u32,
            batches: batches as u32,
            dtype: common_dtype(matmul),
            a: View::new("A", &matmul.a, &a_shape)?,
            b: View::new("B", &matmul.b, &b_shape)?,
            out: View::new("the output", out, &shape)?,
            scale_a: scales(Side::A, &matmul.scale_a, matmul.block_a, &a_shape)?,
            scale_b: scales(Side::B, &matmul.scale_b, matmul.block_b, &b_shape)?,
            c: optional("C", matmul.addend(), &shape)?,
            bias: optional("the bias", matmul.bias.as_ref(), &shape)?,
            in_place,
            span,
        };
        check_factor("alpha", matmul.alpha, problem.epilogue_dtype())?;
        check_factor("beta", matmul.beta, problem.epilogue_dtype())?;
        problem.simplify_batches();
        Ok(problem)
    }

    /// Whether the output has no elements.
    pub fn is_empty(&self) -> bool {
        self.m == 0 || self.n == 0 || self.batches == 0
    }

    /// A or B.
    pub fn operand(&self, side: Side) -> &View {
        [&self.a, &self.b][side as usize]
    }

    /// A's scales, or B's.
    pub fn scales(&self, side: Side) -> Option<&Scales> {
        [&self.scale_a, &self.scale_b][side as usize].as_ref()
    }

    /// The type in which alpha, C and the bias are applied: f64 if any tensor is, as f32 might not
    /// hold its values.
    pub(crate) fn epilogue_dtype(&self) -> DType {
        match self.views().any(|view| view.dtype == DType::F64) {
            true => DType::F64,
            false => DType::F32,
        }
    }

    /// A, B, the output, and whichever other tensors there are.
    pub(crate) fn views(&self) -> impl Iterator<Item = &View> {
        let scales = [&self.scale_a, &self.scale_b].into_iter().flatten();
        ([&self.a, &self.b, &self.out].into_iter())
            .chain(scales.map(|scales| &scales.view))
            .chain([&self.c, &self.bias].into_iter().flatten())
    }

    pub(crate) fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let scales = [&mut self.scale_a, &mut self.scale_b].into_iter().flatten();
        ([&mut self.a, &mut self.b, &mut self.out].into_iter())
            .chain(scales.map(|scales| &mut scales.view))
            .chain([&mut self.c, &mut self.bias].into_iter().flatten())
    }
}

/// The shape of `A B`, with batches broadcast as in NumPy.
pub fn product_shape(a: &[usize], b: &[usize]) -> Result<Vec<usize>, Error> {
    let (a_batch, [m, k]) = split_matrix("A", a)?;
    let (b_batch, [b_rows, n]) = split_matrix("B", b)?;
    if k != b_rows {
        return Err(Error::InnerDimensions {
            a: a.into(),
            b: b.into(),
        });
    }
    let from_end = |batch: &[usize], dim| batch.iter().rev().nth(dim).copied().unwrap_or(1);
    let batch = (0..a_batch.len().max(b_batch.len())).rev().map(|dim| {
        match (from_end(a_batch, dim), from_end(b_batch, dim)) {
            (1, extent) | (extent, 1) => Ok(extent),
            (left, right) if left == right => Ok(left),
            _ => Err(Error::Batches {
                a: a.into(),
                b: b.into(),
            }),
        }
    });
    batch.chain([Ok(m), Ok(n)]).collect()
}

fn split_matrix<'a>(
    name: &'static str,
    shape: &'a [usize],
) -> Result<(&'a [usize], [usize; 2]), Error> {
    let (batch, matrix) = shape.split_last_chunk().ok_or_else(|| Error::Rank {
        name,
        shape: shape.into(),
    })?;
    Ok((batch, *matrix))
}

/// Checks what can be told from each tensor alone, and returns the longest span.
fn check_each(matmul: &Matmul<Geometry>) -> Result<usize, Error> {
    if matmul.beta != 0.0 && matmul.c.is_none() {
        return Err(Error::MissingC);
    }
    for (name, operand, scale) in [
        ("A", &matmul.a, &matmul.scale_a),
        ("B", &matmul.b, &matmul.scale_b),
    ] {
        let dtype = operand.dtype;
        if dtype.is_integer() && scale.is_none() {
            return Err(Error::MissingScale { name });
        } else if !dtype.is_quantized() && scale.is_some() {
            let expected = "i8, e4m3 or e5m2 to have a scale";
            return Err(Error::DType {
                name,
                dtype,
                expected,
            });
        }
    }

    let mut longest = 0;
    for (which, tensor) in matmul.inputs().chain([(Tensor::Out, &matmul.out)]) {
        let (name, dtype) = (which.name(), tensor.dtype);
        tensor.check(name)?;
        let wrong_type = |expected| {
            Err(Error::DType {
                name,
                dtype,
                expected,
            })
        };
        match which {
            Tensor::Operand(_) => {}
            _ if tensor.tiles.is_some() => return Err(Error::Tiled { name }),
            Tensor::Scales(_) if dtype != DType::F32 => return wrong_type("f32"),
            _ if dtype.is_integer() => return wrong_type("a float"),
            _ => {}
        }
        longest = longest.max(tensor.offset + tensor.span());
    }
    Ok(longest)
}

/// A factor beyond the range of the type that it is applied in would become zero or infinite.
fn check_factor(name: &'static str, value: f64, dtype: DType) -> Result<(), Error> {
    let is_held = dtype == DType::F64 || (value as f32).is_normal();
    if is_held || value == 0.0 || !value.is_finite() {
        return Ok(());
    }
    let value = format!("{value:e}");
    Err(Error::Factor { name, value })
}

fn common_dtype(matmul: &Matmul<Geometry>) -> DType {
    match (matmul.a.dtype, matmul.b.dtype) {
        (a, b) if b.is_quantized() || a.holds(b) => a,
        (a, b) if b.holds(a) => b,
        _ => DType::F32,
    }
}
