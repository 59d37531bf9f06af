//! wgmma for every type, major and swizzle, on tiles that the host lays out in TMA's panels.

use cubecl::prelude::*;
use half::{bf16, f16};

use crate::{
    common::{Bench, ONE, integers},
    ptx::address_of,
};

const N: usize = 64;
/// Each operand is 64 lines of 128 bytes of K, which is four instructions' worth.
const TILE: usize = 64 * 128;

#[cube(launch)]
fn multiply(
    image: &[u32],
    descriptors: &[u64],
    output: &mut [f32],
    #[comptime] form: String,
    #[comptime] tail: String,
) {
    let list = comptime!(
        (0..N / 2)
            .map(|i| format!("d{i}"))
            .collect::<Vec<_>>()
            .join(", ")
    );
    gpu_asm!(".reg .f32 d<32>;");
    let mut tiles = Shared::<[u32]>::new_aligned_slice(comptime!(TILE / 2), 1024usize);
    for i in range_stepped(UNIT_POS as usize, image.len(), 128usize) {
        tiles[i] = image[i];
    }
    sync_async_proxy_shared();
    sync_cube();
    let start = (address_of::<u32>(&tiles) / 16) as u64;
    gpu_asm!("wgmma.fence.sync.aligned;");
    for step in 0..4usize {
        gpu_asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {}, 0; wgmma.mma_async.sync.aligned.{form} {{{list}}}, {}, {}, p, {tail}; }}",
            in(_) step as u32, in(_) descriptors[step] + start, in(_) descriptors[4 + step] + start + 512
        );
    }
    gpu_asm!("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
    #[unroll]
    for i in 0..32u32 {
        let sum: f32;
        gpu_asm!("mov.f32 {}, d{i};", out(_) sum);
        let row = UNIT_POS / 32 * 16 + UNIT_POS % 32 / 4 + i / 2 % 2 * 8;
        output[(row * 64 + i / 4 * 8 + UNIT_POS % 4 * 2 + i % 2) as usize] = sum;
    }
}

/// A tile cut along its contiguous dimension into panels `span` bytes wide.
#[derive(Clone, Copy, Debug)]
struct Layout {
    mn_major: bool,
    span: usize,
    size: usize,
}

impl Layout {
    fn panel(self) -> usize {
        self.span * if self.mn_major { 128 / self.size } else { 64 }
    }

    fn unswizzled(self, mn: usize, k: usize) -> usize {
        let (line, byte) = if self.mn_major {
            (k, mn * self.size)
        } else {
            (mn, k * self.size)
        };
        byte / self.span * self.panel() + line * self.span + byte % self.span
    }

    fn image(self, values: &[f32], encode: fn(f32) -> u32) -> Vec<u8> {
        let (mut bytes, depth) = (vec![0; TILE], 128 / self.size);
        for (index, &value) in values.iter().enumerate() {
            let raw = self.unswizzled(index / depth, index % depth);
            let place = raw ^ (raw / 128 % (self.span / 16) * 16);
            bytes[place..][..self.size].copy_from_slice(&encode(value).to_le_bytes()[..self.size]);
        }
        bytes
    }

    fn descriptors(self) -> [u64; 4] {
        let (leading, stride) = match (self.mn_major, self.span) {
            (false, 16) => (self.panel(), 128),
            (false, span) => (16, 8 * span),
            (true, 16) => (128, self.panel()),
            (true, span) => (self.panel(), 8 * span),
        };
        let mode = [16, 128, 64, 32]
            .iter()
            .position(|&span| span == self.span)
            .unwrap();
        let start = |step: usize| self.unswizzled(0, step * 32 / self.size) / 16;
        [0, 1, 2, 3].map(|step| {
            (mode << 62 | (stride / 16) << 32 | (leading / 16) << 16 | start(step)) as u64
        })
    }
}

fn check(ty: &str, encode: fn(f32) -> u32, a_layout: Layout, b_layout: Layout, scale: i8) {
    let (bench, depth) = (Bench::h100(), 128 / a_layout.size);
    let (a, b) = (integers(64 * depth, 4), integers(N * depth, 5));
    let image = [a_layout.image(&a, encode), b_layout.image(&b, encode)].concat();
    let words: Vec<u32> = image
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
        .collect();
    let descriptors = [a_layout.descriptors(), b_layout.descriptors()].concat();
    let (image, descriptors, output) = (
        bench.upload(&words),
        bench.upload(&descriptors),
        bench.upload(&[0f32; 64 * N]),
    );
    let form = format!("m64n{N}k{}.f32.{ty}.{ty}", depth / 4);
    let tail = match ty {
        "tf32" | "e5m2" => format!("{scale}, 1"),
        _ => format!(
            "1, {scale}, {}, {}",
            u8::from(a_layout.mn_major),
            u8::from(b_layout.mn_major)
        ),
    };
    multiply::launch(
        &bench.client,
        ONE,
        CubeDim::new_1d(128),
        image.arg(),
        descriptors.arg(),
        output.arg(),
        form,
        tail,
    );
    let dot = |index: usize| {
        (0..depth)
            .map(|k| a[index / N * depth + k] * b[index % N * depth + k])
            .sum::<f32>()
    };
    let expected: Vec<f32> = (0..64 * N)
        .map(|index| f32::from(scale) * dot(index))
        .collect();
    assert!(
        bench.read::<f32>(&output) == expected,
        "{ty} {a_layout:?} {b_layout:?}"
    );
}

const SPANS: [usize; 4] = [16, 32, 64, 128];

#[test]
fn sixteen_bit_types_in_every_pair_of_layouts() {
    let layouts = [false, true].map(|mn_major| {
        SPANS.map(|span| Layout {
            mn_major,
            span,
            size: 2,
        })
    });
    for &a in layouts.as_flattened() {
        for &b in layouts.as_flattened() {
            check(
                "f16",
                |value| f16::from_f32(value).to_bits().into(),
                a,
                b,
                1,
            );
            check(
                "bf16",
                |value| bf16::from_f32(value).to_bits().into(),
                a,
                b,
                -1,
            );
        }
    }
}

#[test]
fn tf32_ignores_the_low_thirteen_bits() {
    let with_noise = |value: f32| {
        if value == 0.0 {
            0
        } else {
            value.to_bits() | 0x1FFF
        }
    };
    for span in SPANS {
        let layout = Layout {
            mn_major: false,
            span,
            size: 4,
        };
        check("tf32", with_noise, layout, layout, 1);
    }
}

#[test]
fn fp8_in_every_swizzle() {
    let top_of_f16 = |value| u32::from(f16::from_f32(value).to_bits() >> 8);
    let layouts = SPANS.map(|span| Layout {
        mn_major: false,
        span,
        size: 1,
    });
    for (a, b) in layouts.into_iter().zip(layouts.into_iter().rev()) {
        check("e5m2", top_of_f16, a, b, -1);
    }
}
