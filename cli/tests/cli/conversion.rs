//! From the type in a file to the type that is multiplied.

use serde_json::json;

use crate::arrays::{Array, npy_header, safetensors_file};
use crate::support::Folder;

fn column(values: &[f64]) -> Array {
    Array::new(&[values.len(), 1], values)
}

/// What the column in `file` becomes as `dtype`.
fn converted(file: &[u8], dtype: &str) -> Vec<f64> {
    let folder = Folder::new();
    folder
        .write("x", file)
        .write("one.npy", column(&[1.0]).npy("<f4"));
    let line = format!("x one.npy --dtype {dtype} --out-dtype f64");
    folder.product(&line).values
}

fn npy(descr: &str, count: usize, data: &[u8]) -> Vec<u8> {
    [&npy_header(1, descr, false, &[count, 1]), data].concat()
}

#[test]
fn an_overflow_is_refused_but_an_infinity_is_data() {
    let folder = Folder::new();
    folder.write("big.npy", column(&[70000.0]).npy("<f4"));
    let words = ["big.npy", "7e4", "infinity", "f16", "--dtype f32"];
    folder.run("big.npy big.npy --dtype f16").refused(&words);
    let infinite = column(&[f64::INFINITY]);
    assert_eq!(converted(&infinite.npy("<f8"), "f32"), infinite.values);
}

#[test]
fn an_underflow_that_matters_is_refused_with_a_type_that_holds_the_values() {
    let folder = Folder::new();
    for (value, descr, narrow, holder) in [
        (1e-8, "<f4", "f16", "f32"),
        (2e-7, "<f8", "f16", "f32"),
        (1e-42, "<f4", "bf16", "f32"),
        (1e-60, "<f8", "f16", "f64"),
        (1e-300, ">f8", "f32", "f64"),
    ] {
        let file = column(&[value, -value]).npy(descr);
        folder.write("x.npy", &file);
        let words = ["x.npy", "underflow", &format!("--dtype {holder}")];
        for command in ["run x.npy x.npy --transpose-b --device sim", "pack x.npy"] {
            let line = format!("{command} --dtype {narrow} -o y.safetensors");
            folder.tilefeed(&line).refused(&words);
        }
        assert!((converted(&file, holder)[0] / value - 1.0).abs() < 1e-3);
    }
    for harmless in [[1.0, 1e-8], [0.0, 0.0]] {
        let file = column(&harmless).npy("<f4");
        assert_eq!(converted(&file, "f16"), [harmless[0], 0.0]);
    }
}

#[test]
fn scales_and_addends_that_underflow_are_refused_too() {
    let folder = Folder::new();
    folder
        .write("q.npy", column(&[1.0]).npy("|i1"))
        .write("tiny.npy", column(&[1e-60]).npy("<f8"));
    let run = |options| folder.run(&format!("q.npy q.npy --dtype f32 {options} tiny.npy"));
    run("--scale-b").refused(&["tiny.npy", "underflow", "--alpha"]);
    run("--bias").refused(&["tiny.npy", "underflow", "--dtype f64"]);
}

#[test]
fn doubles_and_large_integers_are_rounded_once() {
    let two_to = |power| 2f64.powi(power);
    for (dtype, bits) in [("f16", 11), ("bf16", 8)] {
        let past_a_tie = column(&[1.0 + two_to(-bits) + two_to(-30)]);
        assert_eq!(
            converted(&past_a_tie.npy("<f8"), dtype),
            [1.0 + two_to(1 - bits)]
        );
    }
    for (dtype, bits) in [("bf16", 8), ("f32", 24), ("f64", 53)] {
        let tie = (1i64 << 62) + (1 << (62 - bits));
        let data = [tie + 1, tie, -tie - 1, tie - 1]
            .map(i64::to_le_bytes)
            .concat();
        let (below, above) = (two_to(62), two_to(62) + two_to(63 - bits));
        let signed = converted(&npy("'<i8'", 4, &data), dtype);
        assert_eq!(signed, [above, below, -above, below]);
        let data = (2 * tie as u64 + 1).to_be_bytes();
        assert_eq!(converted(&npy("'>u8'", 1, &data), dtype), [2.0 * above]);
    }
}

#[test]
fn a_boolean_is_one_whatever_its_byte() {
    let data = [0, 1, 2, 255];
    let header = json!({ "mask": { "dtype": "BOOL", "shape": [4, 1], "data_offsets": [0, 4] } });
    for file in [npy("'|b1'", 4, &data), safetensors_file(&header, &data)] {
        assert_eq!(converted(&file, "f32"), [0.0, 1.0, 1.0, 1.0]);
    }
}
