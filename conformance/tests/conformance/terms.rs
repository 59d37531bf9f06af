//! alpha, beta and C at their limits.

use tilefeed::DType::{BF16, F16, F32, F64};
use tilefeed::host::{DeviceMatrix, HostMatrix};
use tilefeed::{Device, Geometry, Matmul, TensorError};
use tilefeed_conformance::Case;
use tilefeed_sim::Model;

use crate::registry;

fn all(geometry: &Geometry, value: f64) -> DeviceMatrix {
    let matrix = HostMatrix::poisoned(geometry.clone(), 0).filled(|| value);
    matrix.upload(&Model::H100.client())
}

#[track_caller]
fn assert_holds(matrix: &DeviceMatrix, value: f64) {
    let found = matrix.download(&Model::H100.client()).unwrap();
    found.for_each(|element| assert_eq!(element, value));
}

#[test]
fn with_no_product_the_result_is_beta_times_c() {
    for (alpha, k, split_k) in [(0.0, 256, 1), (-0.0, 256, 2), (f64::INFINITY, 0, 1)] {
        let case = Case::new("", [8, 8, k], F32, "rr").pin(|pins| pins.split_k = Some(split_k));
        let tensors = case.matmul.map(|geometry| all(geometry, f64::NAN));
        let c = all(&case.matmul.out, 1.0).matrix();
        let matmul = tensors.map(DeviceMatrix::matrix).alpha(alpha).beta(2.0, c);
        (case.registry(&registry()))
            .launch(&Model::H100.client(), &matmul)
            .unwrap();
        assert_holds(&tensors.out, 2.0);
    }
}

#[test]
fn a_factor_beyond_f32_is_refused_unless_some_tensor_is_f64() {
    let problem = |dtype, alpha, beta| {
        let Matmul { a, b, out, .. } = Case::new("", [8; 3], dtype, "rr").matmul;
        let matmul = Matmul::new(a, b, out.clone());
        matmul.alpha(alpha).beta(beta, out).problem()
    };
    for value in [1e-50, -1e-40, 1e39, -1e300] {
        for (name, alpha, beta) in [("alpha", value, 1.0), ("beta", 1.0, value)] {
            for dtype in [F32, F16, BF16] {
                let value = format!("{value:e}");
                let refusal = TensorError::Factor { name, value };
                assert_eq!(problem(dtype, alpha, beta), Err(refusal));
            }
            assert!(problem(F64, alpha, beta).is_ok());
        }
    }
    for value in [0.0, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY] {
        assert!(problem(F16, value.into(), value.into()).is_ok());
    }
}

#[test]
fn f64_terms_keep_their_range_beside_narrower_operands() {
    let [tiny, huge] = [-200, 200].map(|exponent| 2f64.powi(exponent));
    // alpha, beta, what C holds, the output's type, and the result for operands of ones.
    let table = [
        (tiny, 0.0, 0.0, F64, 256.0 * tiny),
        (huge, 1.0, huge, F64, 257.0 * huge),
        (1.0, tiny, huge, F16, 257.0),
    ];
    for (alpha, beta, c, out, result) in table {
        for (split_k, bulk_store) in [(1, false), (2, false), (1, out == F16)] {
            let case = Case::new("", [8, 8, 256], F16, "rc")
                .with(|it| it.out.dtype = out)
                .pin(|pins| (pins.split_k, pins.bulk_store) = (Some(split_k), Some(bulk_store)));
            let tensors = case.matmul.map(|geometry| all(geometry, 1.0));
            let c = all(&Geometry::row_major(&[8, 8], F64), c).matrix();
            let matmul = tensors.map(DeviceMatrix::matrix).alpha(alpha).beta(beta, c);
            (case.registry(&registry()))
                .launch(&Model::H100.client(), &matmul)
                .unwrap();
            assert_holds(&tensors.out, result);
        }
    }
}

#[test]
fn a_plan_chosen_from_geometry_runs_in_place() {
    let client = Model::H100.client();
    let in_place = |shape| {
        let case = Case::new("", shape, BF16, "rc");
        case.with(|it| (it.beta, it.c) = (1.0, Some(it.out.clone())))
    };
    let problem = in_place([4096; 3]).matmul.problem().unwrap();
    let plan = registry().choose(&Device::new(&client), &problem).unwrap();
    assert!(plan.bulk_store, "{plan}");

    let tensors = (in_place([300, 520, 64]).matmul).map(|geometry| all(geometry, 1.0));
    let out = tensors.out.matrix();
    let matmul = tensors.map(DeviceMatrix::matrix).beta(1.0, out);
    for sum in [65.0, 129.0] {
        registry().launch_plan(&client, &matmul, &plan).unwrap();
        assert_holds(&tensors.out, sum);
    }
}
