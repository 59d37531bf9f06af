//! A stream waits for another only where it would on a real device.

use cubecl::prelude::*;
use cubecl_environment::stream::StreamId;
use tilefeed_sim::Model;

use crate::common::{Bench, Buffer, ONE};

#[cube(launch)]
fn set(output: &mut [u32], value: u32) {
    output[0] = value;
}

fn launch(bench: &Bench, output: &Buffer, value: u32) {
    set::launch(&bench.client, ONE, CubeDim::new_1d(1), output.arg(), value);
}

#[test]
fn a_launch_into_another_streams_buffer_is_unseen_until_its_own_stream_is_waited_for() {
    for model in Model::ALL {
        let (bench, other) = (Bench::on(model), StreamId::allocate());
        let output = bench.upload(&[0u32]);
        other.executes(|| launch(&bench, &output, 1));
        assert_eq!(bench.read::<u32>(&output), [0], "{model}");
        cubecl::future::block_on(other.executes(|| bench.client.sync())).unwrap();
        assert_eq!(bench.read::<u32>(&output), [1], "{model}");
    }
}

#[test]
fn cuda_waits_for_the_stream_that_allocated_a_buffer_only_the_first_time() {
    for (model, second_read) in [(Model::H100, 1), (Model::WebGpu, 2)] {
        let (bench, other) = (Bench::on(model), StreamId::allocate());
        let output = bench.upload(&[0u32]);
        for (value, read) in [(1, 1), (2, second_read)] {
            launch(&bench, &output, value);
            assert_eq!(other.executes(|| bench.read::<u32>(&output)), [read]);
        }
        assert_eq!(bench.read::<u32>(&output), [2]);
    }
}
