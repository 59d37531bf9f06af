//! Which forms of an 8-bit wgmma there are, and that the others are faults.

use cubecl::prelude::*;
use tilefeed_sim::FaultKind::{IllegalInstruction, UnknownInstruction};

use crate::{
    common::{Bench, Buffer, ONE},
    one_instruction::one_wgmma,
};

fn wgmma_of_ones(n: usize, types: &str, register: &str, tail: &str) -> (Bench, Buffer) {
    let bench = Bench::h100();
    let (ones, sums) = (
        bench.upload(&[0x0101_0101u32; 2048]),
        bench.upload(&vec![0u32; 64 * n]),
    );
    let (form, planes) = (format!("m64n{n}k32.{types}"), CubeDim::new_1d(128));
    let (a, b, c) = (ones.arg(), ones.arg(), sums.arg());
    one_wgmma::launch(
        &bench.client,
        ONE,
        planes,
        a,
        b,
        c,
        n,
        form,
        register.into(),
        tail.into(),
    );
    (bench, sums)
}

#[test]
fn an_integer_wgmma_has_fewer_widths() {
    for n in [24, 48, 256] {
        let (bench, sums) = wgmma_of_ones(n, "s32.s8.s8", "s32", "");
        assert_eq!(bench.read::<i32>(&sums), vec![32; 64 * n]);
    }
    for n in [40, 248] {
        let (bench, sums) = wgmma_of_ones(n, "s32.s8.s8", "s32", "");
        bench.assert_fault(&sums, IllegalInstruction, &["multiple of 16"]);
        let (bench, sums) = wgmma_of_ones(n, "f32.e4m3.e4m3", "f32", ", -1, 1");
        assert_eq!(bench.read::<f32>(&sums), vec![-1.0 / 8192.0; 64 * n]);
    }
}

#[test]
fn a_wgmma_that_ptxas_refuses_is_a_fault() {
    for (types, register, tail, kind, phrase) in [
        (
            "f32.e4m3.e4m3",
            "f32",
            ", 1, 1, 0, 0",
            IllegalInstruction,
            "no transposes",
        ),
        ("f32.e4m3.e4m3", "f32", "", IllegalInstruction, "two scales"),
        (
            "s32.s8.s8",
            "s32",
            ", 1, 1",
            IllegalInstruction,
            "its predicate",
        ),
        ("s32.s8.s8", "f32", "", IllegalInstruction, "another type"),
        (
            "f32.e5m2.e5m2",
            "s32",
            ", 1, 1",
            IllegalInstruction,
            "another type",
        ),
        (
            "f32.e4m3.s8",
            "f32",
            ", 1, 1",
            UnknownInstruction,
            "e4m3.s8",
        ),
        ("f32.s8.s8", "f32", "", UnknownInstruction, "f32.s8.s8"),
    ] {
        let (bench, sums) = wgmma_of_ones(16, types, register, tail);
        bench.assert_fault(&sums, kind, &[phrase]);
    }
}
