//! CUDA's timer on a stand-in driver, whose clock moves for each kernel and for each event.

use std::time::Duration;

use tilefeed::measure::{Method, Pace, Workload};
use tilefeed::{DType, Layout, Registry, Shape};
use tilefeed_benches::{Bench, Case, Peer};
use tilefeed_stand_in::{HEURISTIC, KERNEL_TIME, StandIn};

const SAMPLES: usize = 3;

#[test]
#[ignore = "needs NVRTC and the CUDA headers"]
fn cublaslt_and_our_kernel_are_timed_in_the_same_window() {
    let machine = StandIn::new(90);
    if machine.run_test(take_turns) {
        assert_windows_are_alike(&machine.trace());
    }
}

/// The last samples: each is a head start, an event, sixteen launches and an event, on one stream.
fn assert_windows_are_alike(trace: &[(usize, String)]) {
    let is_head_start = |(_, what): &&(usize, String)| what.starts_with("kernel spin");
    let (stream, _) = trace.iter().find(is_head_start).unwrap();
    let is_elsewhere = |(other, what): &&(usize, String)| other != stream && what != "record";
    assert_eq!(trace.iter().find(is_elsewhere), None);

    let in_stream = trace.iter().filter(|(other, _)| other == stream);
    let in_stream: Vec<_> = in_stream.map(|(_, what)| what.as_str()).collect();
    let windows = in_stream.rsplit(|what| what.starts_with("kernel spin"));
    let mut ours = 0;
    for window in windows.take(2 * SAMPLES) {
        let kernel = window[1];
        assert_eq!(
            window[..18],
            [&["record"][..], &[kernel; 16], &["record"]].concat()
        );
        ours += usize::from(kernel.starts_with("kernel tilefeed_matmul"));
        assert!(kernel.starts_with("kernel tilefeed_matmul") || kernel == "kernel cublaslt");
    }
    assert_eq!(ours, SAMPLES);
}

fn take_turns() {
    let client = cubecl::Device::cuda(0).unwrap().client();
    let bench = Bench::new(&client, Registry::new().unwrap()).with_peers(&[Peer::CublasLt]);
    let case = Case::new(Shape::new(8, 16, 24), Layout::RC);
    let mut workload = Workload::new(&client, &case.matmul(DType::BF16)).unwrap();
    let theirs = bench.peers(&case, &mut workload).remove(0);
    let ours = bench.entrants(workload.problem()).remove(0);
    // The third is faster but wrong, and the ninth is not asked for.
    assert_eq!(
        theirs.variant.unwrap(),
        "heuristic 7 of 8 (1 wrong or failed)"
    );

    let mut contenders = [ours.contender.unwrap(), theirs.contender.unwrap()];
    workload.compile(&mut contenders[0]).unwrap();
    let method = Method {
        warm_up: Duration::ZERO,
        samples: SAMPLES,
        least_samples: SAMPLES,
        budget: Duration::ZERO,
    };
    let timings = workload.take_turns(&mut contenders, &method, Pace::Kernels, |_| ());
    let kernels = [KERNEL_TIME, Duration::from_micros(HEURISTIC[6].0)];
    for (timing, kernel) in timings.into_iter().zip(kernels) {
        // Either side pays for the event that closes its window, and for nothing else.
        let overhead = timing.unwrap().median() - kernel;
        assert!((62..=63).contains(&overhead.as_nanos()), "{overhead:?}");
    }
}
