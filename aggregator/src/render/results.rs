//! A report as a flat list of results, which is what SARIF and JUnit have.

use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::wording::english;
use whyhang_model::{GapKind, SourceLine};

use super::{checks, text};
use crate::report::Report;
use whyhang_diagnosis::findings::checks::suppressions;
use whyhang_diagnosis::findings::{CallEnd, Finding, Verdict};

pub struct ListedResult<'a> {
    /// A finding's kind, or a name of the same form.
    pub rule: String,
    pub standing: Standing,
    /// One sentence.
    pub summary: String,
    pub details: Vec<String>,
    /// Where the fault began comes first.
    pub places: Vec<Place<'a>>,
}

#[derive(Clone, PartialEq)]
pub enum Standing {
    /// The job is at fault.
    Failure,
    /// whyhang has not done all of its work.
    Incomplete,
    /// It is worth knowing, and fails nothing.
    Remark,
    /// With the rule.
    Suppressed(String),
}

pub struct Place<'a> {
    pub words: String,
    pub source: Option<&'a SourceLine>,
    pub function: Option<&'a str>,
    pub module: Option<&'a str>,
}

pub fn results<'a>(report: &Report<'a>) -> Vec<ListedResult<'a>> {
    let (diagnosis, verdict) = (report.diagnosis(), report.verdict());
    let standing = match text::has_finding_as_headline(report) {
        true => Standing::Failure,
        false => Standing::Remark,
    };
    let mut all = Vec::from_iter(
        diagnosis
            .findings
            .iter()
            .map(|it| of_finding(it, standing.clone())),
    );
    let has_failed = report
        .snapshot
        .exit
        .as_ref()
        .is_some_and(|it| it.status.number() != 0);
    // Under `check`, a job that still runs was ended at its timeout or interrupted.
    let is_well = verdict == Verdict::Finished && !has_failed
        || verdict == Verdict::Running && diagnosis.check.is_none();
    if all.is_empty() && !is_well {
        all.push(bare(
            "failed-job",
            Standing::Failure,
            text::headline(report).0,
        ));
    }
    let Some(summary) = &diagnosis.check else {
        return all;
    };
    let gaps = report.gaps().filter(|(gap, _)| gap.kind == GapKind::Check);
    let gaps = Vec::from_iter(gaps.map(|(gap, ranks)| {
        format!(
            "{}: {}. {}",
            english::ranks_or_job(ranks),
            gap.why,
            gap.remedy
        )
    }));
    if !summary.is_whole && report.has_finished() || !gaps.is_empty() {
        let mut result = match summary.is_whole {
            true => bare(
                "unchecked-calls",
                Standing::Remark,
                "Some calls were not checked in every way.".into(),
            ),
            false => bare(
                "incomplete-check",
                Standing::Incomplete,
                format!("The check is incomplete. {}", checks::basis(summary)),
            ),
        };
        result.details = gaps;
        all.push(result);
    }
    all.extend(summary.in_libraries.iter().map(|(finding, library)| {
        let mut result = of_finding(finding, Standing::Remark);
        result.summary = format!("Inside {library}: {}.", finding.summary);
        result
    }));
    all.extend(summary.suppressed.iter().map(|(finding, rule)| {
        of_finding(finding, Standing::Suppressed(suppressions::text(rule)))
    }));
    all.extend(
        summary
            .races
            .iter()
            .filter(|race| race.is_suspect())
            .map(|race| ListedResult {
                details: vec![race.status()],
                places: of_calls(&race.calls),
                ..bare(
                    "unconfirmed-race",
                    Standing::Remark,
                    english::sentence(&race.summary),
                )
            }),
    );
    all
}

fn bare<'a>(rule: &str, standing: Standing, summary: String) -> ListedResult<'a> {
    ListedResult {
        rule: rule.to_owned(),
        standing,
        summary,
        details: Vec::new(),
        places: Vec::new(),
    }
}

fn of_finding<'a>(finding: &Finding<'a>, standing: Standing) -> ListedResult<'a> {
    let mentions = |all: &[whyhang_diagnosis::findings::Mention<'a>]| {
        Vec::from_iter(all.iter().map(|it| Place {
            words: format!("{} {}", english::ranks(&it.ranks), it.verb),
            source: Some(it.line),
            function: it.function,
            module: None,
        }))
    };
    let positions = finding.culprit_sites.iter().chain([&finding.waiting_sites]);
    let positions = positions
        .flat_map(|it| &it.0)
        .filter_map(|(position, ranks)| {
            let activity = whyhang_analysis::stacks::describe::activity(position);
            Some(place(
                format!("{} {activity}", english::ranks_are(ranks)),
                position.site()?,
            ))
        });
    let places = (of_calls(&finding.calls).into_iter())
        .chain(mentions(&finding.origins))
        .chain(positions)
        .chain(mentions(&finding.mentions));
    let repeat = finding
        .repeat
        .iter()
        .map(|command| format!("To repeat it: {command}"));
    let details = finding
        .consequence
        .iter()
        .chain(&finding.evidence)
        .chain([&finding.next_step]);
    ListedResult {
        details: details.cloned().chain(repeat).collect(),
        places: places.collect(),
        ..bare(
            &finding.kind.name(),
            standing,
            english::sentence(&finding.summary),
        )
    }
}

fn of_calls<'a>(calls: &[CallEnd<'a>]) -> Vec<Place<'a>> {
    let own = calls.iter().filter_map(|end| {
        let words = format!(
            "{} of {} {}",
            end.name(),
            english::ranks(&end.ranks),
            end.role
        );
        Some(place(words, end.position.site()?))
    });
    let callers = calls.iter().flat_map(|end| {
        (end.callers.iter()).map(|(frame, ranks)| {
            place(
                format!("{} came from here to {}", english::ranks(ranks), end.name()),
                frame,
            )
        })
    });
    let mut callers = Vec::from_iter(callers);
    callers.dedup_by_key(|it| it.source);
    own.chain(callers).collect()
}

fn place<'a>(words: String, frame: &ShownFrame<'a>) -> Place<'a> {
    Place {
        words,
        source: frame.source,
        function: frame.function,
        module: frame.module,
    }
}

impl Place<'_> {
    /// `ring.c:12`, or else the function or the binary.
    pub fn name(&self) -> String {
        match self.source {
            Some(line) => format!("{}:{}", line.file_name(), line.line),
            None => self.function.or(self.module).unwrap_or("??").to_owned(),
        }
    }
}
