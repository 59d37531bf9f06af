//! The plans that a sweep times: those that tell most about the cost model.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tilefeed::Candidate;

/// A plan that the model takes for this many times slower than its best will not turn out the best.
const HOPELESS: f64 = 4.0;

/// The places of at most `count` plans among candidates that are in the order of their rank.
///
/// The model's first few show whether it picks well among close rivals. The rest show what each
/// choice is worth: for every part of a plan in turn, the best plan with a value not yet seen.
pub(crate) fn places(ranked: &[Candidate], count: usize) -> BTreeSet<usize> {
    let costs = ranked.iter().map_while(|each| each.cost.as_ref().ok());
    let limit = HOPELESS
        * costs
            .clone()
            .fold(f64::INFINITY, |least, &cost| least.min(cost));

    // A plan's parts are its keys in JSON, so one that is added later is swept too.
    let mut seen = HashSet::new();
    let mut firsts = BTreeMap::<String, Vec<usize>>::new();
    let hopeful = costs.enumerate().filter(|&(_, &cost)| cost <= limit);
    for (place, _) in hopeful.clone() {
        let Ok(serde_json::Value::Object(parts)) = serde_json::to_value(ranked[place].plan) else {
            unreachable!("a plan is a struct");
        };
        for (part, value) in parts {
            if seen.insert((part.clone(), value)) {
                firsts.entry(part).or_default().push(place);
            }
        }
    }
    let deepest = firsts.values().map(Vec::len).max().unwrap_or(0);
    let novel = (0..deepest).flat_map(|nth| firsts.values().filter_map(move |list| list.get(nth)));

    let by_rank = hopeful.map(|(place, _)| place);
    let leaders = by_rank.clone().take(count.div_ceil(4));
    let mut places = BTreeSet::new();
    for place in leaders.chain(novel.copied()).chain(by_rank) {
        if places.len() < count {
            places.insert(place);
        }
    }
    places
}
