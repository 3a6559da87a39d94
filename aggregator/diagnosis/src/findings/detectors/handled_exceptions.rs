//! Exceptions that Python ranks are handling. Nothing has printed them, and they may be why a
//! rank left the others' path. They may also be routine, so they change no verdict and no blame.

use std::collections::BTreeMap;

use whyhang_model::{HandledException, Motion, Rank, RankSet, Snapshot};

use crate::findings::context::Context;
use crate::findings::{Finding, Verdict};
use whyhang_analysis::stacks::position::Position;
use whyhang_analysis::wording::english;

const MAX_SENTENCES: usize = 3;

/// Ranks that handle one class from one line, by their messages.
type HandlingGroup<'a> = Vec<(&'a HandledException, &'a RankSet)>;

pub fn mention(context: &Context, findings: &mut [&mut Finding]) {
    let snapshot = context.snapshot;
    let groups = groups(snapshot);
    if groups.is_empty() || context.verdict == Verdict::Running {
        return;
    }
    let blamed = RankSet::union_of(findings.iter().map(|finding| &finding.culprits));
    for (index, finding) in findings.iter_mut().enumerate() {
        let own = among(&groups, &finding.culprits);
        let handlers = RankSet::union_of(own.iter().map(|(ranks, _)| ranks));
        if let Some((ranks, handled)) = own.first().filter(|_| handlers != finding.culprits) {
            let (who, class) = (english::ranks_are(ranks), &handled.class);
            finding.summary = format!("{who} handling {class}, and {}", finding.summary);
        }
        // The rank that raised may be on the side that is not blamed.
        let others = match index {
            0 => among(&groups, &(&snapshot.observed() - &blamed)),
            _ => Vec::new(),
        };
        let mut all = own.iter().chain(&others);
        let mut sentences = Vec::from_iter(all.by_ref().take(MAX_SENTENCES).map(sentence));
        let rest = RankSet::union_of(all.map(|(ranks, _)| ranks));
        if !rest.is_empty() {
            let words = format!("{} handling other exceptions", english::ranks_are(&rest));
            sentences.push(english::sentence(&words));
        }
        finding.evidence.splice(..0, sentences);
    }
}

fn groups(snapshot: &Snapshot) -> Vec<HandlingGroup<'_>> {
    let mut groups = BTreeMap::<_, HandlingGroup>::new();
    for ((thread, _), ranks) in &snapshot.threads {
        if let Some(handled) = thread.handled()
            && thread.motion != Motion::Progressing
            && (thread.is_main || Position::of(snapshot, thread).is_in_mpi())
        {
            let key = (&handled.class, &handled.raised_at);
            groups.entry(key).or_default().push((handled, ranks));
        }
    }
    groups.into_values().collect()
}

/// Each group's share of `ranks`, the smallest first, with the exception of its first rank.
fn among<'a>(
    groups: &[HandlingGroup<'a>],
    ranks: &RankSet,
) -> Vec<(RankSet, &'a HandledException)> {
    let share = |group: &HandlingGroup<'a>| {
        let firsts = (group.iter()).filter_map(|&(it, own)| Some(((own & ranks).first()?, it)));
        let all = RankSet::union_of(group.iter().map(|(_, own)| *own));
        Some((&all & ranks, firsts.min()?.1))
    };
    let mut shares = Vec::from_iter(groups.iter().filter_map(share));
    shares.sort_by_key(|(ranks, _)| (ranks.len(), ranks.first()));
    shares
}

fn sentence((ranks, handled): &(RankSet, &HandledException)) -> String {
    let mut words = format!("{} handling {}", english::ranks_are(ranks), handled.class);
    match (&*handled.message, ranks.first()) {
        ("", _) => {}
        (text, Some(Rank(first))) if ranks.len() > 1 => {
            words += &format!(" (rank {first}: {text})")
        }
        (text, _) => words += &format!(" ({text})"),
    }
    if let Some(line) = &handled.raised_at {
        words += &format!(", raised at {}:{}", line.file_name(), line.line);
    }
    english::sentence(&words)
}
