//! .npy files, as NumPy saves them and as they get damaged.

use crate::arrays::{Array, npy_header, npy_header_of};
use crate::support::{BINARY, Folder, Outcome};

fn operands() -> (Folder, Array, Array) {
    let (folder, a, b) = (
        Folder::new(),
        Array::integers(&[5, 7], 1),
        Array::integers(&[7, 3], 2),
    );
    folder
        .write("a.npy", a.npy("<f4"))
        .write("b.npy", b.npy("<f4"));
    (folder, a, b)
}

#[test]
fn every_float_type_byte_order_layout_and_version_gives_the_same_product() {
    let (folder, a, b) = operands();
    for (version, descr, fortran) in [
        (1, "<f8", false),
        (2, "<f4", true),
        (3, "<f2", false),
        (1, ">f8", true),
        (2, ">f4", false),
        (3, ">f2", true),
    ] {
        folder.write("a.npy", a.npy_as(version, descr, fortran));
        folder.write("b.npy", b.npy_as(version, descr, !fortran));
        folder.run("a.npy b.npy -o c.npy").ok();
        let saved = Array::from_npy(&folder.read("c.npy"));
        assert_eq!(saved, (descr.replace('>', "<"), a.times(&b)), "{descr}");
    }
}

#[test]
fn headers_of_python_2_and_of_other_writers_are_read() {
    let (folder, a, b) = operands();
    for text in [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (5L, 7L), }",
        "{u'descr': u'<f4', u'fortran_order': False, u'shape': (5L,7L)}",
        "{'descr': '=f4', 'fortran_order': False, 'shape': (5, 7), }",
        "{'shape':(5,7,),'descr':'|f4','fortran_order':False}",
        r#"{"descr": "f4", "fortran_order": False, "shape": (5, 7)}"#,
        "{'descr': 'float32', 'fortran_order': False, 'shape': (5, 7)}",
        "{'descr': '<f', 'fortran_order': False, 'shape': (5, 7)}",
    ] {
        folder.write("a.npy", [npy_header_of(1, text), a.bytes("<f4")].concat());
        assert_eq!(folder.product("a.npy b.npy"), a.times(&b), "{text}");
    }
}

#[test]
fn a_file_of_two_arrays_gives_the_first_and_is_not_replaced_by_the_result() {
    let (folder, a, b) = operands();
    let both = [a.npy("<f4"), b.npy("<f4")].concat();
    folder.write("both.npy", &both);
    assert_eq!(folder.product("both.npy b.npy"), a.times(&b));
    folder
        .run("both.npy b.npy -o ./both.npy")
        .refused(&["both.npy", "other tensors"]);
    assert_eq!(folder.read("both.npy"), both);
}

#[test]
fn batches_broadcast_in_either_order() {
    let (folder, _, b) = operands();
    let a = Array::integers(&[2, 3, 5, 7], 3);
    for fortran in [false, true] {
        folder.write("a.npy", a.npy_as(1, "<f4", fortran));
        assert_eq!(folder.product("a.npy b.npy"), a.times(&b));
    }
}

#[test]
fn a_vector_on_either_side_loses_its_dimension_and_addends_follow() {
    let (folder, a, b) = operands();
    let v = Array::integers(&[7], 3);
    let column = v.reshaped(&[7, 1]);
    folder.write("v.npy", v.npy("<f4"));
    assert_eq!(folder.product("v.npy b.npy"), v.times(&b));
    assert_eq!(
        folder.product("a.npy v.npy"),
        a.times(&column).reshaped(&[5])
    );
    assert_eq!(
        folder.product("v.npy v.npy"),
        v.times(&column).reshaped(&[])
    );

    let bias = Array::integers(&[5], 4);
    folder.write("bias.npy", bias.npy("<f4"));
    let expected = a.times(&column).map(|at, value| value + bias.values[at]);
    assert_eq!(
        folder.product("a.npy v.npy --bias bias.npy"),
        expected.reshaped(&[5])
    );

    let (twice, c) = (
        Array::new(&[2, 7, 3], &b.values.repeat(2)),
        Array::integers(&[2, 3], 5),
    );
    folder
        .write("twice.npy", twice.npy("<f4"))
        .write("c.npy", c.npy("<f4"));
    let expected = c.map(|at, value| value + v.times(&b).values[at % 3]);
    assert_eq!(
        folder.product("v.npy twice.npy --beta 1 --c c.npy"),
        expected
    );
}

#[test]
fn empty_dimensions_give_empty_results_or_zeros() {
    let folder = Folder::new();
    for [m, n, k] in [[0, 3, 7], [5, 3, 0]] {
        let (a, b) = (Array::integers(&[m, k], 1), Array::integers(&[k, n], 2));
        folder
            .write("a.npy", a.npy("<f4"))
            .write("b.npy", b.npy("<f4"));
        assert_eq!(
            folder.product("a.npy b.npy"),
            Array::new(&[m, n], &vec![0.0; m * n])
        );
    }
}

#[test]
fn paths_may_have_spaces_accents_colons_and_capitals() {
    let (folder, a, b) = operands();
    let (input, output) = ("données 12:30.NPY", "mon résultat.NPY");
    folder.write(input, a.npy("<f4"));
    Outcome::of(
        folder
            .command(BINARY)
            .args(["run", input, "b.npy", "-o", output, "--device", "sim"]),
    )
    .ok();
    assert_eq!(Array::from_npy(&folder.read(output)).1, a.times(&b));
}

#[test]
fn integers_and_mixed_types_name_a_dtype_that_then_works() {
    let (folder, a, b) = operands();
    let unsigned = a.map(|_, value| value + 200.0);
    for (a, descr, cause, dtype) in [
        (&a, "<i8", "i64", "--dtype f64"),
        (&a, ">i2", "i16", "--dtype f32"),
        (&a, "|i1", "--scale-a", "--dtype f32"),
        (&unsigned, "|u1", "u8", "--dtype f32"),
        (&a, "<f8", "A is f64 and B is f32", "--dtype f64"),
        (&a, "<f2", "A is f16 and B is f32", "--dtype f32"),
    ] {
        folder.write("a.npy", a.npy(descr));
        folder.run("a.npy b.npy").refused(&[cause, dtype]);
        assert_eq!(folder.product(&format!("a.npy b.npy {dtype}")), a.times(&b));
    }
}

#[test]
fn files_that_hold_no_matrix_are_refused_with_the_cause() {
    let (folder, a, _) = operands();
    let whole = a.npy("<f4");
    let header =
        |descr, shape: &[usize]| [npy_header(1, descr, false, shape), vec![0; 600]].concat();
    let cases: [(Vec<u8>, &[&str]); 15] = [
        (header("'|O'", &[5, 7]), &["pickled", "never loaded"]),
        (header("'<c8'", &[5, 7]), &["complex"]),
        (header("'<U4'", &[5, 7]), &["<U4"]),
        (header("[('x', '<f4')]", &[5, 7]), &["records"]),
        (a.npy("<V2"), &["bfloat16", ".safetensors"]),
        (
            header("'<f4'", &[1_000_000, 1_000_000]),
            &["4000000000128 bytes", "728"],
        ),
        (header("'<f4'", &[1 << 40, 1 << 40]), &["2^64"]),
        (
            b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(),
            &["the limit is 10000"],
        ),
        (
            npy_header(9, "'<f4'", false, &[5, 7]),
            &["unsupported version"],
        ),
        (whole[..200].into(), &["268 bytes", "200"]),
        (whole[..40].into(), &["128 bytes", "40"]),
        (Vec::new(), &["0 bytes", "numpy.save"]),
        (b"1.0, 2.0\n3.0, 4.0\n".into(), &["neither"]),
        (
            b"version https://git-lfs.github.com/spec/v1\n".into(),
            &["git lfs pull"],
        ),
        (b"PK\x03\x04\x2d\0\0\0\0\0".into(), &[".npz"]),
    ];
    for (contents, words) in cases {
        folder.write("bad.npy", contents);
        folder
            .run("bad.npy b.npy -o c.npy")
            .refused(&[&["bad.npy"], words].concat());
    }
    folder
        .run("missing.npy b.npy")
        .refused(&["missing.npy", "No such file"]);
    folder.run(". b.npy").refused(&["folder"]);
    folder
        .run("a.npy:weight b.npy")
        .refused(&["a.npy", "no names"]);
    assert_eq!(folder.names(), ["a.npy", "b.npy", "bad.npy"]);
}
