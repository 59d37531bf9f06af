//! Tensors that one thread allocates and another multiplies.

use cubecl::prelude::Client;
use cubecl_environment::stream::StreamId;
use tilefeed::host::{DeviceMatrix, HostMatrix};
use tilefeed::{DType, Geometry};
use tilefeed_sim::Model;

const SIDE: usize = 8;

/// A thread that lives on from one job to the next, as those of a pool do.
struct Worker(StreamId);

impl Worker {
    fn new() -> Self {
        Self(StreamId::allocate())
    }

    fn run<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| scope.spawn(|| self.0.executes(job)).join().unwrap())
    }
}

fn all(value: f64) -> HostMatrix {
    HostMatrix::poisoned(Geometry::row_major(&[SIDE; 2], DType::F32), 0).filled(|| value)
}

fn multiply(client: &Client, [a, b, out]: [&DeviceMatrix; 3]) {
    tilefeed::matmul(client, a.matrix(), b.matrix(), out.matrix()).unwrap();
}

#[track_caller]
fn assert_holds(client: &Client, matrix: &DeviceMatrix, value: f64) {
    let found = matrix.download(client).unwrap();
    found.for_each(|element| assert_eq!(element, value));
}

/// Each takes several rounds, as CUDA's streams wait for each other only in the first.
pub const SCENES: [fn(&Client); 5] = [
    owner_reads_what_a_worker_wrote,
    third_thread_reads_and_multiplies_what_a_worker_wrote,
    worker_sees_each_new_input,
    owner_overwrites_an_input_behind_a_worker,
    client_with_a_stream_of_its_own_sees_each_new_input,
];

fn owner_reads_what_a_worker_wrote(client: &Client) {
    let (worker, out) = (Worker::new(), all(0.0).upload(client));
    for round in [1.0, 2.0, 3.0] {
        let a = all(round).upload(client);
        worker.run(|| multiply(client, [&a, &a, &out]));
        assert_holds(client, &out, 8.0 * round * round);
    }
}

fn third_thread_reads_and_multiplies_what_a_worker_wrote(client: &Client) {
    let [first, second] = [Worker::new(), Worker::new()];
    let [ones, middle] = [1.0, 0.0].map(|value| all(value).upload(client));
    for round in [1.0, 2.0, 3.0] {
        first.run(|| multiply(client, [&all(round).upload(client), &ones, &middle]));
        second.run(|| {
            assert_holds(client, &middle, 8.0 * round);
            let out = all(0.0).upload(client);
            multiply(client, [&middle, &ones, &out]);
            assert_holds(client, &out, 64.0 * round);
        });
    }
}

fn worker_sees_each_new_input(client: &Client) {
    let (worker, a) = (Worker::new(), all(0.0).upload(client));
    let out = worker.run(|| all(0.0).upload(client));
    for round in [1.0, 2.0, 3.0] {
        a.overwrite(client, &all(round));
        worker.run(|| {
            multiply(client, [&a, &a, &out]);
            assert_holds(client, &out, 8.0 * round * round);
        });
    }
}

fn owner_overwrites_an_input_behind_a_worker(client: &Client) {
    let (worker, a) = (Worker::new(), all(1.0).upload(client));
    let out = worker.run(|| all(0.0).upload(client));
    for round in [1.0, 2.0, 3.0] {
        worker.run(|| multiply(client, [&a, &a, &out]));
        a.overwrite(client, &all(round + 1.0));
        assert_holds(client, &a, round + 1.0);
        worker.run(|| assert_holds(client, &out, 8.0 * round * round));
    }
}

fn client_with_a_stream_of_its_own_sees_each_new_input(client: &Client) {
    let (mut apart, a) = (client.clone(), all(0.0).upload(client));
    // SAFETY: it is a new stream, and the launch is to order it against this thread's.
    unsafe { apart.set_stream(StreamId::allocate()) };
    let out = all(0.0).upload(&apart);
    for round in [1.0, 2.0, 3.0] {
        a.overwrite(client, &all(round));
        multiply(&apart, [&a, &a, &out]);
        assert_holds(&apart, &out, 8.0 * round * round);
    }
}

#[test]
fn a_launch_keeps_its_place_among_the_work_of_other_threads() {
    for model in [Model::H100, Model::WebGpu] {
        SCENES.iter().for_each(|scene| scene(&model.client()));
    }
}
