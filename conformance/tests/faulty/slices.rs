//! Tensors in one buffer, of which one failed.

use cubecl::prelude::Client;
use cubecl::server::Handle;
use tilefeed::host::HostMatrix;
use tilefeed::{DType, Geometry, Matmul, Matrix, Pins, Registry};
use tilefeed_sim::Model;

/// A buffer of ones that holds two square matrices, one straight after the other.
struct Halves<'a> {
    client: &'a Client,
    buffer: Handle,
    side: usize,
}

impl<'a> Halves<'a> {
    fn new(client: &'a Client, side: usize) -> Self {
        let ones = HostMatrix::poisoned(Geometry::row_major(&[2, side, side], DType::F32), 0);
        let buffer = ones.filled(|| 1.0).upload(client).handle;
        Self {
            client,
            buffer,
            side,
        }
    }

    fn bytes(&self) -> u64 {
        4 * (self.side * self.side) as u64
    }

    /// Its handle runs on to the end of the buffer.
    fn half(&self, half: u64) -> Matrix {
        let handle = self.buffer.clone().offset_start(half * self.bytes());
        Matrix::row_major(&handle, &[self.side; 2], DType::F32)
    }

    /// Squares `input` into a half.
    fn write(&self, half: u64, strategy: &'static str, input: &Matrix) {
        let pins = Pins {
            strategy: Some(strategy.into()),
            ..Pins::default()
        };
        let matmul = Matmul::new(input.clone(), input.clone(), self.half(half));
        let registry = Registry::new().unwrap().pinned(pins);
        registry.launch(self.client, &matmul).unwrap();
    }

    /// What each element of a half holds, or `None` if it failed: at both of its ends alike.
    fn read(&self, half: u64) -> Option<f32> {
        let element = |at: u64| {
            let start = half * self.bytes() + at;
            let handle = self.buffer.clone().offset_start(start);
            let bytes = (self.client).read_one(handle.offset_end(2 * self.bytes() - start - 4));
            Some(f32::from_le_bytes(bytes.ok()?[..].try_into().unwrap()))
        };
        let first = element(0);
        assert_eq!(first, element(self.bytes() - 4));
        first
    }
}

/// Halves of 256 bytes, of more, and of fewer; with rows that TMA can load, and rows that it cannot.
fn each_half_has_its_own_outcome(client: &Client, good: &'static str, sides: &[usize]) {
    for (&side, failing) in sides.iter().flat_map(|side| [(side, 0), (side, 1)]) {
        let (ones, other) = (Halves::new(client, side).half(0), 1 - failing);
        let product = Some(side as f32);
        let outcomes = |halves: &Halves| (halves.read(failing), halves.read(other));
        let what = format!("{good}, side {side}, half {failing} fails");

        let halves = Halves::new(client, side);
        halves.write(failing, "broken", &ones);
        assert_eq!(outcomes(&halves), (None, Some(1.0)), "{what}");

        // The good half as an input, beside the failure and then into it.
        let apart = Halves::new(client, side);
        apart.write(0, good, &halves.half(other));
        apart.write(1, good, &halves.half(failing));
        assert_eq!((apart.read(0), apart.read(1)), (product, None), "{what}");
        assert_eq!(outcomes(&halves), (None, Some(1.0)), "{what}");
        halves.write(failing, good, &halves.half(other));
        assert_eq!(outcomes(&halves), (product, Some(1.0)), "{what}");

        halves.write(failing, "broken", &ones);
        halves.write(other, good, &ones);
        assert_eq!(outcomes(&halves), (None, product), "{what}");
    }
}

#[test]
fn halves_of_a_buffer_fail_and_succeed_apart() {
    let h100 = Model::H100.client();
    each_half_has_its_own_outcome(&h100, "tma_partial", &[8, 12, 4]);
    each_half_has_its_own_outcome(&h100, "async_barrier", &[9]);
    for client in [h100, Model::WebGpu.client()] {
        each_half_has_its_own_outcome(&client, "sync_strided", &[8, 9, 10, 1]);
    }
}

#[test]
#[ignore = "needs a Vulkan driver"]
fn halves_of_a_buffer_fail_and_succeed_apart_on_vulkan() {
    let client = cubecl::Device::Wgpu(Default::default()).client();
    each_half_has_its_own_outcome(&client, "sync_strided", &[8, 9, 10, 1]);
}
