//! The text report's section on GPUs.

use whyhang_model::{GpuTable, RankSet, WaveState};

use super::outline::{self, Counted};
use super::page::{FAINT, PLAIN, Page, STRONG, pad, width};
use crate::report::Report;
use whyhang_analysis::stacks::StackGroup;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::stacks::waves::bare;
use whyhang_analysis::wording::english;

/// In the order of their frames, of which the last may be the waves' state.
pub fn as_stacks<'a>(report: &Report<'a>) -> Vec<StackGroup<'a>> {
    let groups = report.waves().iter().map(|group| {
        let state = match group.state {
            WaveState::Running => None,
            WaveState::AtBarrier => Some("barrier"),
            WaveState::Faulted(fault) => Some(fault.as_str()),
        };
        StackGroup {
            is_main: true,
            frames: (group.frames.iter().cloned().chain(state.map(bare))).collect(),
            ranks: group.ranks.clone(),
            threads: group.count,
        }
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by(|a, b| a.frames.cmp(&b.frames));
    // The tree needs each path once.
    groups.dedup_by(|later, first| {
        let is_same = later.frames == first.frames;
        if is_same {
            first.ranks |= &later.ranks;
            first.threads = first.threads.saturating_add(later.threads);
        }
        is_same
    });
    groups
}

pub fn write(page: &mut Page, report: &Report, culprits: &RankSet) {
    let (gpus, groups) = (&report.snapshot.gpus, as_stacks(report));
    if gpus.read.is_empty() {
        return;
    }
    let sum = |count: fn(&whyhang_analysis::stacks::waves::WaveGroup) -> u64| {
        report
            .waves()
            .iter()
            .map(count)
            .fold(0, u64::saturating_add)
    };
    let total = match sum(|group| group.count) {
        0 => "none".to_owned(),
        count => english::number(count),
    };
    page.blank();
    let ranks = english::count(gpus.read.len(), "rank");
    page.line(STRONG, &format!("Waves: {total} on the GPUs of {ranks}"));
    outline::write(page, &groups, culprits, report.detail, Counted::Waves);
    if report.waves().iter().any(|group| group.is_cut_short) {
        page.line(
            FAINT,
            "  … marks a stack that is cut short: its callers could not be found.",
        );
    }
    if let count @ 1.. = sum(|group| group.divergent) {
        let text = format!(
            "  {} of them have only some of their lanes at that place.",
            english::number(count)
        );
        page.line(FAINT, &text);
    }
    if report.detail == Detail::Full {
        let mut tables = Vec::from_iter(&gpus.tables);
        tables.sort_by_key(|(table, ranks)| (ranks.first(), table.order));
        tables
            .into_iter()
            .for_each(|(table, ranks)| write_table(page, table, ranks));
    }
}

/// The files of the culprits. With GPU cores alone, ranks are only their places in a list.
pub fn name_cores(page: &mut Page, report: &Report, culprits: &RankSet) {
    let shown = if report.detail == Detail::Full {
        usize::MAX
    } else {
        3
    };
    let cores = report
        .snapshot
        .cores
        .iter()
        .filter(|(rank, _)| culprits.contains(**rank));
    for (&rank, file) in cores.take(shown) {
        let host = super::hosts::of_rank(report.snapshot, rank).unwrap_or("an unknown host");
        let words = match report.snapshot.pids.find(rank) {
            Some(pid) => format!("  Rank {rank} is pid {pid} on {host} ({file})."),
            None => format!("  Rank {rank} stands for the file {file}."),
        };
        page.line(PLAIN, &words);
    }
}

fn write_table(page: &mut Page, table: &GpuTable, ranks: &RankSet) {
    page.blank();
    page.line(
        STRONG,
        &format!("{} of {}", table.title, english::ranks(ranks)),
    );
    for line in align(&table.columns, &table.rows) {
        page.line(PLAIN, &format!("  {line}"));
    }
}

/// The lines of a table, with its head first.
pub fn align(head: &Vec<String>, body: &[Vec<String>]) -> Vec<String> {
    /// Padding to a hostile cell would cost its length for every row.
    const MAX_PADDING: usize = 80;
    let rows = || std::iter::once(head).chain(body);
    let mut widths = vec![0; head.len()];
    for (column, cell) in rows().flat_map(|row| row.iter().enumerate()) {
        if let Some(widest) = widths.get_mut(column) {
            *widest = width(cell).clamp(*widest, MAX_PADDING);
        }
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &to)| pad(cell, to));
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    rows().map(line).collect()
}
