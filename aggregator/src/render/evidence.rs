//! A finding's table: who stands where.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyhang_model::{RankSet, SourceLine};

use super::page::{CULPRIT, FAINT, PLAIN, Page, pad, short_name, width};
use crate::report::Report;
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::stacks::position::Activity;
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::wording::english;
use whyhang_diagnosis::findings::{Finding, FindingKind};

/// For each of the culprits, their other threads, and those who wait.
const MAX_ROWS: usize = 3;

struct PositionRow<'a> {
    cells: [String; 4],
    is_culprit: bool,
    excerpt: Option<&'a SourceLine>,
}

pub fn write(page: &mut Page, report: &Report, finding: &Finding) {
    let limit = match report.detail {
        Detail::Program => MAX_ROWS,
        Detail::Full => usize::MAX,
    };
    let mut table = Vec::new();
    for (index, positions) in finding.culprit_sites.iter().enumerate() {
        let label = if index == 0 { "" } else { "another thread: " };
        let has_crashed = index == 0 && finding.kind == FindingKind::FatalSignal;
        table.extend(rows(positions, label, true, has_crashed, limit));
    }
    table.extend(rows(&finding.waiting_sites, "", false, false, limit));

    let column_width = |column: usize| table.iter().map(|row| width(&row.cells[column])).max();
    let widths = [0, 1, 2].map(|column| column_width(column).unwrap_or(0) + 2);
    for row in &table {
        let [ranks, activity, function, place] = &row.cells;
        let rest = pad(activity, widths[1]) + &pad(function, widths[2]) + place;
        let style = if row.is_culprit { CULPRIT } else { PLAIN };
        page.spans(&[
            (PLAIN, "  "),
            (style, &pad(ranks, widths[0])),
            (PLAIN, rest.trim_end()),
        ]);
        if let Some(source) = row.excerpt
            && let Some(text) = report.snapshot.symbols.excerpts.get(source)
        {
            page.spans(&[(FAINT, &format!("{:>8} | ", source.line)), (PLAIN, text)]);
        }
    }
    if !table.is_empty() {
        page.blank();
    }
}

fn rows<'a>(
    positions: &Positions<'a>,
    label: &str,
    is_culprit: bool,
    has_crashed: bool,
    limit: usize,
) -> Vec<PositionRow<'a>> {
    let mut merged = BTreeMap::<_, RankSet>::new();
    for (position, ranks) in &positions.0 {
        let activity = match &position.activity {
            Activity::InMpi(call) => match position.pickling.or(position.library_call()) {
                Some(entry) => format!("{} in {}", call.name(), short_name(entry)),
                None => call.name().to_owned(),
            },
            Activity::Running
            | Activity::Computing
            | Activity::Spinning
            | Activity::Asleep(None)
                if has_crashed =>
            {
                "crashed".to_owned()
            }
            Activity::Running | Activity::Computing | Activity::Spinning => {
                let inside = position.library_function().map(short_name);
                describe::activity(position)
                    + &inside.map_or(String::new(), |it| format!(" in {it}"))
            }
            _ => describe::activity(position),
        };
        let site = position.site();
        let function = short_name(site.map_or("", |site| site.function.unwrap_or("??")));
        let place = site.and_then(describe::place).unwrap_or_default();
        let key = (site.and_then(|site| site.source), activity, function, place);
        *merged.entry(key).or_default() |= ranks;
    }
    let mut merged = Vec::from_iter(merged);
    merged.sort_by_key(|(_, ranks)| (Reverse(ranks.len()), ranks.first()));
    // One more row is shorter than saying that there is one more.
    let shown = if merged.len() <= limit.saturating_add(1) {
        merged.len()
    } else {
        limit
    };
    let rest = merged.split_off(shown);

    let rows = merged
        .into_iter()
        .map(|((source, activity, function, place), ranks)| PositionRow {
            cells: [
                english::ranks(&ranks),
                format!("{label}{activity}"),
                function,
                place,
            ],
            is_culprit,
            excerpt: source.filter(|_| is_culprit),
        });
    let more = (!rest.is_empty()).then(|| PositionRow {
        cells: [
            english::ranks(&RankSet::union_of(rest.iter().map(|(_, ranks)| ranks))),
            format!("at {}", english::count(rest.len() as u64, "other place")),
            String::new(),
            String::new(),
        ],
        is_culprit,
        excerpt: None,
    });
    rows.chain(more).collect()
}
