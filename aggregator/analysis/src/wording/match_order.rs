//! A match order, as `--match-order` and the recorder read it.

use whyhang_model::check::ForcedMatch;

/// `0:1:2,3:14:0`
pub fn text(order: &[ForcedMatch]) -> String {
    let matches = (order.iter()).map(|it| format!("{}:{}:{}", it.rank, it.ordinal, it.source));
    Vec::from_iter(matches).join(",")
}
