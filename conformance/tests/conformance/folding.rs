//! Batches that share B are planned and run as one product with more rows.

use tilefeed::DType::{BF16, F32, I8};
use tilefeed::{Geometry, MAX_EXTENT, Matmul};
use tilefeed_conformance::{Case, Data};
use tilefeed_sim::Model;

use crate::{assert_passes, choose};

#[test]
fn rows_over_one_weight_get_the_plan_of_one_matrix() {
    let flat = Case::new("flat", [64, 4096, 4096], BF16, "rc");
    let rows = |m| Case::new("batched", [m, 4096, 4096], BF16, "rc");
    for batched in [
        rows(1).batched(64, 1),
        rows(4).batched(2, 1).batched(8, 1),
        rows(1).batched(64, 64).with(|it| it.b.strides[0] = 0),
    ] {
        assert_eq!(batched.matmul.problem(), flat.matmul.problem());
        assert_eq!(choose(Model::H100, &batched), choose(Model::H100, &flat));
    }
}

#[test]
fn a_batch_folds_only_if_every_tensor_steps_through_it_as_through_rows() {
    type Change = fn(&mut Matmul<Geometry>);
    fn dense(shape: &[usize]) -> Option<Geometry> {
        Some(Geometry::row_major(shape, F32))
    }
    fn c(it: &mut Matmul<Geometry>, shape: &[usize]) {
        (it.beta, it.c) = (2.0, dense(shape));
    }
    fn scale_a(it: &mut Matmul<Geometry>, shape: &[usize]) {
        (it.a.dtype, it.scale_a) = (I8, dense(shape));
    }
    fn scale_b(it: &mut Matmul<Geometry>, shape: &[usize]) {
        (it.b.dtype, it.scale_b) = (I8, dense(shape));
    }
    // Three batches of 24 columns and a K of 16. The last two are whether five rows fold, and one.
    let table: [(&str, Change, bool, bool); 13] = [
        ("plain", |_| {}, true, true),
        ("gap in A", |it| it.a.strides[0] += 4, false, true),
        ("gap in out", |it| it.out.strides[0] += 4, false, true),
        ("shared A", |it| it.a.strides[0] = 0, false, false),
        (
            "batches between rows",
            |it| (it.a.strides, it.out.strides) = (vec![16, 48, 1], vec![24, 72, 1]),
            true,
            true,
        ),
        ("bias of columns", |it| it.bias = dense(&[24]), true, true),
        (
            "bias of batches",
            |it| it.bias = dense(&[3, 1, 24]),
            false,
            true,
        ),
        ("whole C", |it| c(it, &it.out.shape.clone()), true, true),
        ("shared C", |it| c(it, &[it.out.shape[1], 24]), false, true),
        (
            "shared row scales",
            |it| scale_a(it, &[it.a.shape[1]]),
            false,
            true,
        ),
        (
            "row scales of each batch",
            |it| scale_a(it, &[3, it.a.shape[1], 1]),
            true,
            true,
        ),
        ("column scales", |it| scale_b(it, &[24]), true, true),
        (
            "column scales of each batch",
            |it| scale_b(it, &[3, 1, 24]),
            false,
            false,
        ),
    ];
    for (name, change, five_fold, one_folds) in table {
        for (m, folds) in [(5, five_fold), (1, one_folds)] {
            let case = Case::new(format!("{name}, {m} rows"), [m, 24, 16], F32, "rc");
            let case = case.batched(3, 1).with(change).holding(Data::Uniform(1));
            let problem = case.matmul.problem().unwrap();
            let expected = if folds { (1, 3 * m) } else { (3, m) };
            let found = (problem.batches, problem.m as usize);
            assert_eq!(found, expected, "{}", case.name);
            assert_passes(Model::H100, &case);
        }
    }
}

#[test]
fn the_batches_that_do_not_share_b_stay() {
    let one = Case::new("heads", [1, 24, 16], F32, "rc");
    for case in [
        one.clone().batched(4, 1).batched(3, 3),
        one.batched(3, 3).batched(4, 1),
    ] {
        let problem = case.matmul.problem().unwrap();
        assert_eq!((problem.batches, problem.m), (3, 4));
        assert_passes(Model::H100, &case);
    }
}

#[test]
fn folding_never_makes_m_too_long() {
    let case = Case::new("", [MAX_EXTENT, 1, 1], F32, "rc").batched(2, 1);
    assert_eq!(case.matmul.problem().unwrap().batches, 2);
}
