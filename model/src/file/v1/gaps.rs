//! Format 1's gaps, which are sentences.

use serde::Deserialize;

use super::frozen::{Migrate, frozen_enums};
use crate::gap::{PostmortemReason, Reason};

#[derive(Deserialize)]
pub struct Gap {
    kind: GapKind,
    why: String,
    remedy: String,
}

frozen_enums! {
    GapKind => crate::GapKind {
        Silent, Waves, Exited, Held, Unobserved, PartialStack, Symbols, Queues,
    }
}

impl Migrate for Gap {
    type Live = crate::Gap;

    fn migrate(self) -> crate::Gap {
        let Self { kind, why, remedy } = self;
        let reason = guessed_rank(&why).unwrap_or(Reason::Worded { why, remedy });
        crate::Gap::new(kind.migrate(), reason)
    }
}

/// The one reason on which a diagnosis depends. These are the sentences of format 1's release.
fn guessed_rank(why: &str) -> Option<Reason> {
    const GUESS: &str =
        ", so this number is a guess by the order of pids, and queues were not read";
    let has_lost_environment = match why.strip_suffix(GUESS)? {
        "its core has lost its rank number" => true,
        "its core's environment has no rank number" => false,
        _ => return None,
    };
    Some(
        PostmortemReason::GuessedRank {
            has_lost_environment,
        }
        .into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Rank, RankSet};

    #[test]
    fn a_guessed_rank_number_stays_a_guess() {
        let sentences = [
            "its core has lost its rank number, so this number is a guess by the order of pids, \
             and queues were not read",
            "its core's environment has no rank number, so this number is a guess by the order of \
             pids, and queues were not read",
            "its core has lost its rank number, and this is the only one left",
        ];
        let gaps = sentences.into_iter().zip(0..).map(|(why, rank)| {
            let (kind, why, remedy) = (GapKind::Queues, why.to_owned(), String::new());
            (Gap { kind, why, remedy }.migrate(), Rank(rank).into())
        });
        assert_eq!(
            crate::Gap::guessed_ranks(&gaps.collect()),
            RankSet::from(0..2)
        );
    }
}
