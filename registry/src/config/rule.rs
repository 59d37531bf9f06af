//! One `[[rule]]`: the problems that it is for, and what it fixes or prefers for them.

use std::collections::HashSet;

use serde::Deserialize;
use tilefeed_core::{
    DType, Device, Flow, MAX_SPLIT_K, MAX_STAGES, Problem, ReaderMode, StrategyPair, Swizzle,
};
use toml::Spanned;

use super::values::{
    EngineName, Extent, OneOrMany, PairName, PerOperand, RoleName, TileSides, Within,
};
use crate::file::{FileError, Text};
use crate::{Layout, Pins, Scaling};

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    /// Its file and line, for messages.
    pub place: String,
    pub pins: Pins,
    /// Strategies to try before the rest, in order.
    pub prefer: Vec<StrategyPair>,
    when: When,
}

/// A rule as it is written. serde's `flatten` would lose both the lines and the check of the keys,
/// so the pins are listed again.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleTable {
    #[serde(default)]
    when: When,
    prefer: Option<Spanned<OneOrMany<PairName>>>,
    strategy: Option<Spanned<PairName>>,
    role: Option<RoleName>,
    engine: Option<EngineName>,
    tile: Option<TileSides>,
    stages: Option<Within<2, MAX_STAGES>>,
    flow: Option<PerOperand<Flow>>,
    swizzle: Option<Swizzle>,
    split_k: Option<Within<1, MAX_SPLIT_K>>,
    cluster: Option<Within<1, 2>>,
    bulk_store: Option<bool>,
    reader_mode: Option<ReaderMode>,
    rebuild_jobs: Option<bool>,
}

/// Conditions that must all hold. A list holds if any of its items does.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct When {
    m: Extent,
    n: Extent,
    k: Extent,
    batch: Extent,
    dtype: Option<OneOrMany<DType>>,
    scales: Option<OneOrMany<Scaling>>,
    layout: Option<OneOrMany<Layout>>,
    device: Option<OneOrMany<String>>,
}

impl Rule {
    pub(super) fn new(
        table: RuleTable,
        line: usize,
        denied: &[&str],
        file: Text<'_>,
    ) -> Result<Self, FileError> {
        match (&table.strategy, &table.prefer) {
            (Some(_), Some(prefer)) => {
                let cause = "a rule has either `strategy`, which pins, or `prefer`, not both";
                return Err(file.error_at(prefer.span(), cause));
            }
            (Some(pin), None) if pin.get_ref().0.0.iter().any(|name| denied.contains(name)) => {
                let pair = pin.get_ref().0;
                let cause = format!("the rule pins `{pair}`, which `[select]` does not allow");
                return Err(file.error_at(pin.span(), cause));
            }
            _ => {}
        }
        let preferred = table
            .prefer
            .into_iter()
            .flat_map(|list| list.into_inner().0);
        // The list is searched for each candidate, so repeats would cost time.
        let mut seen = HashSet::new();
        Ok(Self {
            place: format!("{}, line {line}", file.path.display()),
            pins: Pins {
                strategy: table.strategy.map(|name| name.into_inner().0),
                role: table.role.map(|name| name.0),
                engine: table.engine.map(|name| name.0),
                tile: table.tile.map(|sides| sides.0),
                stages: table.stages.map(|stages| stages.0),
                flow: table.flow.map(|flows| flows.0),
                swizzle: table.swizzle,
                split_k: table.split_k.map(|parts| parts.0),
                cluster: table.cluster.map(|cubes| cubes.0),
                bulk_store: table.bulk_store,
                reader_mode: table.reader_mode,
                rebuild_jobs: table.rebuild_jobs,
            },
            prefer: preferred
                .map(|name| name.0)
                .filter(|&pair| seen.insert(pair))
                .collect(),
            when: table.when,
        })
    }

    pub fn matches(&self, device: &Device, problem: &Problem) -> bool {
        fn any<T>(list: &Option<OneOrMany<T>>, holds: impl FnMut(&T) -> bool) -> bool {
            list.as_ref().is_none_or(|list| list.0.iter().any(holds))
        }
        let folded = |name: &str| name.to_lowercase().replace(' ', "");
        let when = &self.when;
        when.m.contains(problem.m)
            && when.n.contains(problem.n)
            && when.k.contains(problem.k)
            && when.batch.contains(problem.batches)
            && any(&when.dtype, |&dtype| {
                let is_an_operands = [problem.a.dtype, problem.b.dtype].contains(&dtype);
                dtype == problem.dtype || (dtype.is_quantized() && is_an_operands)
            })
            && any(&when.scales, |&scaling| {
                Scaling::of(problem) == Some(scaling)
            })
            && any(&when.layout, |layout| layout.fits(problem))
            && any(&when.device, |part| {
                folded(device.name()).contains(&folded(part))
            })
    }
}
