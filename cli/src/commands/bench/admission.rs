//! Which problems can be measured, and how many at once. All is known from their shapes.

use tilefeed::measure::Workload;
use tilefeed::{DType, Registry};
use tilefeed_benches::{Bench, Case};

use crate::args::{DeviceArgs, PROCESS_BYTES, ShapeArgs};
use crate::target::{Kind, Target};
use crate::{Error, limits};

/// The named cases or else the device's own, with their type, unless not one of them can run.
pub fn workable_cases(
    target: &Target,
    registry: &Registry,
    bench: &Bench,
    named: &[Case],
    problems: &ShapeArgs,
    device: DeviceArgs,
) -> Result<(Vec<Case>, DType), Error> {
    let (cases, dtype) = problems.completed(named, bench);
    let admit = |case: &Case| {
        device.check_types(target, &case.matmul(dtype).problem()?)?;
        admit(target, registry, case, dtype)
    };
    if !cases.iter().any(|case| admit(case).is_ok()) {
        admit(&cases[0])?;
    }
    Ok((cases, dtype))
}

/// Checks that a case has a plan and fits the device and the host, and gives the bytes of its
/// buffers.
pub fn admit(
    target: &Target,
    registry: &Registry,
    case: &Case,
    dtype: DType,
) -> Result<u64, Error> {
    let matmul = case.matmul(dtype);
    let problem = matmul.problem()?;
    let bytes = Workload::footprint(&target.client, &matmul)?;
    let plan = registry.choose(&target.device, &problem)?;
    limits::check_product(target, &matmul, &problem, &plan, false)?;
    // The host keeps the uniform data and the integers, and a transfer stages two copies.
    let mut set = 0;
    matmul.map(|tensor| set += limits::bytes(tensor));
    let buffers = match target.kind {
        Kind::Gpu => 0,
        // It keeps no pools.
        Kind::Simulator => bytes,
        Kind::SoftwareDriver => 2 * bytes,
    };
    limits::check_host(4 * set + buffers + Workload::reference_footprint(&matmul)?)?;
    Ok(bytes)
}

/// How many cases from the start of `cases` can be held at once, or why the first cannot at all.
pub fn round(
    target: &Target,
    registry: &Registry,
    cases: &[Case],
    dtype: DType,
) -> Result<usize, Error> {
    // CubeCL's pools, and a transfer's staging, take up to as much again.
    let needs = |case| admit(target, registry, case, dtype).map(|bytes| 2 * bytes + PROCESS_BYTES);
    let device = target.device.properties().memory.max_memory();
    let mut total = needs(&cases[0])?;
    let fits = |bytes: &u64| {
        total += bytes;
        device.is_some_and(|limit| total <= limit) && limits::check_host(total).is_ok()
    };
    let others = cases[1..].iter().map_while(|case| needs(case).ok());
    Ok(1 + others.take_while(fits).count())
}
