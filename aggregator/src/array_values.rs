//! What is said of the ranks' arrays beyond a line for each group.

use std::collections::BTreeMap;

use whyhang_analysis::wording::{arrays, english};
use whyhang_model::debug::array::{ArraySummary, Occurrences, Statistics};
use whyhang_model::{RankSet, Value};

const MAX_LINES: usize = 8;

/// Where the NaNs are, in a line for each group of ranks.
pub fn nan_places(values: &BTreeMap<Value, RankSet>) -> Vec<String> {
    let mut groups = BTreeMap::<&Occurrences<String>, RankSet>::new();
    for (value, ranks) in values.iter().filter(|it| !it.0.nans.first.is_empty()) {
        *groups.entry(&value.nans).or_default() |= ranks;
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, ranks)| ranks.first());
    let rest = groups.split_off(groups.len().min(MAX_LINES));
    let lines = groups.iter().map(|(nans, ranks)| {
        let more = match nans.count.saturating_sub(nans.first.len() as u64) {
            0 => String::new(),
            more => format!(" and {} more", english::number(more)),
        };
        let (ranks, places) = (english::short_set(ranks), nans.first.join(", "));
        format!("  [{ranks}] at {places}{more}")
    });
    let rest = RankSet::union_of(rest.iter().map(|it| &it.1));
    let rest = (!rest.is_empty()).then(|| {
        let ranks = english::short_set(&rest);
        format!("  [{ranks}] elsewhere: `focus` on fewer ranks to see where")
    });
    lines.chain(rest).collect()
}

/// The extremes and the mean over all ranks whose values are summarized arrays.
pub fn overall(values: &BTreeMap<Value, RankSet>) -> Vec<String> {
    let arrays = values.iter().filter_map(|(value, ranks)| {
        let [(offset, summary)] = &value.summaries[..] else {
            return None;
        };
        (*offset == value.text.len()).then_some((summary, summary.statistics?, ranks))
    });
    let mut arrays = Vec::from_iter(arrays);
    arrays.sort_by_key(|it| it.2.first());
    let finite = |(summary, _, ranks): &(&ArraySummary, Statistics, &RankSet)| {
        let others = summary.nans.count.saturating_add(summary.infinities.count);
        summary.shape.count().saturating_sub(others) as f64 * ranks.len() as f64
    };
    let total: f64 = arrays.iter().map(finite).sum();
    let mean = (arrays.iter()).map(|it| arrays::real(it.1.mean) * (finite(it) / total));
    let extreme = |name: &str, sign: f64, of: fn(&Statistics) -> _| {
        let key = |it: &Statistics| sign * arrays::real(of(it));
        let (summary, own, _) = arrays
            .iter()
            .min_by(|a, b| key(&a.1).total_cmp(&key(&b.1)))?;
        let alike = arrays.iter().filter(|it| of(&it.1) == of(own));
        let ranks = english::short_set(&RankSet::union_of(alike.map(|it| it.2)));
        let value = arrays::element(of(own), summary.shape.element);
        Some(format!("  {name} [{ranks}] {value}"))
    };
    let lowest = extreme("minimum", 1.0, |it| it.minimum.0);
    let Some((lowest, highest)) = lowest.zip(extreme("maximum", -1.0, |it| it.maximum.0)) else {
        return Vec::new();
    };
    let everyone = english::short_set(&RankSet::union_of(arrays.iter().map(|it| it.2)));
    let mean = format!("  mean    {}", arrays::mean(mean.sum()));
    vec![format!("[{everyone}] all together"), lowest, highest, mean]
}
