//! Where ranks run.

use whyhang_model::{Rank, RankSet, Snapshot};

use super::page::{PLAIN, Page, STRONG};
use whyhang_analysis::wording::english;
use whyhang_diagnosis::findings::{Finding, FindingKind};

const MAX_PIDS: u64 = 3;

/// Each with whether it answered, in the order of their first ranks.
pub fn all(snapshot: &Snapshot) -> Vec<(&str, &RankSet, bool)> {
    let answering = snapshot.hosts.iter().map(|host| (host, true));
    let silent = snapshot.silent_hosts.iter().map(|host| (host, false));
    let hosts = answering.chain(silent);
    let mut hosts =
        Vec::from_iter(hosts.map(|((name, ranks), answered)| (&**name, ranks, answered)));
    hosts.sort_by_key(|(_, ranks, _)| (ranks.is_empty(), ranks.first()));
    hosts
}

pub fn of_rank(snapshot: &Snapshot, rank: Rank) -> Option<&str> {
    let mut hosts = snapshot.hosts.iter().chain(&snapshot.silent_hosts);
    Some(hosts.find(|(_, ranks)| ranks.contains(rank))?.0)
}

/// What a user needs in order to point another tool at a culprit.
pub fn of_culprits(page: &mut Page, snapshot: &Snapshot, finding: &Finding) {
    // A fault in a trace is in the code, and no process shows it any more.
    if !finding.calls.is_empty() {
        return;
    }
    let (hosts, culprits) = (all(snapshot), &finding.culprits);
    if culprits.len() <= MAX_PIDS {
        // Those with cores are named together with their files.
        for rank in culprits
            .iter()
            .filter(|rank| !snapshot.cores.contains_key(rank))
        {
            if let Some(host) = of_rank(snapshot, rank)
                && let Some(pid) = snapshot.pids.find(rank)
            {
                page.line(PLAIN, &format!("  Rank {rank} is pid {pid} on {host}."));
            }
        }
    } else if hosts.len() > 1 && finding.kind != FindingKind::SilentHost {
        let theirs = hosts
            .iter()
            .filter(|(_, ranks, _)| !ranks.is_disjoint(culprits));
        let located = culprits & &RankSet::union_of(theirs.clone().map(|(_, ranks, _)| *ranks));
        let names = Vec::from_iter(theirs.map(|(name, ..)| *name));
        if !located.is_empty() {
            let words = format!(
                "{} on {}",
                english::ranks_are(&located),
                english::hosts(&names)
            );
            page.paragraph(PLAIN, "  ", &english::sentence(&words));
        }
    }
}

pub fn list(page: &mut Page, snapshot: &Snapshot) {
    let hosts = all(snapshot);
    if hosts.len() < 2 {
        return;
    }
    page.blank();
    page.line(STRONG, "Hosts");
    for (name, ranks, answered) in hosts {
        let ranks = match ranks.is_empty() {
            true => "ranks unknown".to_owned(),
            false => format!("{} {ranks}", english::agree(ranks, "rank", "ranks")),
        };
        let note = if answered { "" } else { "; no answer" };
        page.line(PLAIN, &format!("  {name}: {ranks}{note}"));
    }
}
