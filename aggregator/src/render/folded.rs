//! Folded stacks: a line for each stack, with its frames between semicolons and then its count.

use std::collections::BTreeMap;

use whyhang_model::printable;

use super::waves;
use crate::report::Report;
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::stacks::frames::ShownFrame;

pub fn render(report: &Report) -> String {
    let waves = waves::as_stacks(report);
    let threads = report.stacks().iter().map(|group| (None, group));
    let mut counts = BTreeMap::<String, u64>::new();
    for (root, group) in threads.chain(waves.iter().map(|group| (Some("[GPU]"), group))) {
        let frames = group.frames.iter().map(|frame| name(frame, report.detail));
        let mut names = Vec::from_iter(root.map(str::to_owned).into_iter().chain(frames));
        if names.is_empty() {
            names.push("[no frames]".to_owned());
        }
        let count = counts.entry(names.join(";")).or_default();
        *count = count.saturating_add(group.threads);
    }
    if let unread @ 1.. = report.unread().len() {
        counts.insert("[not read]".to_owned(), unread);
    }
    let lines = counts
        .iter()
        .map(|(stack, count)| format!("{stack} {count}\n"));
    lines.collect()
}

fn name(frame: &ShownFrame, detail: Detail) -> String {
    escape(&match (frame.name(), describe::place(frame)) {
        (Some(name), Some(place)) if detail == Detail::Full => format!("{name} ({place})"),
        (Some(name), _) => name.to_owned(),
        (None, place) => place.unwrap_or_else(|| "??".to_owned()),
    })
}

/// The format has no quoting. Its readers take a last word of digits for a second count.
fn escape(name: &str) -> String {
    let name = printable(name).replace(';', "\\u{3b}");
    match name.rsplit_once(' ') {
        Some((start, word)) if word.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{start}\\u{{20}}{word}")
        }
        _ => name,
    }
}
