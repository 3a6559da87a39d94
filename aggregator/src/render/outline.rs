//! The prefix tree, drawn with one line for each run of frames.

use std::cmp::Reverse;

use whyhang_model::{RankSet, SourceLine, Trust};

use super::page::{CULPRIT, FAINT, PLAIN, Page, WIDTH, fill, pad, short_name, width};
use whyhang_analysis::stacks::StackGroup;
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::stacks::tree;
use whyhang_analysis::wording::english;

const MAX_GROUPS: usize = 10;
/// Of a longer run, only the ends are shown.
const MAX_RUN: usize = 24;
/// Recursion through up to this many functions is folded.
const MAX_PERIOD: usize = 8;
/// The least that is kept for the counts and rank sets on the right.
const RANKS_ROOM: usize = 24;

/// What a group's `threads` are.
#[derive(Clone, Copy, PartialEq)]
pub enum Counted {
    Threads,
    Waves,
}

pub fn write(
    page: &mut Page,
    groups: &[StackGroup],
    culprits: &RankSet,
    detail: Detail,
    counted: Counted,
) {
    let is_culprit = |group: &StackGroup| (&group.ranks - culprits).is_empty();
    let mut shown: Vec<_> = groups.iter().collect();
    let mut hidden = Vec::new();
    if detail == Detail::Program && shown.len() > MAX_GROUPS {
        shown.sort_by_key(|group| Reverse((group.ranks.len(), group.threads)));
        // The largest group shows what the culprits differ from.
        shown[1..].sort_by_key(|group| !is_culprit(group));
        hidden = shown.split_off(MAX_GROUPS);
        shown.sort_by_key(|group| &group.frames);
    }

    let number = |group: &StackGroup| match counted {
        Counted::Threads => english::number(group.ranks.len()),
        Counted::Waves => english::number(group.threads),
    };
    let digits = shown
        .iter()
        .map(|group| number(group).len())
        .max()
        .unwrap_or(0);
    let members = |group: &StackGroup| {
        if counted == Counted::Waves {
            let (noun, ranks) = (
                if group.threads == 1 { "wave" } else { "waves" },
                english::ranks(&group.ranks),
            );
            return format!("  {:>digits$} {noun:5} on {ranks}", number(group));
        }
        let noun = english::agree(&group.ranks, "rank", "ranks");
        let ranks = english::short_set(&group.ranks);
        let threads = match group.threads > group.ranks.len() {
            true => format!("  ({})", english::count(group.threads, "thread")),
            false => String::new(),
        };
        format!("  {:>digits$} {noun:5}  {ranks}{threads}", number(group))
    };
    let widest = shown.iter().map(|group| width(&members(group)));
    let text_room = WIDTH.saturating_sub(widest.fold(RANKS_ROOM, usize::max));

    let mut lines = Vec::new();
    for branch in tree::branches(&shown) {
        let bars = |levels: &[bool]| -> String {
            let bars = levels.iter().map(|&more| if more { "│  " } else { "   " });
            ["  "].into_iter().chain(bars).collect()
        };
        let lead = match branch.more_siblings.split_last() {
            Some((&more, above)) => bars(above) + if more { "├─ " } else { "└─ " },
            None => bars(&[]),
        };
        let room = text_room.saturating_sub(width(&lead)).max(40);
        let texts = fill(labels(branch.frames, detail).into_iter(), " › ", room);
        for (index, text) in texts.iter().enumerate() {
            let text = match index {
                0 => format!("{lead}{text}"),
                _ => format!("{}› {text}", bars(&branch.more_siblings)),
            };
            lines.push((text, branch.ending.filter(|_| index + 1 == texts.len())));
        }
    }

    let widths = lines.iter().map(|(text, _)| width(text));
    let text_width = widths.max().unwrap_or(0).min(text_room);
    for (text, group) in &lines {
        let Some(group) = group else {
            page.line(PLAIN, text);
            continue;
        };
        let style = if is_culprit(group) { CULPRIT } else { PLAIN };
        page.spans(&[(PLAIN, &pad(text, text_width)), (style, &members(group))]);
    }
    if !hidden.is_empty() {
        let ranks = RankSet::union_of(hidden.iter().map(|group| &group.ranks));
        let groups = english::count(hidden.len() as u64, "more group");
        let text = format!(
            "  … {groups}, of {}; --full shows all",
            english::ranks(&ranks)
        );
        page.line(FAINT, &text);
    }
}

fn labels(frames: &[ShownFrame], detail: Detail) -> Vec<String> {
    // Of a standard library's layers, the one that the program called says enough.
    let is_layer = |frame: &ShownFrame| {
        !frame.is_python() && frame.source.is_some_and(SourceLine::is_borrowed)
    };
    let mut frames = frames.to_vec();
    if detail == Detail::Program {
        frames.dedup_by(|inner, outer| is_layer(inner) && is_layer(outer));
        // Inside a library without lines, names say enough: only its entry keeps the offset.
        let mut above = None;
        frames.retain_mut(|frame| {
            let library = frame.module.filter(|_| frame.source.is_none());
            let is_inside = library.is_some() && above == library;
            above = library;
            frame.offset = frame.offset.filter(|_| !is_inside);
            !is_inside || frame.function.is_some()
        });
    }
    let (mut labels, mut rest) = (Vec::new(), &frames[..]);
    while !rest.is_empty() {
        let repeats = |period: usize| {
            let turns = rest
                .chunks(period)
                .take_while(|turn| *turn == &rest[..period]);
            Some((period, turns.count())).filter(|&(_, turns)| turns > 2)
        };
        let periods = 1..=MAX_PERIOD.min(rest.len());
        let (period, turns) = periods.into_iter().find_map(repeats).unwrap_or((1, 1));
        let turn: Vec<_> = rest[..period].iter().map(|f| label(f, detail)).collect();
        labels.push(match turns {
            1 => turn.concat(),
            _ => format!("({}) ×{}", turn.join(" › "), english::number(turns as u64)),
        });
        rest = &rest[period * turns..];
    }
    if detail == Detail::Program && labels.len() > MAX_RUN {
        let middle = MAX_RUN / 4..labels.len() - MAX_RUN / 2;
        let note = format!("… {} more …", english::number(middle.len() as u64));
        labels.splice(middle, [note]);
    }
    labels
}

fn label(frame: &ShownFrame, detail: Detail) -> String {
    let name = frame.name().map(|name| match detail {
        Detail::Program => short_name(name),
        Detail::Full => name.to_owned(),
    });
    let doubt = if frame.trust == Some(Trust::Scan) {
        "?"
    } else {
        ""
    };
    let parts = [name, describe::place(frame)].into_iter().flatten();
    parts.collect::<Vec<_>>().join("  ") + doubt
}
