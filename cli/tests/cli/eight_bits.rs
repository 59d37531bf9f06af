//! `run` and `pack` on fp8 and int8.

use crate::arrays::{Array, safetensors, split_safetensors};
use crate::support::{Folder, assert_mentions};

/// Ragged against blocks of 128, in a grid that is not square.
const M: usize = 5;
const N: usize = 130;
const K: usize = 272;

fn filled(shape: &[usize], value: f64) -> Array {
    Array::integers(shape, 0).map(|_, _| value)
}

/// Powers of two from 1/4 to 4.
fn powers(shape: &[usize], seed: u64) -> Array {
    Array::integers(shape, seed).map(|_, value| value.exp2())
}

/// `values` times the scale of each one's block.
fn scaled(values: &Array, scales: &Array, [rows, columns]: [usize; 2]) -> Array {
    let (width, blocks) = (values.shape[1], scales.shape[1]);
    let scale = |at: usize| scales.values[at / width / rows * blocks + at % width / columns];
    values.map(|at, value| value * scale(at))
}

/// m.safetensors has `a` and `b` in these types, their block scales `sa` and `sb`, and the transpose of
/// each, such as `at`. With it come A and B as they are stored, and as they are once scaled.
fn checkpoint([a_type, b_type]: [&str; 2]) -> (Folder, [Array; 2], [Array; 2]) {
    let (a, b) = (Array::integers(&[M, K], 1), Array::integers(&[K, N], 2));
    let (sa, sb) = (powers(&[M, 3], 3), powers(&[3, 2], 4));
    let turned = [&a, &b, &sa, &sb].map(Array::transposed);
    let folder = Folder::new();
    folder.write(
        "m.safetensors",
        safetensors(&[
            ("a", a_type, &a),
            ("b", b_type, &b),
            ("sa", "F32", &sa),
            ("sb", "F32", &sb),
            ("at", a_type, &turned[0]),
            ("bt", b_type, &turned[1]),
            ("sat", "F32", &turned[2]),
            ("sbt", "BF16", &turned[3]),
        ]),
    );
    let real = [scaled(&a, &sa, [1, 128]), scaled(&b, &sb, [128, 128])];
    (folder, [a, b], real)
}

/// `line`, in which `:name` is that tensor of the checkpoint.
fn named(line: &str) -> String {
    line.replace(':', "m.safetensors:")
}

#[test]
fn random_operands_verify_in_every_type_with_every_kind_of_scales() {
    for (dtype, name, result) in [
        ("fp8", "e4m3", "bf16"),
        ("e5m2", "e5m2", "bf16"),
        ("i8", "i8", "f32"),
    ] {
        for (option, scales) in [
            ("--scales tensor", "tensor"),
            ("", "row"),
            ("--scales block", "block"),
        ] {
            let line = format!("--shape 2x70x136x400 --dtype {dtype} {option} --verify --json");
            let report = Folder::new().run(&line).json();
            let found = [
                &report["dtype"],
                &report["scales"],
                &report["result"]["dtype"],
            ];
            assert_eq!(found, [name, scales, result], "{line}");
            assert_ne!(report["plan"]["engine"], "unit", "{line}");
            let error = report["verify"]["relative_error"].as_f64().unwrap();
            assert!(error > 0.0 && error < 3e-3, "{line}: {error}");
        }
    }
}

#[test]
fn fp8_files_are_multiplied_as_they_are_in_any_pairing() {
    for types in [["F8_E4M3"; 2], ["F8_E4M3", "F8_E5M2"], ["F16", "F8_E5M2"]] {
        let (folder, [a, b], _) = checkpoint(types);
        assert_eq!(folder.product(&named(":a :b")), a.times(&b), "{types:?}");
    }
    let (folder, [a, b], _) = checkpoint(["F8_E4M3"; 2]);
    assert_mentions(&folder.run(&named(":a :b")).ok(), &[" e4m3\n", "] bf16"]);
    assert_mentions(
        &folder.run(&named(":a :b --dtype f16")).ok(),
        &[" f16\n", "] f16"],
    );
    let (rows, columns) = (powers(&[M], 5), powers(&[N], 6));
    folder
        .write("r.npy", rows.npy("<f4"))
        .write("c.npy", columns.npy("<f4"));
    assert_eq!(
        folder.product(&named(":a :b --dtype fp8 --scale-a r.npy --scale-b c.npy")),
        (a.times(&b)).map(|at, sum| sum * rows.values[at / N] * columns.values[at % N])
    );
}

#[test]
fn block_scales_turn_with_their_operand() {
    for types in [["F8_E4M3", "F8_E5M2"], ["I8"; 2]] {
        let (folder, _, [a, b]) = checkpoint(types);
        for operands in [
            ":a :b --scale-a :sa --scale-b :sb",
            ":a :bt --transpose-b --scale-a :sa --scale-b :sbt",
            ":at :b --transpose-a --scale-a :sat --scale-b :sb",
        ] {
            let line = named(&format!("{operands} --scales block --out-dtype f32"));
            assert_eq!(folder.product(&line), a.times(&b), "{line}");
        }
    }
}

#[test]
fn block_scales_serve_a_weight_alone_and_a_vector() {
    let (folder, [a, _], [real_a, b]) = checkpoint(["F8_E4M3"; 2]);
    let first_row = |of: &Array| Array::new(&[of.shape[1]], &of.values[..of.shape[1]]);
    folder
        .write("x.npy", a.npy("<f2"))
        .write(
            "v.safetensors",
            safetensors(&[("v", "F8_E4M3", &first_row(&a))]),
        )
        .write("sv.npy", first_row(&powers(&[M, 3], 3)).npy("<f4"));
    let product = |a| {
        folder.product(&named(&format!(
            "{a} :b --scale-b :sb --scales block --out-dtype f32"
        )))
    };
    assert_eq!(product("x.npy"), a.times(&b));
    assert_eq!(
        product("v.safetensors --scale-a sv.npy"),
        first_row(&real_a).times(&b)
    );
}

#[test]
fn a_wider_dtype_gives_fp8_the_sums_of_that_type() {
    // Beside 128 * 128, an fp8 sum has no bits for the ones.
    let (folder, x) = (
        Folder::new(),
        filled(&[32], 1.0).map(|at, one| if at == 0 { 128.0 } else { one }),
    );
    folder
        .write("x.safetensors", safetensors(&[("x", "F8_E4M3", &x)]))
        .write("half.npy", filled(&[1], 0.5).npy("<f4"))
        .write("huge.npy", filled(&[1], 1e3).npy("<f4"));
    let line = |options| format!("x.safetensors x.safetensors --out-dtype f32 {options}");
    for (options, sum) in [
        ("--engine wgmma", 16384.0),
        ("--engine wgmma --dtype bf16", 16415.0),
        ("--dtype f16 --scale-b half.npy", 16415.0 / 2.0),
        (
            "--dtype f32 --scale-a half.npy --scale-b half.npy",
            16415.0 / 4.0,
        ),
    ] {
        assert_eq!(folder.product(&line(options)).values, [sum], "{options}");
    }
    (folder.run(&line("--dtype f16 --scale-a huge.npy --scale-b half.npy"))).refused(&[
        "x.safetensors",
        "overflows",
        "--dtype f32",
    ]);

    let (folder, _, [a, b]) = checkpoint(["F8_E4M3"; 2]);
    let line =
        named(":a :bt --transpose-b --scale-a :sa --scale-b :sbt --scales block --dtype f64");
    assert_eq!(folder.product(&line), a.times(&b));
}

#[test]
fn an_fp8_result_saturates_with_a_note_and_is_saved_in_either_format() {
    let folder = Folder::new();
    let a = Array::new(&[5, 1], &[17.0, 19.0, 0.3, -1.0, 465.0]);
    folder
        .write("a.npy", a.npy("<f4"))
        .write("one.npy", filled(&[1], 1.0).npy("<f4"));
    let saved = folder.run("a.npy one.npy --out-dtype fp8 --verify -o out.safetensors");
    assert_mentions(&saved.stderr, &["1 elements", "448", "saturates"]);
    let file = folder.read("out.safetensors");
    let (header, bytes) = split_safetensors(&file);
    assert_eq!(header["out"]["dtype"], "F8_E4M3");
    assert_eq!(bytes, [0x58, 0x5A, 0x2A, 0xB8, 0x7E]);
    assert_eq!(
        folder
            .product("a.npy one.npy --out-dtype e5m2 --alpha 256")
            .values,
        [4096.0, 5120.0, 80.0, -256.0, 57344.0]
    );
}

#[test]
fn a_tiny_scale_is_not_lost_in_the_other_operands_type() {
    let folder = Folder::new();
    folder
        .write("a.npy", filled(&[64, 64], 1000.0).npy("<f2"))
        .write("q.npy", filled(&[64, 64], 100.0).npy("|i1"))
        .write("s.npy", filled(&[1], 2e-10).npy("<f4"));
    let product = folder.product("a.npy q.npy --scale-b s.npy --out-dtype f32");
    assert!(
        product.values.iter().all(|it| (it - 0.00128).abs() < 1e-9),
        "{}",
        product.values[0]
    );
}

#[test]
fn int8_operands_are_not_multiplied_in_the_outputs_type() {
    let folder = Folder::new();
    folder
        .write("q.npy", filled(&[64, 64], 100.0).npy("|i1"))
        .write("sa.npy", filled(&[1], 1000.0).npy("<f4"))
        .write("sb.npy", filled(&[1], 1e-6).npy("<f4"));
    let line = "q.npy q.npy --scale-a sa.npy --scale-b sb.npy --dtype f32 --out-dtype f16";
    assert_eq!(folder.product(line), filled(&[64, 64], 640.0));
}

#[test]
fn scales_of_the_wrong_shape_or_type_are_refused_with_the_shape_that_their_file_needs() {
    let (folder, ..) = checkpoint(["F8_E4M3"; 2]);
    folder.write("bytes.npy", filled(&[3, 2], 127.0).npy("|u1"));
    for (line, words) in [
        (
            ":a :b --scales block --scale-a :sb",
            &[":sb", "are [3, 2]", "be [5, 3]", "1x128"][..],
        ),
        (
            ":at :b --transpose-a --scales block --scale-a :sa",
            &["are [5, 3]", "be [3, 5]", "128x1"],
        ),
        (
            ":a :bt --transpose-b --scales block --scale-b :sb",
            &["are [3, 2]", "be [2, 3]"],
        ),
        (
            ":a :bt --transpose-b --scale-b :sbt",
            &["[130] for one a column", "[130, 272]", "--scales block"],
        ),
        (
            ":a :b --scales block --scale-b bytes.npy",
            &["bytes.npy", "u8", "float32", "[3, 2]"],
        ),
        (
            ":a :b --scale-a :a",
            &["e4m3", "float32", "[5] for one a row"],
        ),
    ] {
        folder.run(&named(line)).refused(words);
    }
}

#[test]
fn options_that_cannot_be_met_are_refused() {
    let (folder, ..) = checkpoint(["F32", "F8_E5M2"]);
    for (line, words) in [
        (
            "--shape 8x8x8 --scales block",
            &["bf16", "--scales", "--dtype"][..],
        ),
        (
            "--shape 8x8x8 --dtype i8 --out-dtype i8",
            &["--out-dtype", "e5m2"],
        ),
        (":a :b --scales block", &["--scale-a"]),
        (":a :b --dtype e5m2", &[":a", "f32", "leave out --dtype"]),
        (":bt :b --dtype fp8", &[":bt", "e5m2", "leave out --dtype"]),
    ] {
        folder.run(&named(line)).refused(words);
    }
}

#[test]
fn a_packed_fp8_weight_takes_its_block_scales_lying_either_way() {
    let (folder, _, [a, b]) = checkpoint(["F8_E4M3"; 2]);
    let packed = folder
        .tilefeed(&named("pack :bt --transpose-b -o p.safetensors"))
        .ok();
    assert_mentions(&packed, &["e4m3", "32x128"]);
    for scales in [":sbt", ":sb"] {
        let line = format!(
            ":a p.safetensors --scales block --scale-a :sa --scale-b {scales} --out-dtype f32"
        );
        assert_eq!(folder.product(&named(&line)), a.times(&b), "{scales}");
    }
}

#[test]
fn packing_keeps_the_infinities_of_e5m2() {
    let (folder, weight) = (Folder::new(), Array::new(&[2, 1], &[f64::INFINITY, -1.0]));
    folder.write("w.safetensors", safetensors(&[("w", "F8_E5M2", &weight)]));
    folder
        .tilefeed("pack w.safetensors --tile 1x2 -o p.safetensors")
        .ok();
    assert_eq!(
        split_safetensors(&folder.read("p.safetensors")).1,
        [0x7C, 0xBC]
    );
}

#[test]
#[ignore = "needs Mesa's llvmpipe as the only device"]
fn auto_passes_over_a_software_driver_that_only_emulates_the_types() {
    let folder = Folder::new();
    let device = |options| {
        let outcome = folder.tilefeed(&format!("run --shape 33x35x144 --verify --json {options}"));
        let is_noted = outcome.stderr.contains("passed over wgpu:0");
        (outcome.json()["device_kind"].clone(), is_noted)
    };
    for options in [
        "--dtype bf16",
        "--dtype fp8",
        "--dtype i8",
        "--dtype f32 --out-dtype fp8",
    ] {
        assert_eq!(
            device(options.into()),
            ("simulator".into(), true),
            "{options}"
        );
        let named = format!("{options} --device wgpu");
        assert_eq!(
            device(named),
            ("software_driver".into(), false),
            "{options}"
        );
    }
    assert_eq!(
        device("--dtype f32".into()),
        ("software_driver".into(), false)
    );
}
