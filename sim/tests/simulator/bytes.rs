//! Moving 8-bit elements: as bytes on the NVIDIA models, and inside words on WebGPU.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::tensor_map_address;
use tilefeed_sim::{FaultKind, Model};

use crate::{
    common::{Bench, ONE, noise},
    ptx::{address_of, arrive_expecting, single_barrier, wait},
};

/// Each lane takes a vector of a box that TMA loaded, sums it as i8, swaps that sum with its
/// neighbour, and multiplies it by a scale that came by cp.async.
#[cube(launch)]
fn scaled_sums(
    map: &TensorMap<u8, Tiled>,
    scales: &[f32],
    copy: &mut [Vector<u8, Const<16>>],
    output: &mut [f32],
) {
    let stage = Shared::<[Vector<u8, Const<16>>]>::new_aligned_slice(32usize, 128usize);
    let staged_scales = Shared::<[f32]>::new_slice(32usize);
    let (barrier, unit) = (single_barrier(), UNIT_POS as usize);
    if UNIT_POS == 0 {
        arrive_expecting(barrier, 512u32);
        gpu_asm!(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}, {{0, 0}}], [{}];",
            in(_) address_of::<Vector<u8, Const<16>>>(&stage), in(_) tensor_map_address::<u8, Tiled>(map), in(_) barrier
        );
    }
    let place = address_of::<f32>(&staged_scales) + 4 * UNIT_POS;
    let from = scales[unit..unit + 1].as_ptr();
    gpu_asm!("cp.async.ca.shared.global [{}], [{}], 4; cp.async.wait_all;", in(_) place, in(_) from);
    wait(barrier, 0u32);

    let bytes = stage[unit];
    copy[unit] = bytes;
    let signed = Vector::<i32, Const<16>>::cast_from(Vector::<i8, Const<16>>::reinterpret(bytes));
    let mut sum = 0i32;
    #[unroll]
    for i in 0..16usize {
        sum += signed.extract(i);
    }
    let own = -sum;
    let other: i32;
    let scale: f32;
    gpu_asm!("shfl.sync.bfly.b32 {}, {}, 1, 0x1f, 0xffffffff;", out(_) other, in(_) own);
    gpu_asm!("ld.shared.f32 {}, [{}];", out(_) scale, in(_) place);
    output[unit] = -other as f32 * scale;
}

#[test]
fn bytes_and_their_scales_go_through_shared_memory() {
    let bench = Bench::h100();
    let bytes: Vec<u8> = noise(512, 3).map(|bits| (bits >> 16) as u8).collect();
    let scales: Vec<f32> = (1..=32u8).map(f32::from).collect();
    let (input, scales) = (bench.upload(&bytes), bench.upload(&scales));
    let (copy, output) = (bench.upload(&[0u8; 512]), bench.upload(&[0f32; 32]));
    let map = input.map(u8::elem_type_native(), &[8, 64], &[64, 1], &[8, 64]);
    scaled_sums::launch(
        &bench.client,
        ONE,
        CubeDim::new_1d(32),
        map,
        scales.arg(),
        copy.arg(),
        output.arg(),
    );
    let sum = |lane: usize| {
        bytes[16 * lane..][..16]
            .iter()
            .map(|&byte| f32::from(byte as i8))
            .sum::<f32>()
    };
    let expected: Vec<_> = (0..32)
        .map(|lane| sum(lane ^ 1) * (lane + 1) as f32)
        .collect();
    assert_eq!(bench.read::<f32>(&output), expected);
    assert_eq!(bench.read::<u8>(&copy), bytes);
}

/// Each unit copies one byte, and leaves the rest of its word alone.
#[cube(launch)]
fn copy_inside_words(input: &[u32], output: &mut [Atomic<u32>]) {
    let (word, mask) = (UNIT_POS as usize / 4, 0xFFu32 << (UNIT_POS % 4 * 8));
    if output[word].load() & mask != input[word] & mask {
        output[word].fetch_and(mask ^ 0xFFFF_FFFFu32);
        output[word].fetch_or(input[word] & mask);
    }
}

#[test]
fn only_webgpu_rounds_a_binding_up_to_whole_words() {
    let copy = |model, units| {
        let bench = Bench::on(model);
        let (input, output) = (bench.upload(&[1u8, 2, 3, 4, 5]), bench.upload(&[9u8; 12]));
        let mut first_five = bench.upload(&[0u8; 5]);
        first_five.handle = output.handle.clone().offset_end(7);
        copy_inside_words::launch(
            &bench.client,
            ONE,
            CubeDim::new_1d(units),
            input.arg(),
            first_five.arg(),
        );
        (bench, output, first_five)
    };
    let (bench, output, _) = copy(Model::WebGpu, 5);
    assert_eq!(
        bench.read::<u8>(&output),
        [1, 2, 3, 4, 5, 9, 9, 9, 9, 9, 9, 9]
    );
    let (bench, _, bound) = copy(Model::WebGpu, 9);
    bench.assert_fault(&bound, FaultKind::OutOfBounds, &["byte 8", "has 8"]);
    let (bench, _, bound) = copy(Model::H100, 5);
    bench.assert_fault(&bound, FaultKind::OutOfBounds, &["byte 4", "has 5"]);
}
