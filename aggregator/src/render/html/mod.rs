//! The HTML report: one page that fetches nothing. The template holds all that can be read, and
//! the script adds the rank map, the icicles and the filter.

mod chains;
mod column;
mod findings;
mod histories;
mod hosts;
mod lists;
mod ring;
mod sets;
mod trees;
mod wait_graph;
mod waits;
mod words;

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use sha2::{Digest, Sha256};
use whyhang_model::{RankSet, SourceLine};

use self::sets::{Ranks, Sets};
use self::words::{left_out, name, sentence};
use super::text;
use crate::render::html::wait_graph::WaitDiagram;
use crate::report::Report;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::stacks::gil;
use whyhang_analysis::wording::english;
use whyhang_diagnosis::findings::Verdict;

const STYLE: &str = include_str!("../../../templates/report.css");
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("../../../templates/ranks.js"),
    include_str!("../../../templates/map.js"),
    include_str!("../../../templates/icicle.js"),
    include_str!("../../../templates/shares.js"),
    include_str!("../../../templates/view.js"),
    include_str!("../../../templates/filter.js"),
    include_str!("../../../templates/search.js"),
    include_str!("../../../templates/keys.js"),
);

const MAX_PAGE_BYTES: usize = 4_800_000;
/// How many items a list shows. It is halved until the page is small enough.
const ROOM: usize = 200;
const FULL_ROOM: usize = 800;
const LEAST_ROOM: usize = 3;

#[derive(Template)]
#[template(path = "report.html")]
struct Document<'a> {
    script_digest: String,
    verdict: String,
    /// The headline's first word, and the rest.
    headline: (String, String),
    basis: Option<String>,
    next_step: Option<String>,
    extent: String,
    size: u32,
    /// Its ranks are gone, so it lacks no stacks.
    has_finished: bool,
    culprits: Ranks,
    findings: List<findings::FindingSection>,
    asides: Vec<findings::AsideSection>,
    waits: Option<waits::Drawing>,
    hosts: &'a hosts::Hosts,
    stacks: Option<trees::Tree>,
    stack_notes: Vec<String>,
    threads: Option<trees::Tree>,
    waves: Option<trees::Waves>,
    histories: Vec<histories::Table>,
    queues: Option<lists::Queues>,
    gaps: List<lists::Gap>,
    sets: Sets,
}

/// The items that found room, and a sentence about the others.
struct List<T> {
    items: Vec<T>,
    left_out: Option<String>,
}

/// What the parts of one attempt at the page share.
struct PageBuilder<'a, 's> {
    report: &'a Report<'s>,
    culprits: &'a RankSet,
    room: usize,
    sets: Sets,
}

pub fn render(report: &Report) -> String {
    let (snapshot, culprits) = (report.snapshot, report.blamed());
    let graph = WaitDiagram::new(snapshot, report.messages(), report.diagnosis(), &culprits);
    let hosts = hosts::Hosts::new(snapshot, &culprits);
    let patterns = lists::Patterns::new(report);
    let tables = super::histories::json(report);
    let (headline, basis) = text::unlabelled_headline(report);
    let mut room = match report.detail {
        Detail::Program => ROOM,
        Detail::Full => FULL_ROOM,
    };
    loop {
        let mut builder = PageBuilder {
            report,
            culprits: &culprits,
            room,
            sets: Sets::default(),
        };
        // The sets that are asked for first are the surest to find room.
        let document = Document {
            script_digest: BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
            verdict: match report.verdict() {
                Verdict::Finished if snapshot.check.is_some() && !report.is_wholly_checked() => {
                    "incomplete".to_owned()
                }
                verdict => json_name(verdict),
            },
            headline: (
                text::verdict_label(report.verdict()).to_owned(),
                sentence(&headline),
            ),
            basis: basis.as_deref().map(sentence),
            next_step: next_step(report).map(sentence),
            extent: extent(report),
            size: snapshot.size,
            has_finished: report.has_finished(),
            culprits: builder.sets.add(&culprits),
            stacks: builder.stacks(),
            stack_notes: stack_notes(report),
            findings: builder.findings(),
            asides: builder.asides(),
            waits: builder.waits(&graph),
            gaps: builder.gaps(),
            histories: builder.histories(&tables),
            queues: builder.queues(&patterns),
            waves: builder.waves(),
            threads: builder.other_threads(),
            hosts: &hosts,
            sets: builder.sets,
        };
        let page = document.to_string();
        if page.len() <= MAX_PAGE_BYTES || room <= LEAST_ROOM {
            return page + "\n";
        }
        room /= 2;
    }
}

impl PageBuilder<'_, '_> {
    /// The first `room` of `all`, each made into an item.
    fn list<S, T>(
        &mut self,
        all: impl ExactSizeIterator<Item = S>,
        noun: &str,
        mut item: impl FnMut(&mut Self, S) -> T,
    ) -> List<T> {
        let more = all.len().saturating_sub(self.room) as u64;
        let left_out = (more > 0).then(|| left_out(&english::count(more, noun)));
        let items = all.take(self.room).map(|source| item(self, source));
        List {
            items: items.collect(),
            left_out,
        }
    }

    fn excerpt(&self, source: Option<&SourceLine>) -> Option<String> {
        let excerpts = &self.report.snapshot.symbols.excerpts;
        excerpts.get(source?).map(|text| name(text))
    }
}

/// That of the headline's finding. Without one, it is how to get a better report.
fn next_step<'r>(report: &'r Report) -> Option<&'r str> {
    if !text::has_finding_as_headline(report) {
        return None;
    }
    let of_finding = report.diagnosis().findings.first().map(|it| &it.next_step);
    let of_gap = || report.gaps().next().map(|(gap, _)| &gap.remedy);
    let step = of_finding.or_else(of_gap)?;
    (!step.is_empty()).then_some(step)
}

fn extent(report: &Report) -> String {
    let snapshot = report.snapshot;
    let ranks = english::job_size(snapshot);
    match snapshot.hosts.len() + snapshot.silent_hosts.len() {
        0 => ranks,
        hosts => format!("{ranks} on {}", english::count(hosts as u64, "host")),
    }
}

fn stack_notes(report: &Report) -> Vec<String> {
    let unread = &RankSet::from(0..report.snapshot.size) - &report.snapshot.observed();
    let missing =
        (!unread.is_empty()).then(|| format!("No stack of {} was read.", english::ranks(&unread)));
    let notes = missing
        .into_iter()
        .chain(gil::describe_holders(report.snapshot));
    notes.map(|note| sentence(&note)).collect()
}

/// What JSON calls a verdict.
fn json_name(value: impl Serialize) -> String {
    let value = serde_json::json!(value);
    value.as_str().unwrap_or_default().to_owned()
}
