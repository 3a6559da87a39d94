//! The merged trees of stacks and of waves, as outlines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyhang_model::{RankSet, Trust};

use super::PageBuilder;
use super::sets::Ranks;
use super::words::{function, left_out, name};
use crate::render::{merged, waves};
use whyhang_analysis::stacks::StackGroup;
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames;
use whyhang_analysis::stacks::frames::FrameOwner;
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::wording::english;

/// The style sheet has so many, besides the culprits' own.
const COLOURS: usize = 7;

pub struct Tree {
    /// The culprits' first, and then the largest.
    pub groups: Vec<Group>,
    pub branches: Vec<Branch>,
    pub left_out: Option<String>,
}

pub struct Waves {
    pub tree: Tree,
    pub summary: String,
}

pub struct Group {
    /// Only groups of main threads have one, since each rank is in just one of those.
    pub letter: String,
    pub colour: String,
    pub ranks: Ranks,
    /// `culprit` or `has culprits`
    pub blame: Option<&'static str>,
    pub weight: u64,
    /// `440 waves`
    pub amount: String,
    /// The innermost function, and the program's own line above it.
    pub innermost: String,
    pub place: String,
}

pub struct Branch {
    pub ranks: Ranks,
    /// A branch has either a group or branches below it.
    pub group: Option<usize>,
    pub frames: Vec<Frame>,
    /// How many branches end after it, itself included.
    pub closes: usize,
}

#[derive(Default)]
pub struct Frame {
    /// For the style sheet.
    pub role: &'static str,
    pub function: String,
    pub place: String,
    pub path: String,
    pub note: &'static str,
    pub excerpt: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Counted {
    Ranks,
    Threads,
    Waves,
}

impl PageBuilder<'_, '_> {
    pub(super) fn stacks(&mut self) -> Option<Tree> {
        let main = self.report.stacks().iter().filter(|group| group.is_main);
        Some(self.tree(main.collect(), Counted::Ranks)).filter(|tree| !tree.groups.is_empty())
    }

    pub(super) fn other_threads(&mut self) -> Option<Tree> {
        let others = self.report.stacks().iter().filter(|group| !group.is_main);
        Some(self.tree(others.collect(), Counted::Threads)).filter(|tree| !tree.groups.is_empty())
    }

    pub(super) fn waves(&mut self) -> Option<Waves> {
        let (read, all) = (&self.report.snapshot.gpus.read, self.report.waves());
        if read.is_empty() {
            return None;
        }
        let total = all
            .iter()
            .map(|group| group.count)
            .fold(0, u64::saturating_add);
        let divergent = all
            .iter()
            .map(|group| group.divergent)
            .fold(0, u64::saturating_add);
        let (total, ranks) = (
            english::count(total, "wave"),
            english::count(read.len(), "rank"),
        );
        let mut summary = format!("{total} on the GPUs of {ranks}.");
        if divergent > 0 {
            let count = english::number(divergent);
            summary += &format!(" {count} of them have only some of their lanes at that place.");
        }
        if all.iter().any(|group| group.is_cut_short) {
            summary += " … marks a stack whose callers could not be found.";
        }
        let groups = waves::as_stacks(self.report);
        Some(Waves {
            tree: self.tree(groups.iter().collect(), Counted::Waves),
            summary,
        })
    }

    fn tree(&mut self, mut shown: Vec<&StackGroup>, counted: Counted) -> Tree {
        shown.sort_by_cached_key(|group| (Reverse(group.threads), group.ranks.first()));
        let mut hidden = Vec::new();
        if shown.len() > self.room {
            // The largest groups show what the culprits and the smallest ones differ from.
            shown[self.room / 2..].reverse();
            shown[1..].sort_by_cached_key(|group| group.ranks.is_disjoint(self.culprits));
            hidden = shown.split_off(self.room);
        }
        shown.sort_by_cached_key(|group| {
            let is_clear = group.ranks.is_disjoint(self.culprits);
            let is_mixed = !group.ranks.is_subset(self.culprits);
            (
                is_clear,
                is_mixed,
                Reverse(group.threads),
                group.ranks.first(),
            )
        });
        let (mut groups, mut colours) = (Vec::new(), (0..COLOURS).cycle());
        for (index, group) in shown.iter().enumerate() {
            groups.push(self.group(group, index, &mut colours, counted));
        }

        let sorted = in_tree_order(&shown);
        let (mut branches, merged) = (Vec::new(), merged::branches(&sorted));
        for (at, (branch, ranks)) in merged.iter().enumerate() {
            let depth = branch.more_siblings.len();
            let next = merged
                .get(at + 1)
                .map_or(0, |(next, _)| next.more_siblings.len());
            let group =
                (branch.ending).and_then(|own| shown.iter().position(|g| std::ptr::eq(*g, own)));
            branches.push(Branch {
                ranks: Ranks::plain(ranks),
                group: group.filter(|_| next <= depth),
                frames: self.frames(branch.frames),
                closes: depth + 1 - next,
            });
            // Its stack ends where others go on.
            branches.extend(group.filter(|_| next > depth).map(|index| Branch {
                ranks: Ranks::plain(&shown[index].ranks),
                group: Some(index),
                frames: Vec::new(),
                closes: 1,
            }));
        }
        let left_out = (!hidden.is_empty()).then(|| {
            let ranks = RankSet::union_of(hidden.iter().map(|group| &group.ranks));
            let (groups, count) = (
                english::count(hidden.len() as u64, "more group"),
                english::count(ranks.len(), "rank"),
            );
            left_out(&format!(
                "{groups}, of {count} ({})",
                english::short_set(&ranks)
            ))
        });
        Tree {
            groups,
            branches,
            left_out,
        }
    }

    fn group(
        &mut self,
        group: &StackGroup,
        index: usize,
        colours: &mut impl Iterator<Item = usize>,
        counted: Counted,
    ) -> Group {
        let (is_culprit, has_culprits) = (
            group.ranks.is_subset(self.culprits),
            !group.ranks.is_disjoint(self.culprits),
        );
        let site = frames::site(&group.frames);
        let innermost = group.frames.last().and_then(ShownFrame::name);
        Group {
            letter: if counted == Counted::Ranks {
                letters(index)
            } else {
                String::new()
            },
            colour: match is_culprit {
                true => "cx".to_owned(),
                false => format!("c{}", colours.next().unwrap_or(0)),
            },
            ranks: self.sets.add(&group.ranks),
            blame: has_culprits.then_some(if is_culprit {
                "culprit"
            } else {
                "has culprits"
            }),
            weight: group.threads,
            amount: match counted {
                Counted::Ranks => english::count(group.ranks.len(), "rank"),
                Counted::Threads => english::count(group.threads, "thread"),
                Counted::Waves => english::count(group.threads, "wave"),
            },
            innermost: function(innermost.unwrap_or("??")),
            place: name(&site.and_then(describe::place).unwrap_or_default()),
        }
    }

    /// Of a long run, such as a deep recursion, only the ends.
    fn frames(&self, frames: &[ShownFrame]) -> Vec<Frame> {
        let most = (self.room / 8).max(6);
        let each = |frames: &[ShownFrame]| Vec::from_iter(frames.iter().map(|f| self.frame(f)));
        if frames.len() <= most + 1 {
            return each(frames);
        }
        let (start, end) = (most / 3, frames.len() - (most - most / 3));
        let mut shown = each(&frames[..start]);
        shown.push(Frame {
            role: "runtime",
            function: format!(
                "… {} left out …",
                english::count((end - start) as u64, "frame")
            ),
            ..Frame::default()
        });
        shown.extend(each(&frames[end..]));
        shown
    }

    fn frame(&self, frame: &ShownFrame) -> Frame {
        Frame {
            role: match frame.owner {
                FrameOwner::Call(_) => "call",
                FrameOwner::User => "user",
                _ => "runtime",
            },
            function: function(frame.name().unwrap_or("??")),
            place: name(&describe::place(frame).unwrap_or_default()),
            path: name(
                frame
                    .source
                    .map(|source| &*source.path)
                    .or(frame.module)
                    .unwrap_or(""),
            ),
            note: match frame.trust {
                Some(Trust::Scan) => "uncertain",
                _ if frame.inlined => "inlined",
                _ => "",
            },
            excerpt: self.excerpt(frame.source),
        }
    }
}

/// Stacks that begin alike stand together. Otherwise they keep their order, so the culprits' lead.
fn in_tree_order<'g, 'a>(groups: &[&'g StackGroup<'a>]) -> Vec<&'g StackGroup<'a>> {
    let mut nodes = BTreeMap::new();
    let mut paths = Vec::from_iter(groups.iter().map(|&group| {
        let path = group.frames.iter().scan(0, |node, frame| {
            let new = nodes.len() + 1;
            *node = *nodes.entry((*node, frame)).or_insert(new);
            Some(*node)
        });
        (Vec::from_iter(path), group)
    }));
    paths.sort_by(|a, b| a.0.cmp(&b.0));
    Vec::from_iter(paths.into_iter().map(|(_, group)| group))
}

/// `A` to `Z`, then `AA`.
fn letters(index: usize) -> String {
    let last = char::from(b'A' + (index % 26) as u8);
    match index / 26 {
        0 => last.to_string(),
        more => format!("{}{last}", letters(more - 1)),
    }
}
