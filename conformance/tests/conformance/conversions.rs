//! The kernel's own conversions against the host's, on every value of each narrow type.

use tilefeed::DType::{BF16, E4M3, E5M2, F32};
use tilefeed::host::{DeviceMatrix, HostMatrix};
use tilefeed::{DType, Geometry, Matmul};
use tilefeed_sim::Model;

use crate::registry;

/// Each with a type that it does not convert by itself.
const LACKING: [(Model, DType); 5] = [
    (Model::H100, E4M3),
    (Model::H100, E5M2),
    (Model::WebGpu, E4M3),
    (Model::WebGpu, E5M2),
    (Model::WebGpu, BF16),
];

fn column(dtype: DType, values: &[f64]) -> HostMatrix {
    let geometry = Geometry::row_major(&[values.len(), 1], dtype);
    let mut values = values.iter().copied();
    HostMatrix::poisoned(geometry, 0).filled(|| values.next().unwrap())
}

fn values(matrix: &HostMatrix) -> Vec<f64> {
    let mut values = Vec::new();
    matrix.for_each(|value| values.push(value));
    values
}

/// Every bit pattern, in order.
fn all(dtype: DType) -> HostMatrix {
    let codes = 0..1u32 << dtype.bits();
    let geometry = Geometry::row_major(&[codes.len(), 1], dtype);
    let bytes = codes.flat_map(|code| code.to_le_bytes().into_iter().take(dtype.size() as usize));
    HostMatrix::new(geometry, bytes.collect::<Vec<_>>()).unwrap()
}

/// Multiplies a column by one, into `out`, which must then hold what the host makes of it.
fn assert_converts(model: Model, from: HostMatrix, out: DType) {
    let (client, exact) = (model.client(), values(&from));
    let host = Matmul::new(
        from,
        column(F32, &[1.0]),
        column(out, &vec![0.0; exact.len()]),
    );
    let device = host.map(|tensor| tensor.upload(&client));
    registry()
        .launch(&client, &device.map(DeviceMatrix::matrix))
        .unwrap();

    let got = values(&device.out.download(&client).unwrap());
    for ((got, wanted), exact) in got.into_iter().zip(values(&column(out, &exact))).zip(exact) {
        let is_same = got == wanted || got.is_nan() && wanted.is_nan();
        assert!(
            is_same,
            "{exact:e} as {out} on {model}: {got:e}, not {wanted:e}"
        );
    }
}

#[test]
fn every_value_is_read_exactly() {
    for (model, dtype) in LACKING {
        assert_converts(model, all(dtype), F32);
    }
}

#[test]
fn every_tie_and_its_neighbours_are_rounded_to_nearest_even() {
    for (model, dtype) in LACKING {
        let own = values(&all(dtype));
        // A thirteenth of bf16's still has every exponent, with odd and even fractions.
        let pairs = own.windows(2).step_by(if dtype == BF16 { 13 } else { 1 });
        let ties = pairs.map(|pair| ((pair[0] + pair[1]) / 2.0) as f32);
        let largest = dtype.largest() as f32;
        let ends = [
            largest,
            1.03 * largest,
            1.2 * largest,
            f32::MAX,
            f32::INFINITY,
            f32::NAN,
            1e-45,
        ];
        let near = (ties.chain(ends)).flat_map(|it| [it.next_down(), it, it.next_up(), -it]);
        assert_converts(
            model,
            column(F32, &near.map(f64::from).collect::<Vec<_>>()),
            dtype,
        );
    }
}
