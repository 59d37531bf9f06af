//! .safetensors files, from one tensor to a whole model.

use std::fs::{self, File};

use serde_json::json;

use crate::arrays::{Array, safetensors, safetensors_file, split_safetensors};
use crate::support::Folder;

fn model() -> (Folder, Array, Array) {
    let (folder, a, b) = (
        Folder::new(),
        Array::integers(&[5, 8], 1),
        Array::integers(&[8, 3], 2),
    );
    let tensors = [
        ("model.embed.weight", "BF16", &a),
        ("model.mlp.weight", "BF16", &b),
        ("kernel:0", "F16", &b),
        ("tiny", "F8_E8M0", &b),
    ];
    folder.write("m.safetensors", safetensors(&tensors));
    (folder, a, b)
}

#[test]
fn tensors_are_found_by_name_and_a_bf16_result_is_f32_in_npy() {
    let (folder, a, b) = model();
    folder
        .run("m.safetensors:model.embed.weight m.safetensors:model.mlp.weight -o c.npy")
        .ok();
    assert_eq!(
        Array::from_npy(&folder.read("c.npy")),
        ("<f4".into(), a.times(&b))
    );
    let converted =
        folder.product("m.safetensors:model.embed.weight m.safetensors:kernel:0 --dtype bf16");
    assert_eq!(converted, a.times(&b));
}

#[test]
fn a_file_of_one_tensor_needs_no_name_and_a_result_keeps_its_bf16() {
    let (folder, a, b) = model();
    folder.write("B.SafeTensors", safetensors(&[("w", "BF16", &b)]));
    folder
        .run("m.safetensors:model.embed.weight B.SafeTensors -o c.safetensors")
        .ok();
    let (saved, expected) = (
        folder.read("c.safetensors"),
        safetensors(&[("out", "BF16", &a.times(&b))]),
    );
    let ((header, data), (expected_header, expected_data)) =
        (split_safetensors(&saved), split_safetensors(&expected));
    assert_eq!(
        (&header["out"], data),
        (&expected_header["out"], expected_data)
    );
}

#[test]
fn a_missing_or_wrong_name_is_answered_with_names() {
    let (folder, ..) = model();
    let run = |a| folder.run(&format!("{a} m.safetensors:model.mlp.weight"));
    run("m.safetensors").refused(&["4 tensors", "model.embed.weight"]);
    run("m.safetensors:model.mpl.weight").refused(&["names are \"model.mlp.weight\""]);
    run("m.safetensors:embed").refused(&["names are \"model.embed.weight\""]);
    run("m.safetensors:tiny").refused(&["F8_E8M0"]);
}

#[test]
fn a_file_that_is_cut_short_or_claims_too_much_is_refused_with_the_figures() {
    let (folder, ..) = model();
    let whole = folder.read("m.safetensors");
    let vast = json!({ "w": { "dtype": "F32", "shape": [1_000_000, 1_000_000], "data_offsets": [0, 4_000_000_000_000u64] } });
    let cases: [(&[u8], &str); 4] = [
        (
            &whole[..whole.len() - 1],
            &format!("{} bytes, but there are {}", whole.len(), whole.len() - 1),
        ),
        (&whole[..20], "but there are 20"),
        (&safetensors_file(&vast, &[]), "a file of 4000000000"),
        (&safetensors_file(&json!({ "w": 1 }), &[]), "damaged"),
    ];
    for (contents, words) in cases {
        folder.write("bad.safetensors", contents);
        folder
            .run("bad.safetensors:w bad.safetensors:w")
            .refused(&["bad.safetensors", words]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn one_tensor_of_a_ten_gigabyte_file_is_read_in_two() {
    const REST: u64 = 10 << 30;
    let (folder, w) = (Folder::new(), Array::integers(&[4, 4], 1));
    let small = safetensors(&[("w", "F32", &w)]);
    let (mut header, data) = split_safetensors(&small);
    header["rest"] = json!({ "dtype": "U8", "shape": [REST], "data_offsets": [64, 64 + REST] });
    let start = safetensors_file(&header, data);
    folder.write("big.safetensors", &start);
    // The rest is a hole, which takes no disk.
    let file = File::options()
        .write(true)
        .open(folder.path("big.safetensors"))
        .unwrap();
    file.set_len(start.len() as u64 + REST).unwrap();

    let line = "run big.safetensors:w big.safetensors:w -o c.npy --device sim";
    folder.limited("-v 2000000", line).ok();
    assert_eq!(Array::from_npy(&folder.read("c.npy")).1, w.times(&w));
}

#[test]
fn a_sharded_checkpoint_is_read_through_its_index() {
    let (folder, a, b) = model();
    fs::create_dir(folder.path("model")).unwrap();
    let map = json!({ "x": "1.safetensors", "mlp.w": "2.safetensors", "gone": "3.safetensors", "outside": "../m.safetensors" });
    let index = json!({ "metadata": { "total_size": 128 }, "weight_map": map });
    folder
        .write("model/model.safetensors.index.json", index.to_string())
        .write("model/config.json", "{}")
        .write("model/1.safetensors", safetensors(&[("x", "F16", &a)]))
        .write("model/2.safetensors", safetensors(&[("mlp.w", "F16", &b)]));
    let line = |rest| format!("{0}:x {0}{rest}", "model/model.safetensors.index.json");
    assert_eq!(folder.product(&line(":mlp.w")), a.times(&b));
    for (rest, words) in [
        ("", "4 tensors"),
        (":mpl.w", "names are \"mlp.w\""),
        (":gone", "\"3.safetensors\", which is no file in its folder"),
        (":outside", "no file in its folder"),
        (":mlp.w -o model/2.safetensors", "other tensors"),
    ] {
        folder.run(&line(rest)).refused(&[words]);
    }
    folder
        .run("model/config.json:x m.safetensors")
        .refused(&["not the index", "weight_map"]);
}
