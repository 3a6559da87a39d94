//! The text report: verdict first, then evidence, then stacks, then gaps.

use std::time::Duration;

use whyhang_model::{Gap, GapKind, RankSet};

use super::outline::Counted;
use super::page::{FAINT, PLAIN, Page, STRONG};
use super::{checks, evidence, histories, hosts, messages, outline, variables, waves};
use crate::report::Report;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::stacks::gil;
use whyhang_analysis::training::{is_of_dumps, is_training_job};
use whyhang_analysis::wording::english;
use whyhang_diagnosis::findings::{FindingKind, Mention, Verdict};

const MAX_GAPS: usize = 6;

pub fn findings(report: &Report) -> Page {
    let mut page = Page::default();
    verdict(&mut page, report);
    for (index, finding) in report.diagnosis().findings.iter().enumerate() {
        page.blank();
        if index > 0 || !has_finding_as_headline(report) {
            page.paragraph(STRONG, "", &format!("Also: {}.", finding.summary));
            if let Some(consequence) = &finding.consequence {
                page.paragraph(PLAIN, "", consequence);
            }
            page.blank();
        }
        for (index, origin) in finding.origins.iter().enumerate() {
            let (ranks, line) = (english::ranks(&origin.ranks), origin.line);
            let words = format!(
                "{ranks} {} at {}:{}",
                origin.verb,
                line.file_name(),
                line.line
            );
            page.paragraph(PLAIN, "  ", &words);
            if let Some(text) = report.snapshot.symbols.excerpts.get(line) {
                page.spans(&[(FAINT, &format!("{:>8} | ", line.line)), (PLAIN, text)]);
            }
            if index == 0 {
                variables::write(&mut page, &finding.values);
            }
        }
        if finding.origins.is_empty() {
            variables::write(&mut page, &finding.values);
        }
        if !finding.origins.is_empty() || !finding.values.is_empty() {
            page.blank();
        }
        evidence::write(&mut page, report, finding);
        if !finding.calls.is_empty() {
            checks::write_calls(&mut page, report, &finding.calls, "  ");
            page.blank();
        }
        for sentence in &finding.evidence {
            page.paragraph(PLAIN, "  ", sentence);
        }
        for Mention {
            ranks, line, verb, ..
        } in &finding.mentions
        {
            let words = format!(
                "{} {verb} at {}:{}",
                english::ranks(ranks),
                line.file_name(),
                line.line
            );
            page.paragraph(PLAIN, "  ", &english::sentence(&words));
            // No row of the table above shows a GPU's line.
            let is_on_gpu = matches!(finding.kind, FindingKind::GpuFault | FindingKind::GpuKernel);
            if let Some(text) = report
                .snapshot
                .symbols
                .excerpts
                .get(line)
                .filter(|_| is_on_gpu)
            {
                page.spans(&[(FAINT, &format!("{:>8} | ", line.line)), (PLAIN, text)]);
            }
        }
        page.paragraph(PLAIN, "  ", &finding.next_step);
        if let Some(command) = &finding.repeat {
            page.line(
                PLAIN,
                "  This repeats the failing order, as it does with `debug` in place of `run`:",
            );
            page.line(PLAIN, &format!("    {command}"));
        }
        hosts::of_culprits(&mut page, report.snapshot, finding);
        waves::name_cores(&mut page, report, &finding.culprits);
    }
    page
}

pub fn render(report: &Report) -> String {
    let mut page = findings(report);
    checks::write_asides(&mut page, report);
    histories::write(&mut page, report);
    messages::write(&mut page, report);
    let culprits = report.diagnosis().findings.iter().map(|f| &f.culprits);
    let culprits = RankSet::union_of(culprits);
    stacks(&mut page, report, &culprits);
    waves::write(&mut page, report, &culprits);
    if report.detail == Detail::Full {
        hosts::list(&mut page, report.snapshot);
    }
    gaps(&mut page, report, |_| true);
    page.0
}

fn verdict(page: &mut Page, report: &Report) {
    let (headline, basis) = headline(report);
    page.paragraph(STRONG, "", &headline);
    let first = (report.diagnosis().findings.first()).filter(|_| has_finding_as_headline(report));
    if let Some(consequence) = first.and_then(|first| first.consequence.as_ref()) {
        page.paragraph(PLAIN, "", consequence);
    }
    if let Some(basis) = basis {
        page.paragraph(FAINT, "", &basis);
    }
}

/// What is wrong in a running job is a remark, unless its running is the fault.
pub fn has_finding_as_headline(report: &Report) -> bool {
    let first = report.diagnosis().findings.first();
    report.verdict() != Verdict::Running || first.is_some_and(|it| it.kind == FindingKind::Livelock)
}

/// `Deadlock:`
pub fn verdict_label(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Deadlock => "Deadlock:",
        Verdict::Stalled => "Stalled:",
        Verdict::Running => "Running:",
        Verdict::Crash => "Crash:",
        Verdict::Finished => "Finished:",
        Verdict::Unsafe => "Unsafe:",
    }
}

/// The verdict in one sentence, and what it rests on.
pub fn headline(report: &Report) -> (String, Option<String>) {
    let (words, basis) = unlabelled_headline(report);
    (
        format!("{} {words}", verdict_label(report.verdict())),
        basis,
    )
}

pub fn unlabelled_headline(report: &Report) -> (String, Option<String>) {
    let (mut headline, basis) = bare_headline(report);
    let guessed = Gap::guessed_ranks(&report.snapshot.gaps);
    let doubtful = |ranks: &RankSet| !ranks.is_disjoint(&guessed);
    // The summary may say so itself.
    if let Some(first) = report.diagnosis().findings.first()
        && (doubtful(&first.culprits) || doubtful(&first.waiting))
        && !(guessed.is_subset(&first.culprits) && first.flags_guessed_numbers)
    {
        let are = english::agree(&guessed, "is a guess", "are guesses");
        let numbers = english::agree(&guessed, "number", "numbers");
        headline += &format!(" The {numbers} of {} {are}.", english::ranks(&guessed));
    }
    (headline, basis)
}

fn bare_headline(report: &Report) -> (String, Option<String>) {
    let (diagnosis, sampling) = (report.diagnosis(), report.snapshot.sampling);
    let span = sampling.interval.as_secs_f64() * f64::from(sampling.samples.saturating_sub(1));
    let watched = format!(
        "{} samples over {} s",
        sampling.samples,
        (span * 1e3).round() / 1e3
    );
    let standstill = report.snapshot.standstill.unwrap_or_default();
    let is_training = is_training_job(report.snapshot);
    let mpi = if is_training { "" } else { "MPI " };
    let (headline, basis) = match diagnosis.verdict {
        Verdict::Finished => {
            let status = (report.snapshot.exit.as_ref()).map(|exit| exit.status.number());
            let status = status.filter(|&status| status != 0);
            let status = status.map_or(String::new(), |status| format!(", with status {status}"));
            let found = match &diagnosis.check {
                None => "",
                Some(check) if !check.is_whole => {
                    ", but the check is incomplete, so it may still have faults"
                }
                Some(check) if check.in_libraries.is_empty() && check.suppressed.is_empty() => {
                    ", and no fault was found"
                }
                Some(_) => ", and no fault was found that counts",
            };
            let basis = diagnosis.check.as_ref().map(checks::basis);
            return (format!("the job ended by itself{status}{found}."), basis);
        }
        Verdict::Unsafe => {
            let faults = english::count(diagnosis.findings.len() as u64, "fault");
            let basis = diagnosis
                .check
                .as_ref()
                .map(checks::basis)
                .unwrap_or_default();
            (
                format!("{}.", report.summary()),
                format!("The job finished, with {faults}. {basis}"),
            )
        }
        Verdict::Crash => return (format!("{}.", report.summary()), None),
        Verdict::Deadlock => (
            format!("{}.", report.summary()),
            format!(
                "It is proven that {} can never go on.",
                english::ranks(&diagnosis.deadlocked)
            ),
        ),
        Verdict::Stalled => (
            match diagnosis.findings.first() {
                Some(finding) => format!("{}.", finding.summary),
                None => "no rank could be read.".to_owned(),
            },
            match sampling.samples {
                0 if !report.snapshot.cores.is_empty() => {
                    "A core shows one moment, so the job may have been running.".to_owned()
                }
                _ if is_of_dumps(report.snapshot) => {
                    "A dump shows one moment, so the job may have been running.".to_owned()
                }
                _ if report.stacks().is_empty() => {
                    "No stack was seen, so the job may be running.".to_owned()
                }
                _ if report.snapshot.observed().is_subset(&report.snapshot.held) => {
                    "Ranks that the debugger holds never count as deadlocked.".to_owned()
                }
                _ if standstill > sampling.span().max(Duration::from_secs(1)) => format!(
                    "No rank has {} for {} s. That is no proof of a deadlock.",
                    if is_training {
                        "begun a collective"
                    } else {
                        "made MPI progress"
                    },
                    english::number(standstill.as_secs_f64().round() as u64)
                ),
                0..=1 => "One sample cannot show movement, so the job may be running.".to_owned(),
                _ => format!(
                    "No {mpi}progress was seen in {watched}. That is no proof of a deadlock."
                ),
            },
        ),
        Verdict::Running if has_finding_as_headline(report) => {
            let basis = "The ranks still make MPI calls, so the loop may yet end.";
            (format!("{}.", report.summary()), basis.to_owned())
        }
        Verdict::Running => (
            match diagnosis.progressing.is_empty() {
                true if is_training => format!("{} moved.", english::ranks(&diagnosis.moving)),
                false if is_training => format!(
                    "{} began new collectives.",
                    english::ranks(&diagnosis.progressing)
                ),
                true => format!("{} moved outside MPI.", english::ranks(&diagnosis.moving)),
                false => format!(
                    "{} got past MPI calls.",
                    english::ranks(&diagnosis.progressing)
                ),
            },
            format!("Seen in {watched}. The stacks are those of one moment."),
        ),
    };
    (headline, Some(basis))
}

pub(super) fn stacks(page: &mut Page, report: &Report, culprits: &RankSet) {
    let (snapshot, groups) = (report.snapshot, report.stacks());
    if groups.is_empty() {
        return;
    }
    let (main, others) = groups.split_at(groups.partition_point(|group| group.is_main));
    let all = english::job_size(snapshot);
    let ranks = match snapshot.observed().len() {
        seen if seen < snapshot.size.into() => format!("{} of {all}", english::number(seen)),
        _ => all,
    };
    let hosts = english::count(snapshot.hosts.len() as u64, "host");
    let group_count = |groups: &[_]| english::count(groups.len() as u64, "group");

    page.blank();
    page.line(
        STRONG,
        &format!("Stacks: {ranks} on {hosts}, {}", group_count(main)),
    );
    outline::write(page, main, culprits, report.detail, Counted::Threads);
    if !others.is_empty() {
        page.blank();
        page.line(STRONG, &format!("Other threads: {}", group_count(others)));
        outline::write(page, others, culprits, report.detail, Counted::Threads);
    }
    for (index, sentence) in gil::describe_holders(snapshot).iter().enumerate() {
        if index == 0 {
            page.blank();
        }
        page.paragraph(PLAIN, "  ", sentence);
    }
}

pub(super) fn gaps(page: &mut Page, report: &Report, wanted: fn(GapKind) -> bool) {
    let gaps = Vec::from_iter(report.gaps().filter(|(gap, _)| wanted(gap.kind)));
    if gaps.is_empty() {
        return;
    }
    let shown = match report.detail {
        Detail::Program => gaps.len().min(MAX_GAPS),
        Detail::Full => gaps.len(),
    };
    page.blank();
    page.line(STRONG, "Gaps");
    for (gap, ranks) in gaps.iter().take(shown) {
        let topic = match gap.kind {
            GapKind::Queues => "queues of ",
            GapKind::Waves => "waves of ",
            GapKind::Collectives => "collective calls of ",
            GapKind::Check => "some MPI calls of ",
            _ => "",
        };
        let lead = format!("  {topic}{}: ", english::ranks_or_job(ranks));
        page.paragraph(PLAIN, &lead, &format!("{}. {}", gap.why, gap.remedy));
    }
    if shown < gaps.len() {
        let more = english::count((gaps.len() - shown) as u64, "more gap");
        page.line(FAINT, &format!("  … {more}; --full shows all"));
    }
}
