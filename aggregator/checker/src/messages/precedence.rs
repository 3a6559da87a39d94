//! Which receives must have their messages before a later one can get its own.
//!
//! A message goes to the first pending receive that fits it, and a receive takes the first message
//! of a sender that fits. That delays a match only while a wildcard receive is pending.

use foldhash::HashMap;
use whyhang_trace::ANY;

use super::Channels;
use crate::job::{Job, Kind, NONE, OpId};

#[derive(Default)]
pub struct Precedence {
    /// Where each operation's list begins in `earlier`. Empty if no list has an entry.
    starts: Vec<u32>,
    earlier: Vec<OpId>,
}

impl Precedence {
    pub fn new(job: &Job, channels: &Channels) -> Self {
        let mut all = Self::default();
        if !job.ops.iter().any(|op| op.any_source) {
            return all;
        }
        for timeline in &job.timelines {
            // The latest receive of each pattern, and how many sends of a channel have been listed.
            let (mut latest, mut listed) = (HashMap::default(), HashMap::default());
            let mut wildcards_end = 0;
            for id in timeline.ops.clone() {
                all.starts.push(all.earlier.len() as u32);
                let op = job.op(id);
                let Some(send) = op.partner().filter(|_| op.is_receive_or_probe()) else {
                    continue;
                };
                let end = |op: OpId| {
                    job.waits
                        .get(job.op(op).wait as usize)
                        .map_or(NONE, |it| it.posted)
                };
                if id < wildcards_end {
                    let (source, tag) = (job.op(send).rank, job.op(send).tag);
                    let patterns = [(NONE, ANY), (NONE, tag), (source, ANY), (source, tag)];
                    let rivals = patterns
                        .into_iter()
                        .filter_map(|it| latest.get(&(op.comm, it)));
                    all.earlier
                        .extend(rivals.copied().filter(|&it| id < end(it)));
                    if op.any_tag {
                        let rest = listed
                            .entry((op.comm, source))
                            .or_insert_with(|| channels.sends(op.rank, op.comm, source));
                        let before = &rest[..rest.partition_point(|&it| it < send)];
                        let takers = before.iter().filter_map(|&it| job.op(it).partner());
                        all.earlier
                            .extend(takers.filter(|&it| it < id && id < end(it)));
                        if op.kind == Kind::Receive {
                            *rest = &rest[before.len()..];
                        } else {
                            // A later receive needs them too, but a loop of probes must not cost their square.
                            *rest = &rest[before.len().saturating_sub(8)..];
                        }
                    }
                }
                if op.kind == Kind::Receive && op.any_source {
                    wildcards_end = wildcards_end.max(end(id));
                }
                if op.kind == Kind::Receive && id + 1 < wildcards_end.min(end(id)) {
                    let source = if op.any_source { NONE } else { op.peer };
                    latest.insert((op.comm, (source, op.wanted_tag())), id);
                }
            }
        }
        all.starts.push(all.earlier.len() as u32);
        if all.earlier.is_empty() {
            Self::default()
        } else {
            all
        }
    }

    /// They are earlier receives of its rank, and each has a partner.
    #[inline]
    pub fn before(&self, op: OpId) -> &[OpId] {
        match self.starts.get(op as usize..) {
            Some(&[start, end, ..]) => &self.earlier[start as usize..end as usize],
            _ => &[],
        }
    }
}
