//! The JSON report. `docs/formats.md` describes its fields.

use std::collections::BTreeMap;

use serde::Serialize;
use whyhang_model::{GapKind, Gil, Pid, PythonEnding, Rank, RankSet, SourceLine, Trust, WaveState};

use super::histories::{self, JsonHistories};
use super::json_checks::{self, JsonCheck};
use super::json_messages::Queues;
use super::{json_arguments, variables};
use crate::report::Report;
use whyhang_analysis::stacks;
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::stacks::waves::WaveGroup;
use whyhang_diagnosis::findings::{CallEnd, Finding, FindingKind, ShownVariable, Verdict};

pub const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    size: u32,
    verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<i32>,
    findings: Vec<JsonFinding<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<JsonCheck<'a>>,
    histories: Vec<JsonHistories>,
    stacks: Vec<Stack<'a>>,
    python_failures: Vec<PythonFailure<'a>>,
    arguments: Vec<json_arguments::Call<'a>>,
    #[serde(flatten)]
    queues: Queues<'a>,
    waves: Vec<Waves<'a>>,
    gpus_read: &'a RankSet,
    cores: &'a BTreeMap<Rank, String>,
    gaps: Vec<Gap<'a>>,
    deadlocked: &'a RankSet,
    moving: &'a RankSet,
    hosts: &'a BTreeMap<String, RankSet>,
    silent_hosts: &'a BTreeMap<String, RankSet>,
    pids: BTreeMap<Rank, Pid>,
    sampling: Sampling,
}

#[derive(Serialize)]
pub struct JsonFinding<'a> {
    kind: FindingKind,
    culprits: &'a RankSet,
    waiting: &'a RankSet,
    summary: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    consequence: Option<&'a str>,
    evidence: &'a [String],
    next_step: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    occurrences: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repeat: Option<&'a str>,
    sites: Vec<Site<'a>>,
    values: Vec<JsonVariable<'a>>,
}

#[derive(Serialize)]
struct JsonVariable<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<&'a str>,
    #[serde(flatten)]
    source: Source<'a>,
    groups: Vec<JsonValue<'a>>,
}

#[derive(Serialize)]
struct JsonValue<'a> {
    ranks: &'a RankSet,
    known: bool,
    value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    number: Option<f64>,
}

#[derive(Serialize)]
pub struct Site<'a> {
    ranks: RankSet,
    #[serde(flatten)]
    call: Option<CheckedCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<&'a str>,
    #[serde(flatten)]
    source: Option<Source<'a>>,
}

#[derive(Serialize)]
struct CheckedCall<'a> {
    call: &'a str,
    role: &'static str,
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
pub struct Source<'a> {
    file: &'a str,
    line: u32,
    path: &'a str,
}

#[derive(Serialize)]
struct Stack<'a> {
    ranks: &'a RankSet,
    main: bool,
    threads: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    holds_gil: Option<RankSet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    awaits_gil: Option<RankSet>,
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct PythonFailure<'a> {
    ranks: RankSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    exception: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    status: i32,
}

#[derive(Serialize)]
struct Waves<'a> {
    ranks: &'a RankSet,
    count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel: Option<&'a str>,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<&'a str>,
    divergent: u64,
    cut_short: bool,
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Frame<'a> {
    function: &'a str,
    #[serde(flatten)]
    source: Option<Source<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    module: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    found_by: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<&'static str>,
}

#[derive(Serialize)]
struct Gap<'a> {
    ranks: &'a RankSet,
    what: &'static str,
    why: &'a str,
    remedy: &'a str,
}

#[derive(Serialize)]
struct Sampling {
    samples: u32,
    interval_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    standstill_seconds: Option<f64>,
    longest_hold_seconds: f64,
    debug_info_cpu_seconds: f64,
}

pub fn render(report: &Report) -> String {
    let snapshot = report.snapshot;
    let mut gil =
        [Gil::Held, Gil::Awaited].map(|gil| stacks::with_gil(snapshot, report.detail, gil));
    let stacks = report.stacks().iter().map(|group| {
        let key = (group.is_main, group.frames.clone());
        let [holds_gil, awaits_gil] = gil.each_mut().map(|groups| groups.remove(&key));
        Stack {
            ranks: &group.ranks,
            main: group.is_main,
            threads: group.threads,
            holds_gil,
            awaits_gil,
            frames: group.frames.iter().map(frame).collect(),
        }
    });
    let gaps = report.gaps().map(|(gap, ranks)| Gap {
        ranks,
        what: match gap.kind {
            GapKind::Symbols => "symbols",
            GapKind::Queues => "queues",
            GapKind::Waves => "waves",
            GapKind::Size => "size",
            GapKind::Collectives => "collectives",
            GapKind::Check => "check",
            _ => "stacks",
        },
        why: &gap.why,
        remedy: &gap.remedy,
    });
    let document = Document {
        schema: SCHEMA,
        size: snapshot.size,
        verdict: report.diagnosis().verdict,
        exit_status: snapshot.exit.as_ref().map(|exit| exit.status.number()),
        findings: report.diagnosis().findings.iter().map(finding).collect(),
        check: report.diagnosis().check.as_ref().map(json_checks::check),
        histories: histories::json(report),
        stacks: stacks.collect(),
        python_failures: python_failures(report),
        arguments: json_arguments::all(report),
        queues: Queues::new(report),
        waves: report.waves().iter().map(waves).collect(),
        gpus_read: &snapshot.gpus.read,
        cores: &snapshot.cores,
        gaps: gaps.collect(),
        deadlocked: &report.diagnosis().deadlocked,
        moving: &report.diagnosis().moving,
        hosts: &snapshot.hosts,
        silent_hosts: &snapshot.silent_hosts,
        pids: snapshot.pids.iter().collect(),
        sampling: Sampling {
            samples: snapshot.sampling.samples,
            interval_seconds: snapshot.sampling.interval.as_secs_f64(),
            standstill_seconds: (snapshot.standstill.map(|it| it.as_secs_f64()))
                .filter(|&it| it > 0.0),
            longest_hold_seconds: snapshot.cost.longest_hold.as_secs_f64(),
            debug_info_cpu_seconds: snapshot.cost.debug_info.as_secs_f64(),
        },
    };
    to_text(&document)
}

pub fn to_text(document: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(document).expect("all keys are strings or numbers");
    // JSON lets DEL and the C1 controls stand, and terminals obey them.
    let mut safe = String::with_capacity(json.len() + 1);
    for character in json.chars().chain(['\n']) {
        match character != '\n' && whyhang_model::steers_terminal(character) {
            true => safe.push_str(&format!("\\u{:04x}", u32::from(character))),
            false => safe.push(character),
        }
    }
    safe
}

/// The calls' own lines, and then those of their callers.
pub fn call_sites<'a>(calls: &'a [CallEnd]) -> Vec<Site<'a>> {
    let site = |ranks: &RankSet, call, shown: Option<&'a ShownFrame>| Site {
        ranks: ranks.clone(),
        call,
        function: shown.and_then(|it| it.function),
        source: shown.and_then(|it| it.source).map(source),
    };
    let own = calls.iter().map(|end| {
        let call = CheckedCall {
            call: end.call_name(),
            role: end.role,
            frames: end.position.path.iter().map(frame).collect(),
        };
        site(&end.ranks, Some(call), end.position.site())
    });
    let mut callers = Vec::from_iter(calls.iter().flat_map(|end| &end.callers));
    callers.dedup();
    let callers = callers.into_iter();
    let callers = callers.map(|(shown, ranks)| site(ranks, None, Some(shown)));
    own.chain(callers).collect()
}

pub fn finding<'a>(finding: &'a Finding) -> JsonFinding<'a> {
    let mut sites = call_sites(&finding.calls);
    for positions in finding.culprit_sites.iter().chain([&finding.waiting_sites]) {
        let mut by_line = BTreeMap::<_, RankSet>::new();
        for (position, ranks) in &positions.0 {
            if let Some(site) = position.site() {
                *by_line.entry((site.source, site.function)).or_default() |= ranks;
            }
        }
        sites.extend(by_line.into_iter().map(|((line, function), ranks)| Site {
            ranks,
            call: None,
            function,
            source: line.map(source),
        }));
    }
    sites.extend(
        finding
            .origins
            .iter()
            .chain(&finding.mentions)
            .map(|mention| Site {
                ranks: mention.ranks.clone(),
                call: None,
                function: mention.function,
                source: Some(source(mention.line)),
            }),
    );
    JsonFinding {
        kind: finding.kind,
        culprits: &finding.culprits,
        waiting: &finding.waiting,
        summary: &finding.summary,
        consequence: finding.consequence.as_deref(),
        evidence: &finding.evidence,
        next_step: &finding.next_step,
        occurrences: finding.occurrences,
        repeat: finding.repeat.as_deref(),
        sites,
        values: finding.values.iter().map(variable).collect(),
    }
}

fn variable<'a>(shown: &ShownVariable<'a>) -> JsonVariable<'a> {
    let groups = shown.groups.iter().map(|&(reading, ranks)| JsonValue {
        ranks,
        known: reading.is_known(),
        value: variables::exact_text(shown, reading),
        number: variables::number(reading),
    });
    JsonVariable {
        name: &shown.variable.name,
        function: shown.variable.function.as_deref(),
        source: source(&shown.variable.line),
        groups: groups.collect(),
    }
}

fn python_failures<'a>(report: &Report<'a>) -> Vec<PythonFailure<'a>> {
    let mut endings = BTreeMap::<_, RankSet>::new();
    for ((thread, _), ranks) in &report.snapshot.threads {
        if let Some(ending) = thread.ending() {
            *endings.entry(ending).or_default() |= ranks;
        }
    }
    let failures = endings.into_iter().map(|(ending, ranks)| {
        let (exception, message, status) = match ending {
            PythonEnding::Exception { class, message } => (Some(&**class), Some(&**message), 1),
            PythonEnding::Failure => (None, None, 1),
            PythonEnding::Exit(status) => (None, None, *status),
        };
        PythonFailure {
            ranks,
            exception,
            message,
            status,
        }
    });
    failures.collect()
}

fn waves<'a>(group: &'a WaveGroup) -> Waves<'a> {
    let (state, fault) = match group.state {
        WaveState::Running => ("running", None),
        WaveState::AtBarrier => ("barrier", None),
        WaveState::Faulted(fault) => ("faulted", Some(fault.as_str())),
    };
    let frames = group.named_frames();
    Waves {
        ranks: &group.ranks,
        count: group.count,
        kernel: group.kernel,
        state,
        fault,
        divergent: group.divergent,
        cut_short: group.is_cut_short,
        frames: frames.map(frame).collect(),
    }
}

pub fn source(source: &SourceLine) -> Source<'_> {
    Source {
        file: source.file_name(),
        line: source.line,
        path: &source.path,
    }
}

fn frame<'a>(frame: &'a ShownFrame) -> Frame<'a> {
    Frame {
        function: frame.name().unwrap_or("??"),
        source: frame.source.map(source),
        module: frame.module,
        offset: frame.offset,
        inlined: frame.inlined,
        found_by: frame.trust.and_then(|trust| match trust {
            Trust::Registers | Trust::Cfi | Trust::Python => None,
            Trust::TailCall | Trust::Callee => Some("tail-call"),
            Trust::FramePointer => Some("frame-pointer"),
            Trust::Scan => Some("scan"),
        }),
        language: frame.is_python().then_some("python"),
    }
}
