use cubecl::prelude::*;
use tilefeed::{DType, Matrix};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = cubecl::Device::Wgpu(Default::default()).client();
    let a = client.create_from_slice(f32::as_bytes(&[1., 2., 3., 4., 5., 6.]));
    let b = client.create_from_slice(f32::as_bytes(&[1., 0., 0., 1., 1., 1.]));
    let out = client.empty(4 * size_of::<f32>());

    let view = |handle, shape| Matrix::row_major(handle, shape, DType::F32);
    let (a, b, c) = (view(&a, &[2, 3]), view(&b, &[3, 2]), view(&out, &[2, 2]));
    let plan = tilefeed::matmul(&client, a, b, c)?;

    assert_eq!(f32::from_bytes(&client.read_one(out)?), [4., 5., 10., 11.]);
    println!("{plan}");
    Ok(())
}
