//! Every registered strategy and the automatic choice, and with the feature `peers` the peers.
//!
//! It runs on the first of CUDA, wgpu and the simulated H100 that is present, unless
//! `TILEFEED_DEVICE` is `cuda`, `wgpu` or one of the simulator's models, as in `sim:a100`.

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use cubecl::device::WgpuDeviceKind;
use cubecl::prelude::Client;
use tilefeed::Registry;
use tilefeed::measure::{Failure, Workload};
use tilefeed_benches::Bench;
use tilefeed_sim::Model;

type Error = Box<dyn std::error::Error>;

fn main() -> Result<(), Error> {
    let client = client()?;
    let bench = Bench::new(&client, Registry::new()?);
    #[cfg(feature = "peers")]
    let bench = bench.with_peers(&tilefeed_benches::Peer::ALL);
    let dtype = bench.default_dtype();
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();

    for case in bench.default_cases() {
        let device = &client.properties().identity.name;
        let mut group =
            criterion.benchmark_group(format!("{device}/{} {} {dtype}", case.shape, case.layout));
        group.sampling_mode(SamplingMode::Flat);
        if !bench.is_simulated() {
            // An element is a floating-point operation.
            group.throughput(Throughput::Elements(case.shape.flop() as u64));
        }

        let mut workload = Workload::new(&client, &case.matmul(dtype))?;
        let entrants = bench.entrants(workload.problem());
        let entrants = entrants
            .into_iter()
            .chain(bench.peers(&case, &mut workload));
        for entrant in entrants {
            let name = entrant.name;
            let verified = entrant
                .contender
                .and_then(|mut contender| workload.verify(&mut contender).map(|()| contender));
            match verified {
                Ok(mut contender) => {
                    group.bench_function(name, |bencher| {
                        bencher.iter_custom(|launches| {
                            workload.time(&mut contender, launches).unwrap()
                        });
                    });
                }
                Err(failure) if entrant.peer || matches!(failure, Failure::Declined(_)) => {
                    eprintln!("{name} has no time on {}: {failure}", case.shape)
                }
                Err(failure) => return Err(format!("{name} on {}: {failure}", case.shape).into()),
            }
        }
        group.finish();
    }
    criterion.final_summary();
    Ok(())
}

fn client() -> Result<Client, Error> {
    let cuda = || cubecl::Device::cuda(0).map(|device| device.client());
    let wgpu = || cubecl::Device::wgpu(WgpuDeviceKind::DefaultDevice).map(|device| device.client());
    Ok(match std::env::var("TILEFEED_DEVICE").as_deref() {
        Err(_) | Ok("auto") => cuda()
            .or_else(|_| wgpu())
            .unwrap_or_else(|_| Model::H100.client()),
        Ok("cuda") => cuda()?,
        Ok("wgpu") => wgpu()?,
        Ok("sim") => Model::H100.client(),
        Ok(name) => {
            let model = name
                .strip_prefix("sim:")
                .ok_or("TILEFEED_DEVICE is auto, cuda, wgpu or sim[:MODEL]")?;
            model.parse::<Model>()?.client()
        }
    })
}
