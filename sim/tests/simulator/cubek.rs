//! cubek-matmul's kernels, which run on real cards, must give exact results here.

use cubecl::prelude::*;
use cubek_matmul::{
    definition::{MatmulElems, MatmulGlobalElems},
    launch::launch_ref,
    multi_level::Strategy,
};
use cubek_std::InputBinding;
use half::f16;
use tilefeed_sim::{FaultKind, Model};

use crate::common::integers;

/// Multiplies f16 matrices of small integers, checks every element, and returns the kinds of the
/// findings that had to be tolerated on the way.
fn multiply(strategy: Strategy, [m, n, k]: [usize; 3], tolerate: &[FaultKind]) -> Vec<FaultKind> {
    let client = Model::H100.client();
    let (a, b) = (integers(m * k, 1), integers(k * n, 2));
    let (input, output) = (f16::elem_type_native(), f32::elem_type_native());
    let bind = |handle, [rows, columns]: [usize; 2]| {
        // SAFETY: each handle holds a dense matrix of this shape.
        unsafe {
            TensorBinding::from_raw_parts(handle, [columns, 1].into(), [rows, columns].into())
        }
    };
    let upload = |values: &[f32], shape| {
        let values: Vec<f16> = values.iter().map(|&value| f16::from_f32(value)).collect();
        InputBinding::new(
            bind(client.create_from_slice(f16::as_bytes(&values)), shape),
            input,
        )
    };
    let c = client.create_from_slice(f32::as_bytes(&vec![f32::NAN; m * n]));
    let mut types = MatmulElems::from_globals(&MatmulGlobalElems {
        lhs: input,
        rhs: input,
        out: output,
    });
    let (launched, watched) = Model::H100.watch(tolerate, || {
        let (a, b, c) = (
            upload(&a, [m, k]),
            upload(&b, [k, n]),
            bind(c.clone(), [m, n]),
        );
        launch_ref(&strategy.into(), &client, a, b, c, &mut types).map_err(Box::new)
    });
    launched.unwrap();
    let c = client.read_one(c).unwrap();
    for (index, &actual) in f32::from_bytes(&c).iter().enumerate() {
        let (row, column) = (index / n, index % n);
        let expected: f32 = (0..k).map(|i| a[row * k + i] * b[i * n + column]).sum();
        assert_eq!(actual, expected, "at ({row}, {column})");
    }

    watched.tolerated.iter().map(|fault| fault.kind).collect()
}

const SHAPES: [[usize; 3]; 2] = [[256, 256, 256], [72, 136, 200]];

#[test]
fn simple_unit() {
    for shape in SHAPES {
        multiply(Strategy::SimpleUnit(Default::default()), shape, &[]);
    }
}

#[test]
fn double_async_cyclic_mma() {
    for shape in SHAPES {
        multiply(
            Strategy::DoubleAsyncCyclicMma(Default::default()),
            shape,
            &[],
        );
    }
}

/// cubek's TMA kernels read a stage with ordinary loads and let TMA overwrite it with no proxy
/// fence between, which PTX ISA 9.7.9.25.2 asks for. That must be the only finding.
const UNFENCED: [FaultKind; 1] = [FaultKind::MissingProxyFence];

#[test]
fn double_tma_cmma() {
    for shape in SHAPES {
        let strategy = Strategy::DoubleTmaCmma(Default::default());
        assert_eq!(multiply(strategy, shape, &UNFENCED), UNFENCED);
    }
}

#[test]
fn specialized_tma_mma() {
    for shape in SHAPES {
        let strategy = Strategy::SpecializedTmaMma(Default::default());
        assert_eq!(multiply(strategy, shape, &UNFENCED), UNFENCED);
    }
}
