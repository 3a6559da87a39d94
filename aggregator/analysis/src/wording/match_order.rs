//! A match order, as `--match-order` and the recorder read it.

use whyhang_model::check::ForcedMatch;

/// `0:1:2,3:14:0`
pub fn text(order: &[ForcedMatch]) -> String {
    let matches = (order.iter()).map(|it| format!("{}:{}:{}", it.rank, it.ordinal, it.source));
    Vec::from_iter(matches).join(",")
}

#[cfg(test)]
mod tests {
    use whyhang_model::Rank;

    use super::*;

    #[test]
    fn an_order_is_written_as_the_recorder_reads_it() {
        let order = [(0, 1, 2), (3, 14, 0)].map(|(rank, ordinal, source)| ForcedMatch {
            rank: Rank(rank),
            ordinal,
            source: Rank(source),
        });
        assert_eq!(text(&order), "0:1:2,3:14:0");
    }
}
