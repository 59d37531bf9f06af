//! wgmma's matrix descriptors (PTX ISA 9.7.15.5.1.2), read from their bits.

use crate::tensor_map::swizzle;

/// The bits that mean something: start, the two offsets, and the swizzle.
const FIELDS: u64 = 0xC000_3FFF_3FFF_3FFF;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    start: u32,
    leading_offset: u32,
    stride_offset: u32,
    /// The swizzle's span; 16 for none.
    span: u32,
    pub mn_major: bool,
    element_size: u32,
}

impl Descriptor {
    /// `None` if a reserved bit or the base offset is set.
    pub fn decode(bits: u64, mn_major: bool, element_size: usize) -> Option<Descriptor> {
        let field = |shift: u32| (bits >> shift & 0x3FFF) as u32 * 16;
        (bits & !FIELDS == 0).then(|| Descriptor {
            start: field(0),
            leading_offset: field(16),
            stride_offset: field(32),
            span: [16, 128, 64, 32][(bits >> 62) as usize],
            mn_major,
            element_size: element_size as u32,
        })
    }

    /// The shared address of element `(mn, k)` of one instruction's operand.
    #[inline]
    pub fn address(&self, mn: u32, k: u32) -> u32 {
        let Descriptor {
            leading_offset: leading,
            stride_offset: stride,
            span,
            ..
        } = *self;
        let (mn_byte, k_byte) = (mn * self.element_size, k * self.element_size);
        let offset = match (self.mn_major, span) {
            (false, 16) => mn / 8 * stride + mn % 8 * 16 + k_byte / 16 * leading + k_byte % 16,
            (false, _) => mn / 8 * stride + mn % 8 * span + k_byte,
            (true, 16) => mn_byte / 16 * stride + mn_byte % 16 + k / 8 * leading + k % 8 * 16,
            (true, _) => {
                let panel = mn_byte >> span.trailing_zeros();
                panel * leading + (mn_byte & (span - 1)) + k / 8 * stride + k % 8 * span
            }
        };
        swizzle(self.start + offset, span)
    }

    /// Visits each 16-byte chunk of the lines `mn`, with its first element and its address. The
    /// chunk's elements run along the major dimension.
    #[inline(always)]
    pub fn chunks(&self, mn: std::ops::Range<u32>, mut visit: impl FnMut(u32, u32, u32)) {
        let per_chunk = 16 / self.element_size as usize;
        let (mn_step, k_step) = if self.mn_major {
            (per_chunk, 1)
        } else {
            (1, per_chunk)
        };
        for mn in mn.step_by(mn_step) {
            for k in (0..2 * per_chunk as u32).step_by(k_step) {
                visit(mn, k, self.address(mn, k));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where CUTLASS's canonical layouts put element `(mn, k)` of a tile at address 0, and the
    /// descriptor of the K step that holds it.
    #[test]
    fn elements_are_where_the_canonical_layouts_put_them() {
        const K: bool = false;
        const MN: bool = true;
        let vectors = [
            (K, 2, (1, 0), 0x4000_0040_0001_0000, 144),
            (K, 2, (77, 45), 0x4000_0040_0001_0004, 9866),
            (K, 2, (6, 40), 0x8000_0020_0001_0100, 4512),
            (K, 2, (13, 25), 0xC000_0010_0001_0080, 2466),
            (K, 2, (10, 27), 0x0000_0008_0040_0080, 3238),
            (K, 4, (19, 13), 0x4000_0040_0001_0002, 2436),
            (K, 1, (35, 100), 0x4000_0040_0001_0006, 4564),
            (MN, 2, (70, 3), 0x4000_0040_0200_0000, 8636),
            (MN, 2, (201, 45), 0x4000_0040_0200_0100, 30402),
            (MN, 2, (37, 22), 0x8000_0020_0100_0040, 5562),
            (MN, 2, (21, 13), 0xC000_0010_0080_0000, 2490),
            (MN, 2, (19, 26), 0x0000_0040_0008_0010, 2470),
        ];
        for (major, size, (mn, k), bits, address) in vectors {
            let descriptor = Descriptor::decode(bits, major, size).unwrap();
            assert_eq!(
                descriptor.address(mn, k % (32 / size as u32)),
                address,
                "{bits:#x}"
            );
        }
    }

    #[test]
    fn reserved_bits_and_the_base_offset_are_refused() {
        for bit in [14, 30, 46, 49, 61] {
            assert_eq!(Descriptor::decode(1 << bit, false, 2), None);
        }
    }
}
