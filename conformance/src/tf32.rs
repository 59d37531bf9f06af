//! The f32 values that TF32 cannot simply round, and what each may become.

use tilefeed::host::HostMatrix;
use tilefeed::{Engine, Matmul, Plan};

/// A NaN whose payload is all in the bits that TF32 drops.
const FAINT_NAN: u32 = 0x7F80_0001;

/// The bits of each value, and what it is multiplied by.
const EDGES: [(u32, f32); 12] = [
    (f32::NAN.to_bits(), 1.0),
    (0x7FFF_FFFF, 1.0),
    (0xFFFF_FFFF, 1.0),
    (FAINT_NAN, 1.0),
    (f32::INFINITY.to_bits(), 0.5),
    (f32::NEG_INFINITY.to_bits(), 0.5),
    (f32::MAX.to_bits(), 0.5),
    (f32::MIN.to_bits(), 0.5),
    // The largest that no rounding carries over the top.
    (0x7F7F_EFFF, 0.5),
    (f32::MIN_POSITIVE.to_bits(), 1e30),
    (1e-39f32.to_bits(), 1e30),
    (3e-42f32.to_bits(), 1e30),
];

/// M and N of a case: each value is tried in A, and then in B.
pub const SIDE: usize = 2 * EDGES.len();

/// The one product that goes into element `[i, i]` of the output.
fn factors(i: usize) -> [u32; 2] {
    let (value, factor) = EDGES[i % EDGES.len()];
    match i < EDGES.len() {
        true => [value, factor.to_bits()],
        false => [factor.to_bits(), value],
    }
}

/// Puts the factors in A's first column and B's first row, and zeros in the rest.
pub fn fill(tensors: &mut Matmul<HostMatrix>) {
    for (side, operand) in [&mut tensors.a, &mut tensors.b].into_iter().enumerate() {
        let geometry = operand.geometry().clone();
        // By way of bytes, as a cast to f64 would change the NaNs.
        let mut bytes = operand.clone().filled(|| 0.0).bytes().to_vec();
        for i in 0..SIDE {
            let at = geometry.offset + geometry.position(&[[i, 0], [0, i]][side]);
            bytes[4 * at..][..4].copy_from_slice(&factors(i)[side].to_le_bytes());
        }
        *operand = HostMatrix::new(geometry, bytes).expect("the length is as it was");
    }
}

/// Holds the output's diagonal to the manual's bound and its table of special values.
pub fn judge(out: &HostMatrix, plan: &Plan) -> Result<(), String> {
    (0..SIDE).try_for_each(|i| {
        let (bits, found) = (factors(i), out.get(&[i, i]));
        let [a, b] = bits.map(|bits| f64::from(f32::from_bits(bits)));
        let size = |factor: f64| factor.abs().max(f32::MIN_POSITIVE.into());
        let is_right = match a * b {
            exact if exact.is_nan() => found.is_nan(),
            exact if exact.is_infinite() => found == exact,
            exact => (found - exact).abs() <= size(a) * size(b) / 512.0,
        };
        let is_largest = size(a).max(size(b)) == f64::from(f32::MAX);
        let hardware_may_overflow =
            plan.engine == Engine::Wgmma && (bits.contains(&FAINT_NAN) || is_largest);
        if is_right || (hardware_may_overflow && found == f64::INFINITY.copysign(a * b)) {
            Ok(())
        } else {
            let [a_bits, b_bits] = bits;
            Err(format!(
                "{a:e} ({a_bits:#x}) times {b:e} ({b_bits:#x}) is {found:e}"
            ))
        }
    })
}
