//! What the script draws the rank map from.

use whyhang_model::{RankSet, Snapshot};

use super::sets;
use super::words::{left_out, name};
use crate::render::hosts;
use whyhang_analysis::wording::english;

const MAX_BYTES: usize = 1_200_000;
const MAX_PIDS: usize = 4096;

pub struct Hosts {
    /// A line for each host: its ranks, `+` if it answered or else `-`, and its name.
    pub lines: String,
    /// `RANK:PID` for all ranks of a small job, or else for culprits.
    pub pids: String,
    /// Some pids are known, and not among those.
    pub lacks_pids: bool,
    pub left_out: Option<String>,
}

impl Hosts {
    pub fn new(snapshot: &Snapshot, culprits: &RankSet) -> Self {
        let mut all = hosts::all(snapshot);
        all.sort_by_cached_key(|(_, ranks, answered)| *answered && ranks.is_disjoint(culprits));
        let (mut lines, mut bytes) = (Vec::new(), 0);
        for (host, ranks, answered) in &all {
            let (mark, host) = (if *answered { '+' } else { '-' }, name(host));
            let line = format!("{} {mark}{host}\n", sets::encode(ranks).0);
            // Escaped, each of these takes five bytes.
            bytes += line.len() + 4 * host.matches(['<', '>', '&', '"', '\'']).count();
            if bytes > MAX_BYTES {
                break;
            }
            lines.push((ranks.first(), line));
        }
        lines.sort_by_key(|(first, _)| (first.is_none(), *first));
        let more = (all.len() - lines.len()) as u64;
        let is_small = snapshot.size as usize <= MAX_PIDS;
        let pids = snapshot.pids.iter();
        let pids = pids.filter(|(rank, _)| is_small || culprits.contains(*rank));
        let pids = pids
            .take(MAX_PIDS)
            .map(|(rank, pid)| format!("{rank}:{pid}"));
        let pids = Vec::from_iter(pids);
        Self {
            lines: lines.into_iter().map(|(_, line)| line).collect(),
            lacks_pids: snapshot.pids.iter().nth(pids.len()).is_some(),
            pids: pids.join(" "),
            left_out: (more > 0).then(|| {
                let hosts = english::count(more, "host");
                left_out(&format!(
                    "{hosts}, whose ranks stand under “host not shown”"
                ))
            }),
        }
    }
}
