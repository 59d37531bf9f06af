//! `tilefeed::measure`, on contenders whose faults and times are known.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use cubecl::bytes::Bytes;
use cubecl::prelude::*;
use tilefeed::host::{DeviceMatrix, HostMatrix, Tolerance};
use tilefeed::measure::{Buffers, Contender, Failure, Method, Pace, Progress, Timer, Workload};
use tilefeed::{DType, Device, Layout, Registry, Shape};
use tilefeed_sim::Model;

const THREE_SAMPLES: Method = Method {
    warm_up: Duration::ZERO,
    samples: 3,
    least_samples: 3,
    budget: Duration::ZERO,
};

fn workload(client: &Client, shape: Shape, cache: u64) -> Workload {
    Workload::with_cache(client, &shape.matmul(Layout::RC, DType::F32), cache).unwrap()
}

fn values(client: &Client, matrix: &DeviceMatrix) -> Vec<f64> {
    let mut values = Vec::new();
    matrix
        .download(client)
        .unwrap()
        .for_each(|value| values.push(value));
    values
}

/// Computes each element on the host, as `element` of its place and its K products.
fn on_the_host(
    client: &Client,
    buffers: &Buffers,
    element: impl Fn(usize, &[f64]) -> f64,
) -> Result<(), Failure> {
    let (a, mut b) = (values(client, &buffers.a), buffers.b.clone());
    b.geometry = b.geometry.transposed();
    let (k, b) = (b.geometry.shape[1], values(client, &b));
    let pairs = a
        .chunks(k)
        .flat_map(|row| b.chunks(k).map(move |column| row.iter().zip(column)));
    let products = pairs.map(|pairs| pairs.map(|(a, b)| a * b).collect::<Vec<_>>());
    let mut elements = products
        .enumerate()
        .map(|(place, products)| element(place, &products));
    let out =
        HostMatrix::poisoned(buffers.out.geometry.clone(), 0).filled(|| elements.next().unwrap());
    buffers.out.overwrite(client, &out);
    Ok(())
}

fn right(client: &Client, buffers: &Buffers) -> Result<(), Failure> {
    on_the_host(client, buffers, |_, products| products.iter().sum())
}

/// Says that each launch since the last window took so long.
struct Scripted<'a>(&'a Mutex<u32>, Duration);

impl Timer for Scripted<'_> {
    fn time(&self, _: Duration, queue: &mut (dyn FnMut() + Send)) -> Result<Duration, Failure> {
        queue();
        Ok(self.1 * std::mem::take(&mut *self.0.lock().unwrap()))
    }
}

#[test]
fn only_a_right_result_gets_a_time() {
    let client = &Model::H100.client();
    let mut launches = 0;
    let mut contenders = [
        Contender::new(|buffers| right(client, buffers)),
        // After a right one, whose result must not be found in the output.
        Contender::new(|_| Ok(())),
        Contender::new(|buffers| {
            on_the_host(client, buffers, |place, products| {
                products.iter().sum::<f64>() + f64::from(place == 17)
            })
        }),
        Contender::new(|_| Err(Failure::declined("not today"))),
        Contender::new(|_| panic!("a plug-in's bug")),
        Contender::new(|buffers| {
            launches += 1;
            if launches > 2 {
                Err(Failure::failed("worn out"))
            } else {
                right(client, buffers)
            }
        }),
    ];
    let outcomes =
        workload(client, Shape::new(5, 6, 7), 0).measure(&mut contenders, &THREE_SAMPLES, |_| ());
    assert_eq!(outcomes[0].as_ref().unwrap().samples(), 3);
    assert!(matches!(&outcomes[1], Err(Failure::Wrong(how)) if how.contains("30 of 30")));
    assert!(matches!(&outcomes[2], Err(Failure::Wrong(how)) if how.contains("[2, 5]")));
    assert_eq!(outcomes[3], Err(Failure::declined("not today")));
    assert_eq!(
        outcomes[4],
        Err(Failure::failed("panicked: a plug-in's bug"))
    );
    assert_eq!(outcomes[5], Err(Failure::failed("worn out")));
}

#[cube(launch)]
fn overrun(out: &mut [f32]) {
    out[1_000_000] = 0.0;
}

#[test]
fn a_launch_that_the_device_refuses_gives_the_cause_and_spares_the_others() {
    let client = &Model::H100.client();
    let registry = Registry::new().unwrap();
    let mut launches = 0;
    let mut contenders = [
        // It passes verification, and then faults on the output that both are timed on.
        Contender::new(|buffers| {
            launches += 1;
            if launches <= 2 {
                return right(client, buffers);
            }
            // SAFETY: the output has these four elements.
            let out = unsafe { BufferArg::from_raw_parts(buffers.out.handle.clone(), 4) };
            overrun::launch(client, CubeCount::new_single(), CubeDim::new_single(), out);
            Ok(())
        }),
        Contender::new(|buffers| {
            client
                .check([&buffers.out.handle])
                .map_err(Failure::failed)?;
            let launched = registry.launch(client, &buffers.map(DeviceMatrix::matrix));
            launched.map(drop).map_err(Failure::failed)
        }),
    ];
    let outcomes =
        workload(client, Shape::new(2, 2, 2), 0).measure(&mut contenders, &THREE_SAMPLES, |_| ());
    let Err(Failure::Failed(cause)) = &outcomes[0] else {
        panic!("{outcomes:?}")
    };
    assert!(
        cause.lines().next().unwrap().contains("out of bounds"),
        "{cause}"
    );
    assert_eq!(outcomes[1].as_ref().unwrap().samples(), 3);
}

#[test]
fn a_stage_lost_from_a_very_long_k_is_caught() {
    // The rounding bound here is about 1000, and 64 products come to about 3.
    let client = &Model::H100.client();
    let workload = workload(client, Shape::new(2, 2, 200_000), 0);
    let skipping = |skip: usize| {
        Contender::new(move |buffers| {
            on_the_host(client, buffers, |_, products| products[skip..].iter().sum())
        })
    };
    assert_eq!(workload.verify(&mut skipping(0)), Ok(()));
    assert!(matches!(
        workload.verify(&mut skipping(64)),
        Err(Failure::Wrong(_))
    ));
}

#[test]
fn lost_precision_is_caught_unless_tf32_was_declared() {
    // Small integers are exact in ten bits, so only the uniform data shows it.
    let client = &Model::H100.client();
    let ten_bits = |&product: &f64| tilefeed::host::round(DType::F16, product);
    let coarse = || {
        Contender::new(|buffers| {
            on_the_host(client, buffers, |_, products| {
                products.iter().map(ten_bits).sum()
            })
        })
    };
    let workload = workload(client, Shape::new(4, 4, 16), 0);
    assert!(matches!(
        workload.verify(&mut coarse()),
        Err(Failure::Wrong(_))
    ));
    assert_eq!(workload.verify(&mut coarse().tf32(true)), Ok(()));

    let plan = Registry::new()
        .unwrap()
        .choose(&Device::new(client), workload.problem())
        .unwrap();
    let held = || coarse().held_to(plan);
    assert!(workload.verify(&mut held()).is_err());
    let own = Tolerance::Rounding { tf32: true };
    assert_eq!(workload.verify(&mut held().within(own)), Ok(()));
}

#[test]
fn a_hole_between_the_sampled_elements_is_caught() {
    let client = &Model::H100.client();
    // So large an output that the reference takes every eleventh row and column.
    let workload = workload(client, Shape::new(2900, 2900, 1), 0);
    let mut holed = Contender::new(|buffers| {
        let [a, b] = [&buffers.a, &buffers.b].map(|matrix| values(client, matrix));
        let mut out = Vec::new();
        for a in a {
            for b in &b {
                out.extend_from_slice(&((a * b) as f32).to_le_bytes());
            }
        }
        out[4..8].fill(0xFF);
        client.write(&buffers.out.handle, Bytes::from_bytes_vec(out));
        Ok(())
    });
    let hole = Failure::Wrong("1 elements are NaN or were not written".into());
    assert_eq!(workload.verify(&mut holed), Err(hole));
}

#[test]
fn launches_rotate_over_twice_the_l2_of_seeded_uniform_data() {
    const H100_L2: u64 = 50 << 20;
    let client = &Model::H100.client();
    let matmul = Shape::new(1, 4096, 4096).matmul(Layout::RC, DType::F16);
    let mut workload = Workload::with_cache(client, &matmul, H100_L2).unwrap();

    let mut weights = Vec::new();
    let mut watching = Contender::new(|buffers| {
        weights.push((
            buffers.b.handle.clone().binding().memory.id(),
            buffers.b.handle.size(),
        ));
        Ok(())
    });
    workload.time(&mut watching, 20).unwrap();
    drop(watching);
    let bytes = |launches: &[(_, u64)]| launches.iter().map(|(_, bytes)| bytes).sum::<u64>();
    let cycle = HashSet::<_>::from_iter(&weights).len();
    assert!(bytes(&weights[..cycle]) >= 2 * H100_L2);
    assert!(
        weights
            .windows(cycle)
            .all(|launches| HashSet::<_>::from_iter(launches).len() == cycle)
    );

    let a = values(client, &workload.sets()[cycle - 1].a);
    for quarter in [-1.0, -0.5, 0.0, 0.5] {
        let count = a
            .iter()
            .filter(|value| (quarter..quarter + 0.5).contains(*value))
            .count();
        assert!(
            (900..1150).contains(&count),
            "{count} of 4096 from {quarter}"
        );
    }
    let narrow = Shape::new(1, 1, 4096).matmul(Layout::RC, DType::F16);
    assert_eq!(
        a,
        values(client, &Workload::new(client, &narrow).unwrap().sets()[0].a)
    );
}

#[test]
fn contenders_take_turns_and_short_ones_launch_several_times_a_sample() {
    let client = &Model::H100.client();
    let (order, launches) = (&Mutex::new(String::new()), &Mutex::new(0));
    let contender = |name, microseconds| {
        let launch = move |buffers: &Buffers| {
            order.lock().unwrap().push(name);
            *launches.lock().unwrap() += 1;
            right(client, buffers)
        };
        Contender::new(launch).timed_by(Scripted(launches, Duration::from_micros(microseconds)))
    };
    let mut contenders = [contender('l', 5000), contender('s', 700)];
    let mut steps = Vec::new();
    let outcomes =
        workload(client, Shape::new(2, 2, 2), 0)
            .measure(&mut contenders, &THREE_SAMPLES, |step| steps.push(step));

    assert_eq!(
        *order.lock().unwrap(),
        ["llss", "lsss", "sssl", "lsss"].concat()
    );
    let timings: Vec<_> = outcomes
        .iter()
        .flatten()
        .map(|timing| (timing.median().as_micros(), timing.launches()))
        .collect();
    assert_eq!(timings, [(5000, 1), (700, 3)]);
    use Progress::*;
    assert_eq!(
        steps,
        [
            Verifying(0),
            Verifying(1),
            WarmingUp,
            Sampling(0),
            Sampling(1),
            Sampling(2)
        ]
    );
}

#[test]
fn all_get_the_head_start_that_the_slowest_host_needs() {
    struct Noting<'a>(&'a Mutex<Vec<Duration>>);
    impl Timer for Noting<'_> {
        fn time(
            &self,
            head_start: Duration,
            queue: &mut (dyn FnMut() + Send),
        ) -> Result<Duration, Failure> {
            self.0.lock().unwrap().push(head_start);
            queue();
            Ok(Duration::from_secs(1))
        }
    }

    const DELAY: Duration = Duration::from_millis(2);
    let (client, head_starts) = (&Model::H100.client(), &Mutex::default());
    let mut contenders = [Duration::ZERO, DELAY].map(|delay| {
        let launch = move |buffers: &Buffers| {
            std::thread::sleep(delay);
            right(client, buffers)
        };
        Contender::new(launch).timed_by(Noting(head_starts))
    });
    workload(client, Shape::new(2, 2, 2), 0).measure(&mut contenders, &THREE_SAMPLES, |_| ());
    let head_starts = head_starts.lock().unwrap();
    let rounds = head_starts[4..].chunks(2);
    assert_eq!(rounds.len(), 3);
    for round in rounds {
        assert!(round[0] == round[1] && round[0] > DELAY, "{round:?}");
    }
}

#[test]
fn a_spent_budget_leaves_the_least_samples() {
    let client = &Model::H100.client();
    let samples = |budget| {
        let method = Method {
            samples: 7,
            least_samples: 2,
            budget,
            ..THREE_SAMPLES
        };
        let mut contenders = [Contender::new(|buffers| right(client, buffers))];
        let outcomes =
            workload(client, Shape::new(2, 2, 2), 0).measure(&mut contenders, &method, |_| ());
        outcomes[0].as_ref().unwrap().samples()
    };
    assert_eq!([samples(Duration::ZERO), samples(Duration::MAX)], [2, 7]);
}

#[test]
fn back_to_back_launches_take_as_long_as_the_host_holds_them_up() {
    const DELAY: Duration = Duration::from_millis(3);
    let client = &Model::H100.client();
    let mut slow_host = Contender::new(|_| {
        std::thread::sleep(DELAY);
        Ok(())
    });
    let mut workload = workload(client, Shape::new(2, 2, 2), 0);
    workload.compile(&mut slow_host).unwrap();
    let mut outcomes =
        workload.take_turns([&mut slow_host], &THREE_SAMPLES, Pace::BackToBack, |_| ());
    let timing = outcomes.remove(0).unwrap();
    assert!(timing.host() >= DELAY && timing.median() >= timing.host());
}

#[test]
fn what_cannot_be_measured_is_refused_before_allocating() {
    let client = &Model::H100.client();
    let refusal = |shape: Shape| {
        Workload::new(client, &shape.matmul(Layout::RC, DType::F32))
            .err()
            .unwrap()
            .to_string()
    };
    assert!(refusal(Shape::new(1 << 20, 1 << 20, 8)).contains("a tensor of 4.00 TiB is too large"));
    assert!(refusal(Shape::new(60_000, 60_000, 60_000)).contains("memory limit is 80.00 GiB"));
    assert!(refusal(Shape::new(0, 8, 8)).contains("empty"));
}
