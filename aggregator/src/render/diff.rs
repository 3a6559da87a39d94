//! The comparison of two snapshots, as text and as JSON.

use std::cmp::Reverse;

use serde::Serialize;
use whyhang_model::RankSet;

use super::json::{SCHEMA, to_text};
use super::page::{FAINT, PLAIN, Page, STRONG, pad, short_name, width};
use crate::diff::{Change, Diff, Movement};
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::stacks::label::PositionLabel;
use whyhang_analysis::wording::english;

const MAX_ROWS: usize = 6;

pub fn text(diff: &Diff) -> String {
    let mut page = Page::default();
    let is_one_job = diff.mismatches.is_empty();
    let moved = diff.ranks_where(|how| how != Movement::Unmoved);
    let unmoved = diff.ranks_where(|how| how == Movement::Unmoved);
    let headline = match (moved.is_empty(), unmoved.is_empty()) {
        _ if !is_one_job => format!(
            "these snapshots are of different jobs: {}",
            diff.mismatches.join("; ")
        ),
        (true, true) => "no rank was read in both snapshots".to_owned(),
        (true, false) => format!("{} did not move", english::ranks(&unmoved)),
        (false, true) => format!("{} moved", english::ranks(&moved)),
        (false, false) => format!(
            "{} moved, and {} did not",
            english::ranks(&moved),
            english::ranks(&unmoved)
        ),
    };
    page.paragraph(STRONG, "", &english::sentence(&headline));
    let doubtful = &unmoved - &diff.counted;
    if !is_one_job {
        page.paragraph(FAINT, "", "So no rank can be said to have moved. Only the places of equal rank numbers are compared.");
    } else if !doubtful.is_empty() {
        let words = format!(
            "the MPI calls of {} were not counted, so a loop may have come round to the same place",
            english::ranks(&doubtful)
        );
        page.paragraph(FAINT, "", &english::sentence(&words));
    }

    let titles = match is_one_job {
        true => ["Moved", "Not moved"],
        false => ["At different places", "At the same place"],
    };
    let (moving, unmoved) = diff
        .changes
        .iter()
        .partition(|change| change.how != Movement::Unmoved);
    section(&mut page, diff, titles[0], moving);
    section(&mut page, diff, titles[1], unmoved);
    uncompared(&mut page, diff);
    page.0
}

fn limit(detail: Detail) -> usize {
    match detail {
        Detail::Program => MAX_ROWS,
        Detail::Full => usize::MAX,
    }
}

fn section(page: &mut Page, diff: &Diff, title: &str, mut changes: Vec<&Change>) {
    if changes.is_empty() {
        return;
    }
    let (was, now) = match diff.mismatches.is_empty() {
        true => ("was", "now"),
        false => ("first: ", "second:"),
    };
    let total = changes.iter().map(|change| change.ranks.len()).sum();
    page.blank();
    page.line(
        STRONG,
        &format!("{title}: {}", english::count(total, "rank")),
    );
    let mut hidden = Vec::new();
    if changes.len() > limit(diff.detail) {
        // The largest group shows what the smallest ones differ from.
        changes.sort_by_key(|change| Reverse(change.ranks.len()));
        changes[1..].sort_by_key(|change| change.ranks.len());
        hidden = changes.split_off(limit(diff.detail));
    }
    let leads = Vec::from_iter(
        changes
            .iter()
            .map(|c| format!("  {}  ", english::ranks(&c.ranks))),
    );
    let room = leads.iter().map(|lead| width(lead)).max().unwrap_or(0);
    for (change, lead) in changes.iter().zip(leads) {
        let [before, after] = [&change.before, &change.after].map(words);
        let lines = match (change.how, &change.parting) {
            (Movement::Place, None) => vec![format!("{was} {before}"), format!("{now} {after}")],
            (Movement::Place, Some([old, new])) => {
                vec![
                    format!("{was} {before}, by way of {old}"),
                    format!("{now} {after}, by way of {new}"),
                ]
            }
            (Movement::Progress, _) => vec![format!("again {after}, after other MPI calls")],
            (Movement::OtherThread, _) => {
                vec![format!("still {after}; another thread is elsewhere")]
            }
            (Movement::Unmoved, _) => vec![after],
        };
        for (line, lead) in lines.iter().zip([&*lead, ""]) {
            page.paragraph(PLAIN, &pad(lead, room), line);
        }
    }
    if !hidden.is_empty() {
        let ranks = RankSet::union_of(hidden.iter().map(|change| &change.ranks));
        let groups = english::count(hidden.len() as u64, "more group");
        page.line(
            FAINT,
            &format!(
                "  … {groups}, of {}; --full shows all",
                english::ranks(&ranks)
            ),
        );
    }
}

/// `in MPI_Bcast at table.c:88 (reload_table)`
fn words(label: &PositionLabel) -> String {
    let place = label.place.iter().map(|place| format!(" at {place}"));
    let function = label
        .function
        .iter()
        .map(|name| format!(" ({})", short_name(name)));
    label.activity.clone() + &place.chain(function).collect::<String>()
}

fn uncompared(page: &mut Page, diff: &Diff) {
    if diff.uncompared.is_empty() {
        return;
    }
    page.blank();
    page.line(STRONG, "Not compared");
    for (ranks, why) in diff.uncompared.iter().take(limit(diff.detail)) {
        page.paragraph(PLAIN, &format!("  {}: ", english::ranks(ranks)), why);
    }
    if let more @ 1.. = diff.uncompared.len().saturating_sub(limit(diff.detail)) {
        let more = english::count(more as u64, "more reason");
        page.line(FAINT, &format!("  … {more}; --full shows all"));
    }
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    sizes: [u32; 2],
    same_job: bool,
    mismatches: &'a [String],
    moved: RankSet,
    unmoved: RankSet,
    counted: &'a RankSet,
    changes: Vec<JsonChange<'a>>,
    uncompared: Vec<Uncompared<'a>>,
}

#[derive(Serialize)]
struct JsonChange<'a> {
    ranks: &'a RankSet,
    how: Movement,
    before: JsonLabel<'a>,
    after: JsonLabel<'a>,
}

#[derive(Serialize)]
struct JsonLabel<'a> {
    activity: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<&'a str>,
    #[serde(flatten)]
    source: Option<super::json::Source<'a>>,
}

#[derive(Serialize)]
struct Uncompared<'a> {
    ranks: &'a RankSet,
    why: &'a str,
}

pub fn json(diff: &Diff) -> String {
    let same_job = diff.mismatches.is_empty();
    let changes = diff.changes.iter().map(|change| JsonChange {
        ranks: &change.ranks,
        how: change.how,
        before: label(&change.before),
        after: label(&change.after),
    });
    let uncompared = diff.uncompared.iter();
    to_text(&Document {
        schema: SCHEMA,
        sizes: diff.sizes,
        same_job,
        mismatches: &diff.mismatches,
        moved: diff.ranks_where(|how| same_job && how != Movement::Unmoved),
        unmoved: diff.ranks_where(|how| same_job && how == Movement::Unmoved),
        counted: &diff.counted,
        changes: changes.collect(),
        uncompared: (uncompared.map(|(ranks, why)| Uncompared { ranks, why })).collect(),
    })
}

fn label(label: &PositionLabel) -> JsonLabel<'_> {
    JsonLabel {
        activity: &label.activity,
        function: label.function.as_deref(),
        source: label.source.as_ref().map(super::json::source),
    }
}
