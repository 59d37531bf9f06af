//! An operand as a plain buffer in global memory.

#![allow(missing_docs, reason = "CubeCL's macros generate items without any")]

use cubecl::prelude::*;

use crate::kernel::addressing::{Addressing, AddressingLaunch, Scalars, ScalarsLaunch, buffer};
use crate::kernel::types::{Acc, Elem, Stored, StoredWidth};
use crate::{Binding, Cursor, StageVector};

/// [`Load::width`](crate::Load::width) neighbouring elements of an operand's row, as stored.
pub type GlobalVector = Vector<Stored, StoredWidth>;

/// The kernel argument that any operand can be: whatever its strides, offset, tiles and type.
#[derive(CubeType, CubeLaunch)]
pub struct GlobalTensor {
    data: Box<[GlobalVector]>,
    addressing: Addressing,
    scale: ComptimeOption<Scalars<f32>>,
}

impl GlobalTensorLaunch {
    pub(crate) fn bind(binding: Binding<'_>) -> Self {
        let Binding {
            operand,
            memory,
            scale_memory,
            ..
        } = binding;
        let scale = operand.scale.as_ref().zip(scale_memory);
        let addressing = AddressingLaunch::of(&operand.view, &memory);
        Self::new(
            buffer(memory),
            addressing,
            scale
                .map(|(view, memory)| ScalarsLaunch::bind(view, memory))
                .into(),
        )
    }
}

#[cube]
impl GlobalTensor {
    /// What belongs in the stage at `row` and `column`: read as widely as the operand allows,
    /// converted or dequantized, and zero beyond the operand's edge.
    pub fn read(&self, cursor: &Cursor, row: u32, column: u32) -> StageVector {
        let load = comptime!(cursor.load);
        let mut vector = StageVector::empty();
        #[unroll]
        for part in 0..load.stage.width / load.width {
            let first = part * load.width;
            let stored = self.data[self.index(cursor, row, column + first)];
            let inside = cursor.contains(row, column + first);
            #[unroll]
            for i in 0..load.width {
                let value = self.convert(
                    stored.extract(i as usize),
                    cursor,
                    row,
                    column + (first + i),
                );
                vector.insert(
                    (first + i) as usize,
                    select(inside, value, Elem::from_int(0)),
                );
            }
        }
        vector
    }

    /// The address of an element, for inline PTX; `column` is a multiple of
    /// [`Load::width`](crate::Load::width). Beyond the edge, it is that of the operand's first.
    pub fn address(&self, cursor: &Cursor, row: u32, column: u32) -> *const GlobalVector {
        let index = self.index(cursor, row, column);
        self.data.slice(index, index + 1).as_ptr()
    }

    fn index(&self, cursor: &Cursor, row: u32, column: u32) -> usize {
        locate(&self.addressing, cursor, row, column) / comptime!(cursor.load.width as usize)
    }

    fn convert(&self, stored: Stored, cursor: &Cursor, row: u32, column: u32) -> Elem {
        #[comptime]
        match &self.scale {
            ComptimeOption::Some(scale) => {
                let scale = scale.data[locate(&scale.addressing, cursor, row, column)];
                Elem::cast_from(Acc::cast_from(stored) * Acc::cast_from(scale))
            }
            ComptimeOption::None => Elem::cast_from(stored),
        }
    }
}

/// A place beyond the edge is sent to the first element rather than skipped: loads with no branch
/// between them can all be in flight at once.
#[cube]
fn locate(addressing: &Addressing, cursor: &Cursor, row: u32, column: u32) -> usize {
    let element = addressing.element(&cursor.batch, cursor.row + row, cursor.column + column);
    select(cursor.contains(row, column), element, addressing.offset)
}
