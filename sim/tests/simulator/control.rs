//! Divergent control flow and arithmetic, against the same functions run as plain Rust.

use cubecl::prelude::*;
use tilefeed_sim::Model;

use crate::common::Bench;

/// Trip counts, breaks and swaps that differ from lane to lane.
#[cube]
fn tangle(seed: u32) -> u32 {
    let mut a = seed;
    let mut b = 7u32;
    let mut last = 0u32;
    for i in 0..seed % 11 {
        let old = a;
        a = b + last;
        b = old ^ i;
        if (a + i) % 3 == 1 {
            last = i;
        } else {
            let mut n = b % 29 + 1;
            while n != 1 {
                n = if n % 2 == 1 { 3 * n + 1 } else { n / 2 };
                a += 1;
                if a % 13 == 2 {
                    break;
                }
            }
            b += n;
        }
    }
    let picked = match seed % 5 {
        0 => a,
        1 | 3 => b * 3,
        _ => last + 1,
    };
    picked + (a << 8) + (b << 16)
}

#[cube]
fn mixed(seed: u32) -> u32 {
    let narrow = (seed * 37) as i8;
    let signed = (narrow >> 2) as i32 * (narrow / 3) as i32 - (narrow % 5) as i32;
    let wide = (seed as u64 * 0x1_0000_0003) / (seed as u64 % 7 + 1) + 0x100_0000_0000;
    let float = (signed as f64 * 0.37) as f32;
    (wide >> 29) as u32 ^ signed as u32 ^ (float as i32) as u32 ^ (signed as i64 >> 33) as u32
}

#[cube(launch, address_type = "dynamic")]
fn apply(output: &mut [u32]) {
    let seed = ABSOLUTE_POS as u32;
    if seed % 9 == 4 {
        terminate!();
    }
    let mut table = Array::<u32>::new(4usize);
    #[unroll]
    for i in 0..4usize {
        table[i] = i as u32;
    }
    table[seed as usize % 4] = tangle(seed);
    table[1] += 5;
    for i in 0..seed as usize % 4 {
        table[i + 1] ^= table[i];
    }
    output[ABSOLUTE_POS] = table[3] ^ table[seed as usize % 3] ^ mixed(seed);
}

fn expected(seed: u32) -> u32 {
    if seed % 9 == 4 {
        return u32::MAX;
    }
    let mut table = [0, 1, 2, 3];
    table[seed as usize % 4] = tangle(seed);
    table[1] += 5;
    for i in 0..seed as usize % 4 {
        table[i + 1] ^= table[i];
    }
    table[3] ^ table[seed as usize % 3] ^ mixed(seed)
}

#[test]
fn divergent_lanes_compute_what_rust_does() {
    let bench = Bench::on(Model::Rtx4090);
    for address_type in [AddressType::U32, AddressType::U64] {
        let output = bench.upload(&[u32::MAX; 6 * 77]);
        let (count, units) = (CubeCount::Static(1, 2, 3), CubeDim::new_2d(7, 11));
        apply::launch(&bench.client, count, units, address_type, output.arg());
        assert_eq!(
            bench.read::<u32>(&output),
            (0..6 * 77).map(expected).collect::<Vec<_>>()
        );
    }
}

#[cube(launch, address_type = "dynamic")]
fn far_end(buffer: &mut [u8], output: &mut [u32]) {
    let last = buffer.len() - 1;
    buffer[last] = 7;
    output[0] = buffer[last] as u32;
    output[1] = buffer[15] as u32;
    output[2] = (last / 65_536) as u32;
}

#[test]
fn addresses_past_four_gibibytes_do_not_wrap() {
    let (bench, len) = (Bench::h100(), (1 << 32) + 16);
    // SAFETY: that is the buffer's length. Only the pages that are touched take any memory.
    let buffer = unsafe { BufferArg::from_raw_parts(bench.client.empty(len), len) };
    let output = bench.upload(&[0u32; 3]);
    far_end::launch(
        &bench.client,
        crate::common::ONE,
        CubeDim::new_1d(1),
        AddressType::U64,
        buffer,
        output.arg(),
    );
    assert_eq!(bench.read::<u32>(&output), [7, 0, 65_536]);
}
