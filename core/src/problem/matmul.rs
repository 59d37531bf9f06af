//! The product that a caller asks for.

use cubecl::prelude::Client;

use crate::{Error, Geometry, Matrix, Problem};

/// `out = alpha * A B + beta * C + bias`, over [`Matrix`] to run it or [`Geometry`] to plan it.
///
/// A is `[.., M, K]`, B is `[.., K, N]` and out is `[.., M, N]`. Batches broadcast as in NumPy, and
/// so do C and the bias, to the shape of out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Matmul<T = Matrix> {
    /// The left operand.
    pub a: T,
    /// The right operand.
    pub b: T,
    /// Where the result goes.
    pub out: T,
    /// What an `i8` A is multiplied by.
    pub scale_a: Option<T>,
    /// What an `i8` B is multiplied by.
    pub scale_b: Option<T>,
    /// The factor of the product.
    pub alpha: f64,
    /// The factor of C.
    pub beta: f64,
    /// A matrix to add.
    pub c: Option<T>,
    /// A vector, or anything else that broadcasts, to add.
    pub bias: Option<T>,
}

impl<T> Matmul<T> {
    /// `out = A B`.
    pub fn new(a: T, b: T, out: T) -> Self {
        Self {
            a,
            b,
            out,
            scale_a: None,
            scale_b: None,
            alpha: 1.0,
            beta: 0.0,
            c: None,
            bias: None,
        }
    }

    /// Multiplies the product by `alpha`. A and B are not read if it is zero.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Adds `beta * c`. C may be the output itself, and is not read if `beta` is zero.
    pub fn beta(self, beta: f64, c: T) -> Self {
        Self {
            beta,
            c: Some(c),
            ..self
        }
    }

    /// Adds `bias`: `[N]` for one value a column, `[M, 1]` for one a row.
    pub fn bias(self, bias: T) -> Self {
        Self {
            bias: Some(bias),
            ..self
        }
    }

    /// Dequantizes an `i8` A with `f32` scales: `[1]`, `[M]`, or a shape that broadcasts to A's.
    pub fn scale_a(self, scale: T) -> Self {
        Self {
            scale_a: Some(scale),
            ..self
        }
    }

    /// Dequantizes an `i8` B with `f32` scales: `[1]`, `[N]`, or a shape that broadcasts to B's.
    pub fn scale_b(self, scale: T) -> Self {
        Self {
            scale_b: Some(scale),
            ..self
        }
    }

    /// The same product over other tensors.
    pub fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> Matmul<U> {
        Matmul {
            a: convert(&self.a),
            b: convert(&self.b),
            out: convert(&self.out),
            scale_a: self.scale_a.as_ref().map(&mut convert),
            scale_b: self.scale_b.as_ref().map(&mut convert),
            alpha: self.alpha,
            beta: self.beta,
            c: self.c.as_ref().map(&mut convert),
            bias: self.bias.as_ref().map(&mut convert),
        }
    }

    /// C, unless `beta` is zero: a NaN in it must not reach the result then.
    pub(crate) fn addend(&self) -> Option<&T> {
        self.c.as_ref().filter(|_| self.beta != 0.0)
    }

    /// Every tensor that is read, under the name that errors give it.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = (&'static str, &T)> {
        let inputs = [
            ("A", Some(&self.a)),
            ("B", Some(&self.b)),
            ("A's scale", self.scale_a.as_ref()),
            ("B's scale", self.scale_b.as_ref()),
            ("C", self.addend()),
            ("the bias", self.bias.as_ref()),
        ];
        inputs
            .into_iter()
            .filter_map(|(name, tensor)| Some((name, tensor?)))
    }

    /// The inputs, and the output.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &T> {
        self.inputs().map(|(_, input)| input).chain([&self.out])
    }
}

impl Matmul<Geometry> {
    /// Checks that the shapes and types describe a product.
    pub fn problem(&self) -> Result<Problem, Error> {
        Problem::new(self, false)
    }
}

impl Matmul<Matrix> {
    /// Checks the shapes and types, and that `client` can read and write the memory safely.
    pub fn check<'a>(&'a self, client: &'a Client) -> Result<CheckedMatmul<'a>, Error> {
        let in_place = self.addend().is_some_and(|c| c.is(&self.out));
        let problem = Problem::new(&self.map(Matrix::geometry), in_place)?;
        self.out.check("the output", client)?;
        for (name, input) in self.inputs() {
            input.check(name, client)?;
            if input.overlaps(&self.out) && !(in_place && name == "C") {
                return Err(Error::Overlap { name });
            }
        }
        Ok(CheckedMatmul {
            client,
            matmul: self,
            problem,
        })
    }
}

/// A product whose tensors are known to hold all that its [`Problem`] reads and writes.
pub struct CheckedMatmul<'a> {
    pub(crate) client: &'a Client,
    pub(crate) matmul: &'a Matmul,
    pub(crate) problem: Problem,
}

impl CheckedMatmul<'_> {
    /// What a plan has to serve.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }
}
