//! CubeCL's types and constants as cells.

use std::ops::Range;

use cubecl_ir::{
    ConstantValue, ElemType, FloatKind, OpaqueType,
    attributes::ZeroAttr,
    interfaces::{ConstantAttr, ScalarType},
    types::{
        ArrayType, AtomicType, PointerType, VectorType,
        aggregate::{CheckedPtrType, SliceType},
        barrier::{BarrierTokenType, BarrierType},
        cuda::TensorMapType,
        matrix::MatrixType,
    },
};
use pliron::{
    attribute::{Attribute, attr_cast},
    printable::Printable,
    r#type::{TypeHandle, Typed, type_cast},
};

use super::{Lowering, Result};
use crate::{
    fault::fault,
    lanes::{LANES, Reg},
    scalar::Scalar,
};

/// What one unit holds of a type: `count` elements, with vectors and arrays flattened.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub scalar: Scalar,
    pub count: usize,
}

impl Shape {
    pub fn cells(self) -> usize {
        self.count * self.scalar.cells()
    }

    pub fn size(self) -> usize {
        self.count * self.scalar.size()
    }
}

impl Lowering<'_> {
    pub(super) fn shape(&mut self, of: impl Typed) -> Result<Shape> {
        let handle = of.get_type(self.ctx);
        if let Some(&shape) = self.shapes.get(&handle) {
            return Ok(shape);
        }
        let ty = handle.deref(self.ctx);
        let many = |scalar, count| Shape { scalar, count };
        let repeat = |inner: Shape, times| many(inner.scalar, inner.count * times);
        let shape = if let Some(scalar) = type_cast::<dyn ScalarType>(&*ty) {
            many(self.scalar(scalar.elem_type(self.ctx))?, 1)
        } else if let Some(vector) = ty.downcast_ref::<VectorType>() {
            repeat(self.shape(vector.inner)?, vector.vectorization)
        } else if let Some(array) = ty.downcast_ref::<ArrayType>() {
            repeat(self.shape(array.inner)?, array.length)
        } else if let Some(atomic) = ty.downcast_ref::<AtomicType>() {
            self.shape(atomic.inner)?
        } else if let Some(matrix) = ty.downcast_ref::<MatrixType>() {
            let elements = matrix.shape.num_elems(matrix.ident);
            repeat(self.shape(matrix.elem_ty)?, elements / LANES)
        } else if ty.is::<BarrierType>() && !self.device.supports_type(OpaqueType::Barrier) {
            return Err(fault!(
                Unsupported,
                "the {} has no barriers",
                self.model.title()
            ));
        } else if ty.is::<PointerType>()
            || ty.is::<TensorMapType>()
            || ty.is::<BarrierType>()
            || ty.is::<BarrierTokenType>()
        {
            many(Scalar::U64, 1)
        } else if ty.is::<SliceType>() {
            many(Scalar::U32, 2 + 2 * self.index.cells())
        } else if ty.is::<CheckedPtrType>() {
            many(Scalar::U32, 3)
        } else {
            let ty = handle.disp(self.ctx);
            return Err(fault!(UnknownInstruction, "the type {ty} is not modelled"));
        };
        self.shapes.insert(handle, shape);
        Ok(shape)
    }

    pub(super) fn scalar(&self, element: ElemType) -> Result<Scalar> {
        if !self.device.supports_type(element) {
            return Err(fault!(
                Unsupported,
                "the {} has no {element}",
                self.model.title()
            ));
        }
        match element {
            ElemType::Index => Some(self.index),
            _ => scalar_of(element),
        }
        .ok_or_else(|| fault!(UnknownInstruction, "the type {element} is not modelled"))
    }

    /// The cells that hold field `index` of a vector, an array, a slice or a checked pointer.
    pub(super) fn field(&mut self, of: TypeHandle, index: usize) -> Result<Range<usize>> {
        let ty = of.deref(self.ctx);
        let (start, width) = if ty.is::<SliceType>() || ty.is::<CheckedPtrType>() {
            let width = if ty.is::<SliceType>() {
                self.index.cells()
            } else {
                1
            };
            index
                .checked_sub(1)
                .map_or((0, 2), |index| (2 + index * width, width))
        } else if let Some(array) = ty.downcast_ref::<ArrayType>() {
            let width = self.shape(array.inner)?.cells();
            (index * width, width)
        } else {
            let width = self.shape(of)?.scalar.cells();
            (index * width, width)
        };
        match start + width <= self.shape(of)?.cells() {
            true => Ok(start..start + width),
            false => Err(fault!(
                OutOfBounds,
                "{} has no element {index}",
                of.disp(self.ctx)
            )),
        }
    }

    /// A constant, repeated to fill `shape`.
    pub(super) fn literal(&mut self, value: &dyn Attribute, shape: Shape) -> Result<Vec<Reg>> {
        let constant = || attr_cast::<dyn ConstantAttr>(value).map(|c| c.as_const_val(self.ctx));
        let bits = match value.is::<ZeroAttr>() {
            true => 0,
            false => match constant() {
                Some(ConstantValue::Int(value)) => shape.scalar.truncate(value as u64),
                Some(ConstantValue::UInt(value)) => shape.scalar.truncate(value),
                Some(ConstantValue::Float(value)) => shape.scalar.encode(value),
                Some(ConstantValue::Bool(value)) => value.into(),
                _ => return Err(fault!(UnknownInstruction, "the constant {value:?}")),
            },
        };
        let element = self.b.constant_cells(bits, shape.scalar.cells());
        Ok(element.repeat(shape.count))
    }
}

/// The simulator's name for an element type of fixed size, if it models it.
pub fn scalar_of(element: ElemType) -> Option<Scalar> {
    Some(match element {
        ElemType::Bool => Scalar::Bool,
        ElemType::UInt(_) => Scalar::Unsigned(element.size() as u8),
        ElemType::Int(_) => Scalar::Signed(element.size() as u8),
        ElemType::Float(FloatKind::E4M3) => Scalar::E4m3,
        ElemType::Float(FloatKind::E5M2) => Scalar::E5m2,
        ElemType::Float(FloatKind::F16) => Scalar::F16,
        ElemType::Float(FloatKind::BF16) => Scalar::Bf16,
        ElemType::Float(FloatKind::TF32) => Scalar::Tf32,
        ElemType::Float(FloatKind::F32 | FloatKind::Flex32) => Scalar::F32,
        ElemType::Float(FloatKind::F64) => Scalar::F64,
        _ => return None,
    })
}
