//! The one layout of a stage, which TMA writes and wgmma reads natively.

use std::fmt;

use cubecl::prelude::*;
use serde::{Deserialize, Serialize};

use crate::dtype::DType;

/// Rows after which every swizzle repeats.
pub(crate) const PERIOD: u32 = 8;

/// How the 16-byte chunks of a panel's rows are permuted, so that a column spreads over all banks.
/// It is written as its span in bytes, with 0 for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
#[non_exhaustive]
pub enum Swizzle {
    /// Panels one chunk wide.
    None,
    /// Panels of 32 bytes.
    B32,
    /// Panels of 64 bytes.
    B64,
    /// Panels of 128 bytes.
    B128,
}

impl Swizzle {
    /// From the narrowest to the widest.
    pub const ALL: [Self; 4] = [Self::None, Self::B32, Self::B64, Self::B128];

    /// Bytes in one row of a panel.
    pub const fn span(self) -> u32 {
        16 << self as u32
    }
}

impl From<Swizzle> for u32 {
    fn from(swizzle: Swizzle) -> Self {
        if swizzle == Swizzle::None {
            0
        } else {
            swizzle.span()
        }
    }
}

impl TryFrom<u32> for Swizzle {
    type Error = String;

    fn try_from(span: u32) -> Result<Self, String> {
        let found = Self::ALL
            .into_iter()
            .find(|&swizzle| u32::from(swizzle) == span);
        found.ok_or_else(|| format!("a swizzle is 0, 32, 64 or 128 bytes, not {span}"))
    }
}

impl From<Swizzle> for TensorMapSwizzle {
    fn from(swizzle: Swizzle) -> Self {
        [Self::None, Self::B32, Self::B64, Self::B128][swizzle as usize]
    }
}

impl fmt::Display for Swizzle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            _ => write!(f, "{}", self.span()),
        }
    }
}

/// Where the elements of one stage lie in shared memory.
///
/// Rows and columns are the operand's as it is stored, so memory runs along a row. The rows are cut
/// into panels one swizzle span wide, which lie one after another:
///
/// ```text
///            panel 0       panel 1         128-byte swizzle: in row r,
/// row 0   | 0 1 2 .. 7 | 0 1 2 .. 7 |      chunk c lies at c ^ (r % 8)
/// row 1   | 1 0 3 .. 6 | 1 0 3 .. 6 |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct StageLayout {
    /// The type of the elements.
    pub dtype: DType,
    /// How many rows there are: a multiple of 8.
    pub rows: u32,
    /// How many columns there are: a whole number of panels.
    pub columns: u32,
    /// The swizzle, and with it the width of a panel.
    pub swizzle: Swizzle,
    /// Elements in a [`StageVector`](crate::StageVector): 16 bytes, where the device can.
    pub width: u32,
}

impl StageLayout {
    /// Bytes in the stage.
    pub fn bytes(&self) -> u32 {
        self.rows * self.columns * self.dtype.size()
    }

    /// Vectors in the stage.
    pub fn vectors(&self) -> u32 {
        self.rows * self.columns / self.width
    }

    /// Columns in one panel.
    pub fn panel_columns(&self) -> u32 {
        self.swizzle.span() / self.dtype.size()
    }

    /// Panels in the stage.
    pub fn panels(&self) -> u32 {
        self.columns / self.panel_columns()
    }

    pub(crate) fn panel_bytes(&self) -> u32 {
        self.rows * self.swizzle.span()
    }

    pub(crate) fn vector_bytes(&self) -> u32 {
        self.width * self.dtype.size()
    }
}

/// Bytes from the start of a stage to an element.
#[cube]
pub(crate) fn offset(row: u32, column: u32, #[comptime] layout: StageLayout) -> u32 {
    let span = layout.swizzle.span();
    let byte = column * layout.dtype.size();
    // The hardware XORs address bits 7 and up into bits 4 and up. Panels start on the pattern's
    // period, so those bits depend on the row alone.
    let key = row / (128 / span) % (span / 16);
    byte / span * layout.panel_bytes() + row * span + ((byte % span) ^ (key * 16))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offsets on which the PTX manual's canonical layouts and CUTLASS's swizzle atoms agree.
    #[test]
    fn elements_lie_where_the_hardware_puts_them() {
        use {DType::*, Swizzle::*};
        let cases = [
            (B128, F16, [128, 64], [1, 0], 144),
            (B128, F16, [128, 64], [77, 45], 9866),
            (B64, F16, [64, 64], [6, 40], 4512),
            (B32, F16, [64, 64], [13, 25], 2466),
            (None, F16, [64, 64], [10, 27], 3238),
            (B128, F32, [64, 32], [19, 13], 2436),
            (B128, F16, [64, 256], [45, 201], 30402),
            (B64, F16, [64, 64], [22, 37], 5562),
            (B32, F16, [64, 64], [13, 21], 2490),
        ];
        for (swizzle, dtype, [rows, columns], [row, column], expected) in cases {
            let layout = StageLayout {
                dtype,
                rows,
                columns,
                swizzle,
                width: 1,
            };
            assert_eq!(offset(row, column, layout), expected, "{layout:?}");
        }
    }
}
