//! `tilefeed pack`, and `run` on what it writes.

use serde_json::json;

use crate::arrays::{Array, safetensors_file, split_safetensors};
use crate::support::Folder;

/// Written by the first release: 10 by 9 of f16 in tiles of 8 by 8, counting up from -40.
const VERSION_1: &[u8] = include_bytes!("fixtures/packed-v1.safetensors");

fn operands(k: usize, n: usize) -> (Folder, Array, Array) {
    let (folder, a, b) = (
        Folder::new(),
        Array::integers(&[20, k], 1),
        Array::integers(&[k, n], 2),
    );
    folder
        .write("a.npy", a.npy("<f2"))
        .write("b.npy", b.npy("<f2"));
    (folder, a, b)
}

#[test]
fn a_ragged_weight_in_default_tiles_goes_through_tma_at_every_tile_width() {
    let (folder, a, b) = operands(136, 300);
    folder.tilefeed("pack b.npy -o p.safetensors").ok();
    let (header, _) = split_safetensors(&folder.read("p.safetensors"));
    let metadata = json!({ "tilefeed.packed": "1", "tilefeed.tile": "[32, 64]", "tilefeed.shape": "[136, 300]" });
    assert_eq!(header["__metadata__"], metadata);
    assert_eq!(header["weight"]["shape"], json!([10, 3, 32, 64]));

    folder.tilefeed("pack b.npy -o again.safetensors").ok();
    assert_eq!(
        folder.read("again.safetensors"),
        folder.read("p.safetensors")
    );

    let chosen = folder.run("a.npy p.safetensors --json").json();
    assert_eq!(chosen["plan"]["strategy"], "tma_partial");
    for width in (32..=256).step_by(32) {
        let pins = format!("--strategy tma_partial --engine wgmma --tile 128x{width}x64");
        assert_eq!(
            folder.product(&format!("a.npy p.safetensors {pins}")),
            a.times(&b)
        );
    }
}

#[test]
fn a_weight_is_turned_converted_and_cut_as_asked() {
    let (folder, a, b) = operands(24, 10);
    folder.write("linear.npy", b.transposed().npy("<f8"));
    folder
        .tilefeed("pack linear.npy --transpose-b --dtype f16 --tile 3x5 -o p.safetensors")
        .ok();
    let (header, _) = split_safetensors(&folder.read("p.safetensors"));
    assert_eq!(header["weight"]["shape"], json!([4, 5, 3, 5]));
    assert_eq!(folder.product("a.npy p.safetensors"), a.times(&b));
    assert_eq!(
        folder.product("a.npy p.safetensors --dtype f32"),
        a.times(&b)
    );
    folder
        .run("a.npy p.safetensors --strategy tma_partial")
        .refused(&["no plan"]);

    folder
        .tilefeed("pack p.safetensors -o again.safetensors")
        .ok();
    assert_eq!(folder.product("a.npy again.safetensors"), a.times(&b));
}

#[test]
fn a_quantized_weight_stays_int8() {
    let (folder, a, b) = operands(24, 10);
    folder
        .write("q.npy", b.npy("|i1"))
        .write("s.npy", Array::new(&[1], &[0.5]).npy("<f4"));
    folder.tilefeed("pack q.npy -o p.safetensors").ok();
    let expected = a.times(&b).map(|_, value| value / 2.0);
    assert_eq!(
        folder.product("a.npy p.safetensors --scale-b s.npy"),
        expected
    );
}

#[test]
fn a_file_of_version_1_still_opens() {
    let (folder, a, b) = operands(10, 9);
    folder.write("v1.safetensors", VERSION_1);
    let expected = a.times(&b.map(|at, _| at as f64 - 40.0));
    assert_eq!(folder.product("a.npy v1.safetensors"), expected);
}

#[test]
fn a_later_version_or_metadata_that_does_not_fit_is_refused() {
    let (folder, ..) = operands(10, 9);
    for (key, value, words) in [
        ("tilefeed.packed", "3", "version \"3\""),
        ("tilefeed.packed", "2", "`tilefeed.transposed`"),
        ("tilefeed.tile", "[4, 16]", "`tilefeed.tile`"),
        ("tilefeed.tile", "[0, 0]", "`tilefeed.tile`"),
        ("tilefeed.shape", "[10, 900]", "`tilefeed.shape`"),
    ] {
        let (mut header, data) = split_safetensors(VERSION_1);
        header["__metadata__"][key] = value.into();
        folder.write("p.safetensors", safetensors_file(&header, data));
        folder
            .run("a.npy p.safetensors")
            .refused(&["p.safetensors", words]);
    }
}

#[test]
fn what_cannot_be_packed_is_refused() {
    let (folder, ..) = operands(10, 9);
    folder.write("v.npy", Array::integers(&[9], 1).npy("<f4"));
    folder
        .tilefeed("pack v.npy -o p.safetensors")
        .refused(&["v.npy", "two dimensions"]);
    folder
        .tilefeed("pack b.npy -o p.npy")
        .refused(&["must end in .safetensors"]);
    folder
        .tilefeed("pack b.npy -o p.safetensors --tile 0x8")
        .refused(&["NxK"]);
    assert_eq!(folder.names(), ["a.npy", "b.npy", "v.npy"]);
}
