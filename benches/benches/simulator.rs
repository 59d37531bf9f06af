//! How long the simulator takes over a real product, beside the plainest loop that computes it.
//!
//! The product is 1024x1024x1024 in bf16 on the simulated H100. Each sample is a new process, which
//! makes the operands, chooses the plan, builds and interprets the kernel, and reads the result.

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion, SamplingMode};
use tilefeed::host::{DeviceMatrix, HostMatrix};
use tilefeed::{DType, Layout, Shape};
use tilefeed_sim::Model;

const SIDE: usize = 1024;
/// The argument that makes this program one sample.
const ONCE: &str = "--simulate-once";

fn main() {
    if std::env::args().any(|argument| argument == ONCE) {
        return simulate();
    }
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .configure_from_args();
    let mut group = criterion.benchmark_group("1024x1024x1024");
    group.sampling_mode(SamplingMode::Flat);

    let operand: Vec<_> = (0..SIDE * SIDE)
        .map(|i| (i % 17) as f32 / 8.0 - 1.0)
        .collect();
    let (a, b) = (operand.clone(), operand);
    let (mut plain, mut simulated, mut peak_kib) = (Vec::new(), Vec::new(), None);
    group.bench_function("scalar f32 loop", |bencher| {
        record(bencher, &mut plain, || {
            drop(black_box(dot_products(black_box(&a), black_box(&b))))
        });
    });
    group.bench_function("simulated H100, bf16", |bencher| {
        record(bencher, &mut simulated, || {
            peak_kib = peak_kib.max(simulate_in_a_process())
        });
    });
    group.finish();

    // Against an unoptimised loop, the ratio would flatter.
    if !cfg!(debug_assertions)
        && let (Some(plain), Some(simulated)) = (median(plain), median(simulated))
    {
        let ratio = simulated.div_duration_f64(plain);
        println!(
            "the simulator takes {ratio:.2} times as long as the loop: {simulated:.2?} and {plain:.2?}"
        );
    }
    if let Some(kib) = peak_kib {
        println!("its peak memory is {} MB", kib * 1024 / 1_000_000);
    }
}

/// One thread, one sum at a time, along contiguous rows.
fn dot_products(a: &[f32], b: &[f32]) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    a.chunks(SIDE)
        .flat_map(|row| b.chunks(SIDE).map(move |column| dot(row, column)))
        .collect()
}

/// Multiplies, and prints the most memory that the process held where Linux says.
fn simulate() {
    let client = Model::H100.client();
    let geometry = Shape::new(SIDE, SIDE, SIDE).matmul(Layout::RC, DType::BF16);
    let a = HostMatrix::random(geometry.a, 1).upload(&client);
    let b = HostMatrix::random(geometry.b, 2).upload(&client);
    let out = DeviceMatrix::empty(&client, geometry.out);
    tilefeed::matmul(&client, a.matrix(), b.matrix(), out.matrix()).unwrap();
    black_box(out.download(&client).unwrap());

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        print!("{}", peak.trim_end_matches("kB").trim());
    }
}

/// Returns the process's peak memory in KiB, if it knew.
fn simulate_in_a_process() -> Option<u64> {
    let sample = Command::new(std::env::current_exe().unwrap())
        .arg(ONCE)
        .output()
        .unwrap();
    assert!(
        sample.status.success(),
        "{}",
        String::from_utf8_lossy(&sample.stderr)
    );
    String::from_utf8_lossy(&sample.stdout).parse().ok()
}

/// Times `work` for criterion, and keeps the times too: criterion does not hand them back.
fn record(bencher: &mut Bencher, times: &mut Vec<Duration>, mut work: impl FnMut()) {
    bencher.iter_custom(|runs| {
        let run = |_| {
            let start = Instant::now();
            work();
            start.elapsed()
        };
        (0..runs).map(run).inspect(|&time| times.push(time)).sum()
    });
}

fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort();
    times.get(times.len() / 2).copied()
}
