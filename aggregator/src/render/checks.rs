//! What a check adds to the text report: the calls of each fault, and all that is no finding.

use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::wording::english;
use whyhang_model::Snapshot;

use super::page::{CULPRIT, FAINT, PLAIN, Page, STRONG, pad, short_name, width};
use crate::report::Report;
use whyhang_diagnosis::findings::checks::{
    CheckSummary, UnconfirmedRace, handle_name, suppressions,
};
use whyhang_diagnosis::findings::{CallEnd, Finding};

const MAX_CALLS: usize = 8;
const MAX_ITEMS: usize = 5;

/// A list beside the findings. The HTML report has the same ones.
pub struct Aside<'r, 'a> {
    pub title: &'static str,
    pub remark: &'static str,
    pub items: Vec<AsideItem<'r, 'a>>,
    /// It is only counted, unless all is asked for.
    pub is_minor: bool,
}

pub struct AsideItem<'r, 'a> {
    pub words: String,
    /// Empty where the words say enough.
    pub calls: &'r [CallEnd<'a>],
}

/// `1,204 MPI calls of 4 ranks`
pub fn extent(summary: &CheckSummary) -> String {
    let check = summary.check;
    let calls = english::count(check.calls, "MPI call");
    match check.jobs {
        0..=1 => format!("{calls} of {}", english::count(check.ranks.len(), "rank")),
        jobs => format!("{calls} of {jobs} jobs"),
    }
}

/// What a verdict of `finished` or `unsafe` rests on.
pub fn basis(summary: &CheckSummary) -> String {
    if summary.check.ranks.is_empty() {
        return "No call was checked.".to_owned();
    }
    let trials = match summary.check.trials.len() {
        0 => String::new(),
        count => format!(
            " {} tried.",
            english::count(count as u64, "other order") + if count == 1 { " was" } else { " were" }
        ),
    };
    let only = if summary.is_whole { "" } else { "only " };
    format!("The check covers {only}{}.{trials}", extent(summary))
}

/// Those that have items.
pub fn asides<'r, 'a>(summary: &'r CheckSummary<'a>) -> Vec<Aside<'r, 'a>> {
    let plain = |words| AsideItem { words, calls: &[] };
    let race = |race: &'r UnconfirmedRace<'a>| AsideItem {
        words: format!("{} {}", english::sentence(&race.summary), race.status()),
        calls: if race.is_suspect() && race.library.is_none() {
            &race.calls
        } else {
            &[]
        },
    };
    let of_finding = |lead: &str, finding: &Finding| {
        plain(format!(
            "{lead}: {} ({}).",
            finding.summary,
            finding.kind.name()
        ))
    };
    let (own_races, library_races) =
        (summary.races.iter()).partition::<Vec<_>, _>(|it| it.library.is_none());
    let is_untried = own_races
        .iter()
        .any(|it| it.trial.is_none() && !it.order.is_empty());
    let leftovers = summary.leftovers.iter().map(|left| {
        let what = english::count(left.count, handle_name(left.handle).0);
        plain(format!(
            "{what} from {}, on {}.",
            left.made_by.at(),
            english::ranks(&left.made_by.ranks)
        ))
    });
    let aside = |title, remark, is_minor, items| Aside {
        title,
        remark,
        items,
        is_minor,
    };
    let mut all = vec![
        aside(
            "Unconfirmed races",
            match is_untried {
                true => {
                    "A correct program may have these. --explore N tries them in N further runs."
                }
                false => "A correct program may have these.",
            },
            false,
            own_races.into_iter().map(race).collect(),
        ),
        aside(
            "Faults inside libraries",
            "They count only with --include-libraries.",
            false,
            (summary
                .in_libraries
                .iter()
                .map(|(finding, name)| of_finding(name, finding)))
            .collect(),
        ),
        aside(
            "Unconfirmed races inside libraries",
            "",
            true,
            library_races.into_iter().map(race).collect(),
        ),
        aside(
            "Suppressed faults",
            "",
            true,
            Vec::from_iter(summary.suppressed.iter().map(|(finding, rule)| {
                of_finding(&format!("By `{}`", suppressions::text(rule)), finding)
            })),
        ),
        aside(
            "Suppressions that matched nothing",
            "",
            false,
            Vec::from_iter(
                summary
                    .unused_suppressions
                    .iter()
                    .map(|it| plain(suppressions::text(it))),
            ),
        ),
        aside(
            "Calls whose objects were left at the end",
            "That is no fault.",
            true,
            leftovers.collect(),
        ),
    ];
    all.retain(|aside| !aside.items.is_empty());
    all
}

pub fn write_asides(page: &mut Page, report: &Report) {
    let is_full = report.detail == Detail::Full;
    let (minor, major) = (report.diagnosis().check.iter().flat_map(asides))
        .partition::<Vec<_>, _>(|aside| aside.is_minor && !is_full);
    for aside in major {
        page.blank();
        page.line(STRONG, &format!("{}: {}", aside.title, aside.items.len()));
        let shown = if is_full { usize::MAX } else { MAX_ITEMS };
        for item in aside.items.iter().take(shown) {
            page.paragraph(PLAIN, "  ", &item.words);
            write_calls(page, report, item.calls, "    ");
        }
        if aside.items.len() > shown {
            page.line(
                FAINT,
                &format!("  … {} more; --full shows all", aside.items.len() - shown),
            );
        }
        if !aside.remark.is_empty() {
            page.paragraph(FAINT, "  ", aside.remark);
        }
    }
    if !minor.is_empty() {
        let counts = minor
            .iter()
            .map(|it| format!("{}: {}. ", it.title, it.items.len()));
        page.blank();
        page.paragraph(
            FAINT,
            "",
            &(String::from_iter(counts) + "--full lists them."),
        );
    }
}

/// The ranks, the call, its function and its line.
pub fn cells(end: &CallEnd) -> [String; 4] {
    let site = end.position.site();
    [
        english::ranks(&end.ranks),
        short_name(&end.name()),
        short_name(site.map_or("", |site| site.function.unwrap_or("??"))),
        site.and_then(describe::place).unwrap_or_default(),
    ]
}

/// `called from main at app.c:40`
pub fn callers(end: &CallEnd) -> Option<String> {
    let callers = Vec::from_iter(end.callers.iter().map(|(frame, _)| {
        let function = short_name(frame.function.unwrap_or("??"));
        function + &describe::at_frame(frame).unwrap_or_default()
    }));
    (!callers.is_empty()).then(|| format!("called from {}", callers.join(", ")))
}

pub fn excerpt<'s>(snapshot: &'s Snapshot, end: &CallEnd) -> Option<(u32, &'s str)> {
    let source = end.position.site()?.source?;
    Some((source.line, snapshot.symbols.excerpts.get(source)?))
}

pub fn write_calls(page: &mut Page, report: &Report, calls: &[CallEnd], indent: &str) {
    let shown = if report.detail == Detail::Full {
        usize::MAX
    } else {
        MAX_CALLS
    };
    let rows = Vec::from_iter(calls.iter().take(shown).map(cells));
    let widths =
        [0, 1, 2, 3].map(|at| rows.iter().map(|row| width(&row[at])).max().unwrap_or(0) + 2);
    for (index, (end, row)) in calls.iter().zip(&rows).enumerate() {
        let rest = String::from_iter((1..4).map(|at| pad(&row[at], widths[at])));
        let style = if index == 0 { CULPRIT } else { PLAIN };
        page.spans(&[
            (PLAIN, indent),
            (style, &pad(&row[0], widths[0])),
            (PLAIN, &rest),
            (PLAIN, end.role),
        ]);
        if let Some((line, text)) = excerpt(report.snapshot, end) {
            page.spans(&[(FAINT, &format!("{indent}{line:>6} | ")), (PLAIN, text)]);
        }
        if let Some(callers) = callers(end) {
            page.paragraph(FAINT, &format!("{indent}         "), &callers);
        }
    }
    if calls.len() > shown {
        page.line(
            FAINT,
            &format!(
                "{indent}… {} more calls; --full shows all",
                calls.len() - shown
            ),
        );
    }
}
