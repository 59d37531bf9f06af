//! Tensors that are read one element at a time: scales, C and the bias.

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use super::addressing::{Addressing, AddressingLaunch};
use super::codec::unpack;
use crate::backend::arguments::buffer;
use crate::format::Format;
use crate::problem::{Scales, View};

/// A tensor whose elements `C` carries.
#[derive(CubeType, CubeLaunch)]
pub struct Scalars<C: Scalar> {
    data: Box<[C]>,
    addressing: Addressing,
    #[cube(comptime)]
    format: Format,
}

impl<C: Scalar> ScalarsLaunch<C> {
    pub fn bind(view: &View, memory: BufferBinding, format: Format) -> Self {
        let addressing = AddressingLaunch::of(view, &memory);
        Self::new(buffer(memory), addressing, format)
    }
}

#[cube]
impl<C: Scalar> Scalars<C> {
    pub fn get<T: Scalar>(&self, batch: &Sequence<u32>, row: u32, column: u32) -> T {
        let per_carrier = comptime!(self.format.per_carrier() as usize);
        let index = self.addressing.element(batch, row, column);
        unpack::<C, T>(
            self.data[index / per_carrier],
            (index % per_carrier) as u32,
            self.format,
        )
    }
}

/// An operand's scales, by the operand's own rows and columns.
#[derive(CubeType, CubeLaunch)]
pub struct ScaleTensor {
    data: Box<[f32]>,
    addressing: Addressing,
    #[cube(comptime)]
    block_rows: u32,
    #[cube(comptime)]
    block_columns: u32,
}

impl ScaleTensorLaunch {
    pub fn bind(scales: &Scales, memory: BufferBinding) -> Self {
        let addressing = AddressingLaunch::of(&scales.view, &memory);
        Self::new(buffer(memory), addressing, scales.block[0], scales.block[1])
    }
}

#[cube]
impl ScaleTensor {
    /// The scale of an element.
    pub fn get(&self, batch: &Sequence<u32>, row: u32, column: u32) -> f32 {
        self.data[self.index(batch, row, column)]
    }

    /// Its address, for inline PTX.
    pub fn address(&self, batch: &Sequence<u32>, row: u32, column: u32) -> *const f32 {
        let index = self.index(batch, row, column);
        self.data.slice(index, index + 1).as_ptr()
    }

    fn index(&self, batch: &Sequence<u32>, row: u32, column: u32) -> usize {
        (self.addressing).element(batch, row / self.block_rows, column / self.block_columns)
    }
}
