//! The lines from which culprits have called the program's own wrappers of MPI.

use std::collections::BTreeMap;

use whyhang_model::RankSet;

use crate::findings::context::Context;
use crate::findings::{Finding, Mention};

const MAX_MENTIONS: usize = 2;

/// A wrapper's line serves the whole program, so it says little about where a rank is.
pub fn mention<'a>(_context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    for finding in findings {
        let mut callers = BTreeMap::<_, RankSet>::new();
        for (position, ranks) in &finding.culprit_sites[0].0 {
            if let Some(caller) = position.wrapper_caller()
                && let Some(line) = caller.source
                && !(finding.origins.iter().chain(&finding.mentions)).any(|it| it.line == line)
            {
                *callers.entry((line, caller.function)).or_default() |= ranks;
            }
        }
        let callers = callers.into_iter().take(MAX_MENTIONS);
        let mentions = callers.map(|((line, function), ranks)| Mention {
            ranks,
            line,
            function,
            verb: "called this wrapper of MPI",
        });
        finding.mentions.extend(mentions);
    }
}
