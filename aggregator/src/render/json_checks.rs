//! The `check` object of the JSON report.

use serde::Serialize;
use whyhang_model::{RankSet, TrialOutcome};

use super::json::{JsonFinding, Site, call_sites, finding};
use whyhang_diagnosis::findings::checks::{CheckSummary, handle_name, suppressions};

#[derive(Serialize)]
pub struct JsonCheck<'a> {
    complete: bool,
    jobs: u32,
    ranks: &'a RankSet,
    calls: u64,
    trials: usize,
    unconfirmed_races: Vec<Race<'a>>,
    library_findings: Vec<LibraryFinding<'a>>,
    suppressed_findings: Vec<SuppressedFinding<'a>>,
    unused_suppressions: Vec<String>,
    leftovers: Vec<Leftover<'a>>,
}

#[derive(Serialize)]
struct Race<'a> {
    summary: &'a str,
    would_hang: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    library: Option<&'a str>,
    occurrences: u64,
    match_order: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    trial: Option<&'static str>,
    sites: Vec<Site<'a>>,
}

#[derive(Serialize)]
struct LibraryFinding<'a> {
    library: &'a str,
    #[serde(flatten)]
    finding: JsonFinding<'a>,
}

#[derive(Serialize)]
struct SuppressedFinding<'a> {
    suppression: String,
    #[serde(flatten)]
    finding: JsonFinding<'a>,
}

#[derive(Serialize)]
struct Leftover<'a> {
    object: &'static str,
    count: u64,
    sites: Vec<Site<'a>>,
}

pub fn check<'a>(summary: &'a CheckSummary) -> JsonCheck<'a> {
    let races = summary.races.iter().map(|race| Race {
        summary: &race.summary,
        would_hang: race.would_hang,
        library: race.library,
        occurrences: race.count,
        match_order: &race.order,
        trial: race.trial.map(|outcome| match outcome {
            TrialOutcome::Finished => "finished",
            TrialOutcome::NotFollowed => "not-followed",
            TrialOutcome::UnexplainedFailure => "failed",
            _ => "inconclusive",
        }),
        sites: call_sites(&race.calls),
    });
    let in_libraries = (summary.in_libraries.iter()).map(|(own, library)| LibraryFinding {
        library,
        finding: finding(own),
    });
    let suppressed = summary
        .suppressed
        .iter()
        .map(|(own, rule)| SuppressedFinding {
            suppression: suppressions::text(rule),
            finding: finding(own),
        });
    let leftovers = summary.leftovers.iter().map(|left| Leftover {
        object: handle_name(left.handle).0,
        count: left.count,
        sites: call_sites(std::slice::from_ref(&left.made_by)),
    });
    JsonCheck {
        complete: summary.is_whole,
        jobs: summary.check.jobs,
        ranks: &summary.check.ranks,
        calls: summary.check.calls,
        trials: summary.check.trials.len(),
        unconfirmed_races: races.collect(),
        library_findings: in_libraries.collect(),
        suppressed_findings: suppressed.collect(),
        unused_suppressions: Vec::from_iter(
            summary
                .unused_suppressions
                .iter()
                .map(|it| suppressions::text(it)),
        ),
        leftovers: leftovers.collect(),
    }
}
