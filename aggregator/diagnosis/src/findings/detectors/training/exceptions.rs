//! Culprits that an exception has taken away from the others.

use whyhang_analysis::wording::english;
use whyhang_model::RankSet;

use crate::findings::context::Context;
use crate::findings::{Finding, Mention};

/// Where all culprits and no waiting ranks handle one, it says more than any branch.
pub fn lead_with<'a>(context: &Context<'a, '_>, finding: &mut Finding<'a>) {
    let threads = context.snapshot.threads.iter();
    let handlers = threads.filter(|((thread, _), _)| thread.is_main);
    let handlers =
        Vec::from_iter(handlers.filter_map(|((it, _), ranks)| Some((it.handled()?, ranks))));
    let Some(&(first, _)) = handlers
        .iter()
        .find(|it| !it.1.is_disjoint(&finding.culprits))
    else {
        return;
    };
    let alike = (handlers.iter())
        .filter(|(it, _)| (&it.class, &it.raised_at) == (&first.class, &first.raised_at));
    let handling = RankSet::union_of(alike.map(|it| it.1));
    // A finding with a consequence leads with an earlier fault.
    if !finding.culprits.is_subset(&handling)
        || !finding.waiting.is_disjoint(&handling)
        || finding.consequence.is_some()
    {
        return;
    }
    let (they_are, class) = (english::ranks_are(&finding.culprits), &first.class);
    finding.summary = format!("{they_are} handling {class}, and {}", finding.summary);
    finding.divergence = None;
    let origin = first.raised_at.as_ref().map(|line| Mention {
        ranks: finding.culprits.clone(),
        line,
        function: None,
        verb: "raised the exception",
    });
    finding.origins.splice(..0, origin);
    finding.next_step = format!(
        "Mend the cause of the {class}, or let it end the process. The other ranks do not see it, and go on with their collectives."
    );
}
