//! The element types of matrices.

use std::{fmt, str::FromStr};

use cubecl::ir::{ElemType, FloatKind, IntKind};
use serde::{Deserialize, Serialize};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum DType {
    /// IEEE double precision.
    F64,
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The top 16 bits of an `f32`.
    BF16,
    /// Signed bytes: a quantized operand, which needs a scale.
    I8,
}

/// A name or a CubeCL type that is no [`DType`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown dtype `{0}`, expected one of `f64`, `f32`, `f16`, `bf16`, `i8`")]
pub struct UnknownDType(pub String);

impl DType {
    /// The types that a product can have.
    pub const FLOATS: [Self; 4] = [Self::F64, Self::F32, Self::F16, Self::BF16];

    /// The type of this name, if a product can have it.
    pub fn float_named(name: &str) -> Option<Self> {
        name.parse()
            .ok()
            .filter(|dtype| Self::FLOATS.contains(dtype))
    }

    /// Bytes in one element.
    pub const fn size(self) -> u32 {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::I8 => 1,
        }
    }

    /// The type in which products of this type are summed.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F64 => Self::F64,
            _ => Self::F32,
        }
    }

    /// The short name, which PTX uses too.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F64 => "f64",
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I8 => "i8",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = UnknownDType;

    fn from_str(name: &str) -> Result<Self, UnknownDType> {
        match name.to_ascii_lowercase().as_str() {
            "f64" | "fp64" | "float64" | "double" => Ok(Self::F64),
            "f32" | "fp32" | "float32" | "float" => Ok(Self::F32),
            "f16" | "fp16" | "float16" | "half" => Ok(Self::F16),
            "bf16" | "bfloat16" => Ok(Self::BF16),
            "i8" | "int8" => Ok(Self::I8),
            _ => Err(UnknownDType(name.into())),
        }
    }
}

impl TryFrom<String> for DType {
    type Error = UnknownDType;

    fn try_from(name: String) -> Result<Self, UnknownDType> {
        name.parse()
    }
}

impl From<DType> for ElemType {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F64 => Self::Float(FloatKind::F64),
            DType::F32 => Self::Float(FloatKind::F32),
            DType::F16 => Self::Float(FloatKind::F16),
            DType::BF16 => Self::Float(FloatKind::BF16),
            DType::I8 => Self::Int(IntKind::I8),
        }
    }
}

impl TryFrom<ElemType> for DType {
    type Error = UnknownDType;

    fn try_from(elem: ElemType) -> Result<Self, UnknownDType> {
        let mut all = Self::FLOATS.into_iter().chain([Self::I8]);
        all.find(|&dtype| ElemType::from(dtype) == elem)
            .ok_or_else(|| UnknownDType(elem.to_string()))
    }
}
