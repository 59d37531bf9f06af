//! Our scales, as cuBLASLt takes them: fp8's in its kernel, and int8's not at all.

use cubecl::bytes::Bytes;
use cubecl::prelude::Client;
use cudarc::driver::sys::CUdeviceptr;
use tilefeed::Scaling;
use tilefeed::host::{DeviceMatrix, HostMatrix};
use tilefeed::measure::{Buffers, Failure};

use super::loan::Loan;

/// The `cublasLtMatmulMatrixScale_t` of B and of A, unless it is the default of one scale each.
/// cudarc names them only in a build for CUDA 12.9 or later.
pub(super) fn modes(scaling: Scaling) -> Option<[i32; 2]> {
    const OUTER_VEC_32F: i32 = 3;
    const VEC128_32F: i32 = 4;
    const BLK128X128_32F: i32 = 5;
    match scaling {
        Scaling::Row => Some([OUTER_VEC_32F; 2]),
        Scaling::Block => Some([BLK128X128_32F, VEC128_32F]),
        _ => None,
    }
}

/// Where cuBLASLt finds the scales of A and of B. Those of blocks are copied into its layout.
pub(super) fn lend(
    client: &Client,
    loan: &Loan,
    buffers: &Buffers,
    scaling: Scaling,
) -> Result<[CUdeviceptr; 2], Failure> {
    // A's have M contiguous. B's have K contiguous, at a pitch of a multiple of four.
    let [a, b] = both(buffers)?;
    let [a, b] = [(a, 1), (b, 4)].map(|(scales, multiple)| match scaling {
        Scaling::Block => {
            let columns = by_columns(&download(client, scales)?, multiple);
            loan.address(&client.create(Bytes::from_elems(columns)))
        }
        _ => loan.address(&scales.handle),
    });
    Ok([a?, b?])
}

/// A matrix in column-major order, with each column padded to a multiple of so many elements.
fn by_columns(scales: &HostMatrix, multiple: usize) -> Vec<f32> {
    let &[rows, columns] = (scales.geometry().shape.last_chunk()).expect("blocks form a matrix");
    let pitch = rows.next_multiple_of(multiple);
    let (mut stored, mut at) = (vec![0.0; pitch * columns], 0);
    scales.for_each(|scale| {
        stored[at % columns * pitch + at / columns] = scale as f32;
        at += 1;
    });
    stored
}

/// The product, from an output of four-byte elements in which cuBLASLt has left int8's bare sums.
/// The scales are one for each tensor, or one for each of A's rows and B's columns.
pub(super) fn applied(
    client: &Client,
    buffers: &Buffers,
    out: &HostMatrix,
) -> Result<HostMatrix, Failure> {
    let [a, b] = both(buffers)?.map(|scales| {
        let mut values = Vec::new();
        download(client, scales)?.for_each(|scale| values.push(scale));
        Ok::<_, Failure>(values)
    });
    let (a, b) = (a?, b?);
    let &[m, n] = (out.geometry().shape.last_chunk()).expect("the output is a matrix");
    let mut sums = (0..).zip(out.bytes().as_chunks().0);
    Ok(out.clone().filled(|| {
        let (at, &sum) = sums.next().expect("each element has four bytes");
        let (row, column) = (at / n, at / (m * n) * n + at % n);
        f64::from(i32::from_le_bytes(sum)) * a[row % a.len()] * b[column % b.len()]
    }))
}

fn both(buffers: &Buffers) -> Result<[&DeviceMatrix; 2], Failure> {
    let both = buffers.scale_a.as_ref().zip(buffers.scale_b.as_ref());
    both.map(Into::into).ok_or_else(super::foreign_buffers)
}

fn download(client: &Client, scales: &DeviceMatrix) -> Result<HostMatrix, Failure> {
    scales.download(client).map_err(Failure::failed)
}
