//! An operand as a plain buffer in global memory.

#![allow(missing_docs, reason = "CubeCL's macros generate items without any")]

use cubecl::prelude::*;

use super::{Binding, Cursor};
use crate::backend::arguments::buffer;
use crate::backend::types::{Elem, Stored, StoredWidth};
use crate::memory::addressing::{Addressing, AddressingLaunch};
use crate::memory::codec::unpack;
use crate::memory::scalars::{ScaleTensor, ScaleTensorLaunch};
use crate::stage::StageVector;

/// [`Load::width`](crate::Load::width) neighbouring elements of an operand's row, as stored:
/// in bytes if they are fp8, and in words if the device lacks their type.
pub type GlobalVector = Vector<Stored, StoredWidth>;

/// The kernel argument that any operand can be: whatever its strides, offset, tiles and type.
#[derive(CubeType, CubeLaunch)]
pub struct GlobalTensor {
    data: Box<[GlobalVector]>,
    addressing: Addressing,
    scales: ComptimeOption<ScaleTensor>,
}

impl GlobalTensorLaunch {
    pub(crate) fn bind(binding: Binding<'_>) -> Self {
        let Binding {
            operand,
            memory,
            scale_memory,
            ..
        } = binding;
        let scales = operand.scales.as_ref().zip(scale_memory);
        let scales = scales.map(|(scales, memory)| ScaleTensorLaunch::bind(scales, memory));
        let addressing = AddressingLaunch::of(&operand.view, &memory);
        Self::new(buffer(memory), addressing, scales.into())
    }
}

#[cube]
impl GlobalTensor {
    /// What belongs in the stage at `row` and `column`: read as widely as the operand allows,
    /// converted or dequantized, and zero beyond the operand's edge.
    pub fn read(&self, cursor: &Cursor, row: u32, column: u32) -> StageVector {
        let load = comptime!(cursor.load);
        let per_carrier = comptime!(load.format().per_carrier());
        let mut vector = StageVector::empty();
        #[unroll]
        for part in 0..load.stage.width / load.width {
            let first = column + part * load.width;
            let element = self.element(cursor, row, first);
            let stored = self.data[element / comptime!(load.width.max(per_carrier) as usize)];
            let inside = cursor.contains(row, first);
            #[unroll]
            for i in 0..load.width {
                let carrier = stored.extract((i / per_carrier) as usize);
                let value = if comptime!(load.dtype == load.stage.dtype) {
                    Elem::cast_from(carrier)
                } else {
                    let place = (element as u32 + i) % per_carrier;
                    let value = unpack::<Stored, Elem>(carrier, place, comptime!(load.format()));
                    self.scaled(value, cursor, row, first + i, inside)
                };
                vector.insert(
                    (part * load.width + i) as usize,
                    select(inside, value, Elem::from_int(0)),
                );
            }
        }
        vector
    }

    /// The address of an element, for inline PTX; `column` is a multiple of
    /// [`Load::width`](crate::Load::width). Beyond the edge, it is that of the operand's first.
    pub fn address(&self, cursor: &Cursor, row: u32, column: u32) -> *const GlobalVector {
        let index = self.element(cursor, row, column) / comptime!(cursor.load.width as usize);
        self.data.slice(index, index + 1).as_ptr()
    }

    /// A place beyond the edge is sent to the first element rather than skipped: loads with no branch
    /// between them can all be in flight at once.
    fn element(&self, cursor: &Cursor, row: u32, column: u32) -> usize {
        let element =
            (self.addressing).element(&cursor.batch, cursor.row + row, cursor.column + column);
        select(
            cursor.contains(row, column),
            element,
            self.addressing.offset,
        )
    }

    fn scaled(&self, value: Elem, cursor: &Cursor, row: u32, column: u32, inside: bool) -> Elem {
        #[comptime]
        match &self.scales {
            ComptimeOption::Some(scales) => {
                let row = select(inside, cursor.row + row, 0);
                let column = select(inside, cursor.column + column, 0);
                value * Elem::cast_from(scales.get(&cursor.batch, row, column))
            }
            ComptimeOption::None => value,
        }
    }
}
